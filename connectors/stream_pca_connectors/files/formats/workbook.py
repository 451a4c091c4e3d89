"""A sheet of a workbook. It is written out as text, since people lay out both in the same ways."""

from __future__ import annotations

import logging
import re
import zipfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import msgspec
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from stream_pca_connectors.cells import is_number
from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv.delimited import DelimitedReader
from stream_pca_connectors.files.io.listing import Location
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import Context, Reader, State
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.wording import listed, quoted

log = logging.getLogger(__name__)

_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_THREE_DECIMALS = re.compile(rb"\.\d{3}(?=[\t\n])")
_CELLS_AT_ONCE = 50_000


class _SheetText(DelimitedReader):
    def where(self, line: int) -> str:
        return f"{self.label}, row {line}"


class WorkbookReader(Reader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, state)
        file = stream.random_access()
        self._check_size(file)
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as book:
            sheet = self._choose(book)
        path = Path(stream._closing.enter_context(TemporaryDirectory())) / "sheet"
        _write(sheet, path)
        text = Stream(Location(str(path)))
        stream._closing.callback(text.close)
        text.label = f"{self.label}, sheet {quoted(sheet.name)}"
        options = replace(context.options, separator="\t")
        self._text = _SheetText(text, context, self.state)

    def read(self, final: bool) -> Batch | None:
        batch = self._text.read(final=True)
        self.state = dict(self._text.state)
        return batch

    def share_read(self) -> float:
        return self._text.share_read()

    def _check_size(self, file: BinaryIO) -> None:
        if not zipfile.is_zipfile(file):
            return  # the old .xls, which is not compressed
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            if not any(name.startswith("xl/") or name == "content.xml" for name in names):
                raise SourceError(
                    f"{self.label}: it is a zip archive ({listed(map(quoted, names), 3)}), not a "
                    f"workbook; unpack it, or name a file in it as zip://NAME::{self.label}"
                )
            cells = 0
            for name in names:
                with archive.open(name) as part:
                    if corner := _DIMENSION.search(part.read(4096)):
                        columns = sum((c - 64) * 26**i for i, c in enumerate(corner[1][::-1]))
                        cells = max(cells, columns * int(corner[2]))
            size = sum(item.file_size for item in archive.infolist())
        if size > limits.MAX_WHOLE or cells > limits.MAX_SHEET_CELLS:
            raise SourceError(
                f"{self.label}: it is past the limit of {limits.MAX_WHOLE >> 30} GiB unpacked or "
                f"{limits.MAX_SHEET_CELLS:,} cells in a sheet; save it as CSV"
            )

    def _choose(self, book: Any) -> Any:
        names, asked = book.sheet_names, self.options.sheet
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        if asked in names:
            return load(asked)
        if asked and asked.isdecimal() and 1 <= int(asked) <= len(names):
            return load(names[int(asked) - 1])
        if asked is not None:
            raise SourceError(
                f"{self.label}: it has no sheet {quoted(asked)}, only {listed(map(quoted, names))}"
            )
        usual = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        shown = [
            sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual
        ]
        for sheet in map(load, shown):
            if len(shown) == 1:
                return sheet
            if sum(any(is_number(str(c)) for c in row) for row in sheet.to_python(nrows=200)) > 2:
                others = listed(quoted(name) for name in shown if name != sheet.name)
                log.warning(
                    "%s: reading sheet %s and not %s; --sheet chooses",
                    self.label,
                    quoted(sheet.name),
                    others,
                )
                return sheet
        return load(names[0])


def _write(sheet: Any, path: Path) -> None:
    rows = iter(sheet.iter_rows() if sheet.height else ())
    with path.open("wb") as file:
        while chunk := list(islice(rows, max(1, _CELLS_AT_ONCE // (sheet.width + 1)))):
            file.write(_as_text(chunk))


def _as_text(rows: list[list[Any]]) -> bytes:
    r"""Rows as tab-separated lines, by way of JSON: msgspec writes floats ten times as fast as csv.

    A true 1.234 gains a zero, so that it cannot pass for 1234 beside text such as 2,5.

    >>> _as_text([[1.0, 1.234, 'a "b", 1.0'], ["", 2.5, "\\"]])
    b'1\t1.2340\t"a ""b"", 1.0"\n\t2.5\t"\\"\n'
    """
    lines = msgspec.json.Encoder().encode_lines(rows)
    parts = lines.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022").split(b'"')
    bare = b'"'.join(parts[::2]).translate(bytes.maketrans(b",", b"\t"), b"[]")
    bare = bare.replace(b".0\t", b"\t").replace(b".0\n", b"\n")
    parts[::2] = _THREE_DECIMALS.sub(rb"\g<0>0", bare).split(b'"')
    parts[1::2] = map(_quoted, parts[1::2])
    return b"".join(parts)


def _quoted(escaped: bytes) -> bytes:
    if b"\\" in escaped:
        escaped = msgspec.json.decode(b'"%b"' % escaped).encode().replace(b'"', b'""')
    return escaped and b'"%b"' % escaped
