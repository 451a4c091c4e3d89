"""MatrixMarket files. Entries come in any order, so the whole matrix is read before any row."""

from __future__ import annotations

import io
import re

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import (
    BOM,
    Context,
    RowReader,
    State,
    too_long,
    with_line_feeds,
)
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.tables.columns import check_width
from stream_pca_connectors.wording import quoted

_COMMENTS = re.compile(rb"(?:[ \t\r]*(?:%.*)?\n)*+")
_NUMERALS = b"0123456789+-.eE \t\r\n"


class MatrixMarketReader(RowReader):
    def __init__(self, stream: Stream, context: Context, state: State) -> None:
        super().__init__(stream, context, state)
        text = self._text()
        rows, width, entries, _, field, symmetry = mminfo(io.BytesIO(text))
        check_width(self.label, width, limits.MAX_SPARSE_COLUMNS)
        if field == "complex":
            raise SourceError(f"{self.label}: it holds complex numbers")
        # SciPy allocates what the header declares, and crashes on some shapes.
        sized = 0 < rows <= limits.MAX_SPARSE_COLUMNS and width > 0 and 0 <= entries <= len(text)
        if not sized or (symmetry != "general" and rows != width):
            raise SourceError(
                f"{self.label}: it cannot hold the {symmetry} {rows:,} x {width:,} matrix of "
                f"{entries:,} entries that it declares"
            )
        self._check_numerals(text)
        matrix = mmread(io.BytesIO(text.replace(b" integer ", b" real ", 1)))
        matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
        self._matrix, self.height = matrix.astype(np.float64, copy=False), rows
        self._step = max(1, min(1 << 16, rows * (limits.BLOCK // 8) // max(1, entries)))

    def _text(self) -> bytes:
        chunks: list[bytes] = []
        while chunk := with_line_feeds(self.stream.read(limits.MAX_LINE)):
            if len(chunk) == limits.MAX_LINE and b"\n" not in chunk:
                raise too_long(self.label)
            if self.stream.offset > limits.MAX_WHOLE:
                raise SourceError(
                    f"{self.label}: it is past the limit of {limits.MAX_WHOLE >> 30} GiB for "
                    "MatrixMarket; save it as LIBSVM"
                )
            chunks.append(chunk)
        return b"".join([*chunks, b"\n"]).removeprefix(BOM)

    def _check_numerals(self, text: bytes) -> None:
        """SciPy stops at a stray character without a word, and so would read 1,5 as 1."""
        start = comments.end() if (comments := _COMMENTS.match(text)) else 0
        if stray := text[start:].translate(None, _NUMERALS):
            line = text.count(b"\n", 0, text.index(stray[:1], start)) + 1
            shown = quoted(stray[:1].decode(errors="replace"))
            raise SourceError(f"{self.label}, line {line}: {shown} has no place in a number")

    def read(self, final: bool) -> Batch | None:
        if (row := self.state["row"]) >= self.height:
            return None
        rows = self._matrix[row : row + self._step]
        return self.columns.matrix(self.label, rows, self.advance(rows.shape[0]))
