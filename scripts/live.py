"""A simulated plant, monitored live: `python -m scripts.live [PORT]`, and open the page.

Its twelve sensors report fifty times a second, and one of them fails now and then.
"""

import itertools
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

KINDS = ("temperature", "pressure", "flow", "current")
NAMES = [f"{unit}_{kind}" for unit in ("boiler", "reactor", "pump") for kind in KINDS]
RATE, PAST_ROWS, SPELL = 50, 4000, 900


def readings():
    """One fault in each spell of rows but the first two."""
    rng = np.random.default_rng(1)
    mixing = rng.normal(size=(3, len(NAMES))) * [[1], [0.6], [0.4]]
    units, levels = rng.uniform(0.5, 5, len(NAMES)), rng.uniform(40, 400, len(NAMES))
    for spell in itertools.count():
        rows = rng.normal(size=(SPELL, 3)) @ mixing + 0.15 * rng.normal(size=(SPELL, len(NAMES)))
        start, sensor = rng.integers(200, 500), 5 * spell % len(NAMES)
        if spell >= 2:
            fault = rows[start : start + 200, sensor]
            errors = (1.5, -np.linspace(0.5, 2.5, 200), 1.5 * rng.normal(size=200))
            fault += errors[spell % 3]
        yield from rows * units + levels


def main():
    port = sys.argv[1] if len(sys.argv) > 1 else "8000"
    arguments = ["monitor", "-", "-k", "4", "--standardize", "--emit", "episodes", "--http", port]
    print("$ stream-pca", *arguments, file=sys.stderr, flush=True)
    command, began = [sys.executable, "-m", "stream_pca", *arguments], time.time()
    with (
        suppress(KeyboardInterrupt, BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE, text=True, bufsize=1) as monitor,
    ):
        print("time", *NAMES, sep=",", file=monitor.stdin)
        for number, row in enumerate(readings(), -PAST_ROWS):
            time.sleep(max(0, (due := began + number / RATE) - time.time()))
            stamp = datetime.fromtimestamp(due, UTC).isoformat(timespec="milliseconds")
            print(stamp, *row.round(3), sep=",", file=monitor.stdin)


if __name__ == "__main__":
    main()
