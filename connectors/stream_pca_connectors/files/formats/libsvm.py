"""LIBSVM files, as sparse batches."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv.dialect import Dialect
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import LineReader, line_blocks
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.tables.columns import check_width
from stream_pca_connectors.wording import quoted

_SPACE, _COLON, _END = b" :\n"


def _tidy(block: bytes) -> bytes:
    if b"#" in block or b"q" in block:
        block = re.sub(rb"#[^\n]*|[ \t]qid:\d+", b"", block)
    return Dialect(" ").tidy(block)


class LibsvmReader(LineReader):
    """Each line is a label and then `index:value` pairs, in rising order."""

    block_share = 0.5

    def _measure(self, block: bytes, last: bool) -> None:
        """Find how many features there are, which takes a first pass over all the files."""
        highest, zero = _index_range(block)
        locations = [] if self.stream.pipe else self.context.locations()
        if self.stream.pipe and not last and not self.options.features:
            raise SourceError(f"{self.label}: LIBSVM from a pipe needs --features, their number")
        for location in locations:
            with location.explained():
                stream = Stream(location)
                stream.decode(self.state["encoding"])
                for top, has_zero in map(_index_range, line_blocks(stream)):
                    highest, zero = max(highest, top), zero or has_zero
        self.columns.note(first_index=0 if zero else 1)  # unless a model has settled it
        from_zero = self.columns.notation["first_index"] == 0
        self.state["width"] = self.options.features or max(1, highest + from_zero)
        check_width(self.label, self.state["width"], limits.MAX_SPARSE_COLUMNS)

    def parse(self, block: bytes, line: int, last: bool) -> Batch | None:
        columns = self.columns
        sized = columns.settled or "width" in self.state
        if not (sized and "first_index" in columns.notation):
            self._measure(block, last)
        first = columns.notation["first_index"]
        width = (
            self.state.get("width")
            or columns.width
            or len(columns.used) + len(columns.left_out.keys() - {"label"})
        )
        block = _tidy(block)
        codes = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero((codes <= _SPACE) | (codes == _COLON))
        after = codes[ends]
        before = np.append(np.uint8(_END), after[:-1])
        flat = b"0\n" + block.translate(bytes.maketrans(bytes(range(33)) + b":", b"\n" * 34))
        tokens = pl.read_csv(
            flat, schema={"0": pl.Float64}, separator="\r", quote_char=None, ignore_errors=True
        ).to_series()

        def refuse(token: Any, cause: str) -> SourceError:
            start = block.rfind(b"\n", 0, ends[token]) + 1
            pair = block[max(start, block.rfind(b" ", 0, ends[token]) + 1) :][:80].split() or [b""]
            where = self.where(line + block.count(b"\n", 0, start) + 1)
            return SourceError(f"{where}: {quoted(pair[0].decode(errors='replace'))} {cause}")

        odd = (before == _SPACE) != (after == _COLON)
        odd |= (after != _SPACE) & (after != _COLON) & (after != _END)
        if tokens.has_nulls():
            odd |= tokens.is_null().to_numpy() & (before != _END)
        if odd.any():
            raise refuse(odd.argmax(), "is not index:value")
        numbers, pairs = tokens.to_numpy(), np.flatnonzero(after == _COLON)
        indexes = numbers[pairs] - first
        if first and (indexes == -1).any():
            raise refuse(
                pairs[(indexes == -1).argmax()],
                "has index 0, but the model counts from 1, since the rows that it began with had "
                "no such index; fit all the files together",
            )
        odd = ~((indexes >= 0) & (indexes == np.floor(indexes)))
        odd[1:] |= (indexes[1:] <= indexes[:-1]) & (np.diff(pairs) == 2)
        if odd.any():
            raise refuse(pairs[odd.argmax()], f"is out of order: indexes rise from {first}")
        if (indexes >= width).any():
            raise refuse(
                pairs[(indexes >= width).argmax()],
                f"is past the {width:,} features; see --features",
            )
        labels = np.flatnonzero(before == _END)
        starts = np.append(0, ends + 1)[labels]
        lines = np.flatnonzero(starts < ends[labels])
        if not len(lines):
            return None
        pointers = np.append(np.searchsorted(pairs, labels[lines]), len(pairs)).astype(np.int32)
        values = sparse.csr_array(
            (numbers[pairs + 1], indexes.astype(np.int32), pointers), shape=(len(lines), width)
        )
        batch = columns.matrix(
            self.label, values, lambda row: self.where(line + int(lines[row]) + 1)
        )
        columns.left_out["label"] = "the label"
        if columns.selection.carry:
            spans = zip(starts[lines].tolist(), ends[labels[lines]].tolist(), strict=True)
            written = [block[start:end].decode(errors="replace") for start, end in spans]
            texts = [] if batch.carried is None else batch.carried.get_columns()
            batch = replace(batch, carried=pl.DataFrame([pl.Series("label", written), *texts]))
        return batch


def _index_range(block: bytes) -> tuple[int, bool]:
    """The highest index, which ends some line, and whether any is 0."""
    if b"#" in block or b"q" in block or b"\t" in block:
        block = _tidy(block)
    lasts = (line.rpartition(b":")[0][-20:].rpartition(b" ")[2] for line in block.split(b"\n"))
    return max(map(int, filter(bytes.isdigit, lasts)), default=0), b" 0:" in block
