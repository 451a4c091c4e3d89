"""Reading the other formats.

By the method of the `files` suite. `txt` is GloVe's text format, and `json` one array of objects.
"""

import tempfile
from pathlib import Path

from benchmarks.suites.files import formats

CELLS = {
    "csv.zst": 5 * 10**6,
    "json": 3 * 10**6,
    "arrow": 2 * 10**7,
    "fvecs": 4 * 10**7,
    "txt": 10**7,
}


def figures():
    with tempfile.TemporaryDirectory() as folder:
        yield from formats(CELLS, Path(folder))
