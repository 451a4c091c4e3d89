"""A line of comma-separated values is a row, and several lines are many."""

from __future__ import annotations

import csv
import io
import re
from typing import Any

import msgspec

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.records import Parser, RecordDecoder

_CELL = rb"(?:[-+]?\d+,\d+|[^,;\t\r\n]*+)"
_MISTAKEN = {
    re.compile(rb"\s*[\[{][^\n]*[\]}]\s*\Z"): "it is JSON, not CSV",
    re.compile(rb"%s(?:[;\t]%s)++\r?$" % (_CELL, _CELL), re.MULTILINE): (
        "its values are separated by semicolons or tabs, not commas"
    ),
}
"""Split at their commas, these would leave some pieces that pass for numbers."""


class CsvDecoder(RecordDecoder):
    """
    >>> from stream_pca_connectors.selection import Selection
    >>> rows = CsvDecoder(Selection(), names=["site", "a", "b"]).decode([b'"x, y",1,.5'])
    >>> rows.columns, rows.values.tolist()
    (('a', 'b'), [[1.0, 0.5]])
    """

    named_places = True

    def _parsers(self, record: Any) -> tuple[Parser, Parser]:
        several = list[record]

        def one(message: bytes) -> Any:
            line = message.decode().rstrip("\r\n")
            if '"' in line or "\n" in line or "\r" in line or line[:1] in "\ufeff":
                raise ValueError("not one plain line")
            return msgspec.convert(line.split(","), record, strict=False)

        def many(message: bytes) -> Any:
            rows = [[cell or None for cell in row] for row in self._documents(message)]
            return msgspec.convert(rows, several, strict=False)

        return one, many

    def _documents(self, message: bytes) -> list[Any]:
        if not self._schema.settled:
            for pattern, reason in _MISTAKEN.items():
                if pattern.match(message):
                    raise BadMessageError(reason)
        try:
            lines = io.StringIO(message.decode("utf-8-sig"), newline="")
            return [row for row in csv.reader(lines, skipinitialspace=True, strict=True) if row]
        except (UnicodeDecodeError, csv.Error) as error:
            raise BadMessageError(f"it is not a line of CSV in UTF-8: {error}") from None
