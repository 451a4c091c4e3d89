"""CSV and JSON Lines: the formats that can be streamed and appended to.

Text goes through memory, because an error in polars' own writing has no errno, and then a closed
pipe cannot be told from a full disk.
"""

from __future__ import annotations

import csv
import io
import logging
import re
from collections.abc import Iterable
from typing import BinaryIO

import msgspec
import polars as pl

from stream_pca_connectors.names import element_names
from stream_pca_connectors.tables.json_lines import json_lines
from stream_pca_connectors.wording import printable

log = logging.getLogger(__name__)

FORMULA = r"^(?:[\t\r]|\s*[=+\-@])"
"""How a cell begins that a spreadsheet would run (OWASP, "CSV Injection")."""
CONTROLS = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
NUMBER = r"^ *[+\-](?:\d[\d.,]*|[.,]\d+)(?:[eE][+\-]?\d+)? *$"


def escaped(name: str) -> str:
    r"""A column's name, with no power over the terminal that shows the file.

    >>> print(escaped("a\x1b[2J\nb°C"))
    a\x1b[2J\nb°C
    """
    return re.sub(CONTROLS, lambda found: printable(found[0]), name)


def _inert_name(name: str) -> str:
    name = escaped(name)
    return f"'{name}" if re.match(FORMULA, name) and not re.match(NUMBER, name) else name


def _inert(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        encoded = [
            None if cell is None else msgspec.json.encode(cell).decode() for cell in cells.to_list()
        ]
        return pl.Series(cells.name, encoded, pl.String)
    if cells.dtype == pl.Duration:
        return cells.dt.to_string()
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    risky = cells.str.contains(FORMULA)
    if not risky.any():
        return cells
    return ("'" + cells).zip_with(risky & ~cells.str.contains(NUMBER), cells)


class CsvWriter:
    """One header line, vectors spread over `v[0]`, `v[1]`..., and no cell that is a formula."""

    def __init__(self, file: BinaryIO, separator: str = ",") -> None:
        self._file, self._separator = file, separator
        self.headed = False
        """Whether the file has its header already."""
        self.names: list[str] | None = None
        """Its columns, which the first rows fix."""
        self._late: set[str] = set()

    def header(self, rows: pl.DataFrame) -> bytes:
        return self.flat(rows.clear()).write_csv(separator=self._separator).encode()

    def columns_of(self, header: bytes, rows: pl.DataFrame) -> list[str] | None:
        """The names in a header, if they are the first of these rows'."""
        names = next(csv.reader([header.decode(errors="replace")], delimiter=self._separator))
        return names if names == self.flat(rows.clear()).columns[: len(names)] else None

    def write(self, rows: pl.DataFrame) -> None:
        flat, text = self.flat(rows), io.BytesIO()
        self.names = self.names or flat.columns
        if flat.columns != self.names:
            flat = self._under_header(flat, self.names)
        flat.write_csv(text, include_header=not self.headed, separator=self._separator)
        self._file.write(text.getbuffer())
        self.headed = True

    def _under_header(self, flat: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        present = flat.to_dict()
        for name in sorted(present.keys() - names - self._late):
            log.warning(
                '"%s" came after the header and is left out; JSON Lines would keep it', name
            )
            self._late.add(name)
        blank = pl.repeat(None, len(flat), dtype=pl.String, eager=True)
        return pl.DataFrame({name: present.get(name, blank) for name in names})

    def finish(self) -> None:
        pass

    def read_back(self, path: str) -> Iterable[pl.DataFrame]:
        table = pl.scan_csv(path, separator=self._separator, infer_schema=False, glob=False)
        return table.collect_batches()

    def flat(self, rows: pl.DataFrame) -> pl.DataFrame:
        columns: list[pl.Series] = []
        for named in rows:
            cells = named.rename("cells")  # polars would take a name like ^a$ for a pattern
            if isinstance(cells.dtype, pl.Array):
                names = element_names(named.name, cells.dtype.size)
                parts = cells.arr.to_struct(names).struct.unnest().get_columns()
            else:
                names, parts = [named.name], [cells]
            for name, part in zip(names, parts, strict=True):
                columns.append(_inert(part).rename(_inert_name(name)))
        return pl.DataFrame(columns)


class JsonLinesWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, rows: pl.DataFrame) -> None:
        self._file.write(json_lines(rows))

    def finish(self) -> None:
        pass
