"""A table or view of an SQLite database."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.formats.choice import Shape, choose_table
from stream_pca_connectors.files.formats.columnar import ColumnarReader
from stream_pca_connectors.files.io.location import WAL
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS
from stream_pca_connectors.tables.arrow import TablePlan
from stream_pca_connectors.tables.frames import from_rows, mixed_columns
from stream_pca_connectors.wording import quoted

_NOT_NUMBERS = re.compile("CHAR|CLOB|TEXT|BLOB|DATE|TIME", re.IGNORECASE)
_CELL_BYTES = 32
"""Of a number as a Python object in a tuple."""


class SqliteReader(ColumnarReader):
    def begin(self) -> None:
        super().begin()
        path = Path(self.stream.local_path()).absolute()
        database = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        self._query = self.stream.closing.enter_context(closing(database)).execute
        self._query("BEGIN")  # all that follows sees the database at one moment
        if path.stat().st_size % self._query("PRAGMA page_size").fetchone()[0]:
            raise SourceError(f"{self.label}: the file is cut short")
        self._table = self._chosen()

    def _chosen(self) -> str:
        """A view may be dear to run, so it is read only if it is asked for."""
        stored = "SELECT name FROM sqlite_master WHERE type = ? AND name NOT GLOB 'sqlite_*'"
        tables, views = ([n for (n,) in self._query(stored, [kind])] for kind in ("table", "view"))
        if (asked := self.options.array) in (*tables, *views):
            return str(asked)
        if len(tables) == 1 and asked is None:
            return str(tables[0])
        shapes = {name: self._shape(name) for name in tables}
        return choose_table(
            self.label, shapes | dict.fromkeys(views if asked else (), (None,)), asked
        )

    def _shape(self, table: str) -> Shape:
        columns = self._query("SELECT type, pk FROM pragma_table_info(?)", [table])
        numbers = sum(not (key or _NOT_NUMBERS.search(declared)) for declared, key in columns)
        return self._query(f"SELECT count(*) FROM {_quoted(table)}").fetchone()[0], numbers

    def _from(self, row: int) -> Iterator[Any]:
        table = _quoted(self._table)
        cursor = self._query(f"SELECT * FROM {table} NOT INDEXED LIMIT -1 OFFSET ?", [row])
        if not (rows := cursor.fetchmany(SAMPLE_ROWS)):
            return
        first = from_rows([column[0] for column in cursor.description], rows)
        schema = pa.schema(map(self._typed, first.schema))
        self.plan = TablePlan(self.label, self.columns, first.cast(schema), mixed_columns(first))
        size = max(1, limits.BLOCK // (_CELL_BYTES * len(schema) + first.nbytes // len(first)))
        block = _block(rows + cursor.fetchmany(size), schema)
        self.plan.show_labels(block)
        yield block
        while rows := cursor.fetchmany(size):
            yield _block(rows, schema)

    def _typed(self, field: Any) -> Any:
        """A column that begins with nulls has the type of its first value."""
        if field.type != pa.null():
            return field
        name, table = _quoted(field.name), _quoted(self._table)
        found = self._query(f"SELECT {name} FROM {table} WHERE {name} NOT NULL LIMIT 1").fetchone()
        return field.with_type(pa.array(found or ()).type)

    def distinctive_size(self, head: bytes) -> int | None:
        """While their rows are all in a write-ahead log, databases look alike."""
        return None if Path(self.stream.location.address + WAL).exists() else len(head) // 2

    def where(self, row: int) -> str:
        return f"{self.label}, table {quoted(self._table)}, row {row + 1}"


def _block(rows: list[Any], schema: Any) -> Any:
    """Any cell may have any type. Knowing them is ten times as fast, but would turn 1.5 into 1."""
    widened = [f.with_type(pa.float64()) if f.type == pa.int64() else f for f in schema]
    with suppress(pa.ArrowException):
        return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(widened))).cast(schema)
    return from_rows(schema.names, rows)


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
