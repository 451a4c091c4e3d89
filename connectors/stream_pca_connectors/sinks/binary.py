"""Parquet and .npy: the formats that are whole only once they are finished."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from stream_pca_connectors.protocol import SourceError

ROW_GROUP_BYTES = 32 << 20
ROW_GROUP_PIECES = 4096


class ParquetWriter:
    """Gathers small batches, so that row groups are of a useful size."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._writer: Any = None
        self._waiting: list[pl.DataFrame] = []
        self._bytes = 0.0

    def write(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows)
        self._bytes += rows.estimated_size()
        if self._bytes >= ROW_GROUP_BYTES or len(self._waiting) >= ROW_GROUP_PIECES:
            self._write_group()

    def finish(self) -> None:
        if self._waiting or self._writer is None:
            self._write_group()
        self._writer.close()

    @staticmethod
    def height(path: str) -> int:
        return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())

    @staticmethod
    def read_back(path: str, start: int = 0, stop: int | None = None) -> Iterable[pl.DataFrame]:
        return (
            pl.scan_parquet(path, glob=False).slice(start, stop and stop - start).collect_batches()
        )

    def _write_group(self) -> None:
        import pyarrow.parquet

        rows = pl.concat(self._waiting or [pl.DataFrame()])
        self._waiting, self._bytes = [], 0
        table = rows.to_arrow(compat_level=pl.CompatLevel.oldest())
        if self._writer is None:
            # Scores never repeat and do not compress: trying costs most of the time of a write.
            plain = [name for name, kind in rows.schema.items() if _holds_floats(kind)]
            packed = [name for name in rows.columns if name not in plain]
            self._writer = pyarrow.parquet.ParquetWriter(
                self._file,
                table.schema,
                use_dictionary=packed,
                compression=dict.fromkeys(packed, "snappy"),
            )
        self._writer.write_table(table)


def _holds_floats(kind: pl.DataType) -> bool:
    return (kind.inner if isinstance(kind, pl.Array) else kind).is_float()


class NpyWriter:
    """One matrix. NumPy pads the header so that the row count can be rewritten in place."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._rows = self._width = 0
        self._dtype: np.dtype[Any] | None = None

    def write(self, rows: pl.DataFrame) -> None:
        for name, kind in rows.schema.items():
            if not (kind.is_numeric() or _holds_floats(kind)):
                raise SourceError(f'column "{name}" cannot go into a .npy file; write .parquet')
        matrix = np.column_stack([cells.to_numpy() for cells in rows])
        if self._dtype is None:
            self._dtype, self._width = matrix.dtype, matrix.shape[1]
            self._write_header()
        if matrix.shape[1] != self._width:
            raise SourceError(
                f"rows of {matrix.shape[1]:,} values cannot follow rows of {self._width:,} in a "
                ".npy file; write .parquet"
            )
        self._file.write(np.ascontiguousarray(matrix, self._dtype).data)
        self._rows += len(matrix)

    def finish(self) -> None:
        self._file.seek(0)
        self._write_header()

    @staticmethod
    def height(path: str) -> int:
        return len(np.load(path, mmap_mode="r"))

    @staticmethod
    def read_back(path: str, start: int, stop: int) -> Iterable[pl.DataFrame]:
        matrix = np.load(path, mmap_mode="r")[start:stop]
        parts = np.array_split(matrix, 1 + matrix.nbytes // ROW_GROUP_BYTES)
        return (pl.Series(np.array(part)).to_frame() for part in parts)

    def _write_header(self) -> None:
        shape = (self._rows, self._width)
        header = {"descr": np.dtype(self._dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)
