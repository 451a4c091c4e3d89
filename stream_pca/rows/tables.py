"""The edge: whatever users pass becomes rows and names here, and results go back in kind."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import RowError, StreamPCAError
from stream_pca.rows.arrays import Rows, from_library, is_sparse, namespace, of_library
from stream_pca.rows.streams import is_collection, is_stream, unreadable
from stream_pca_connectors.wording import listed, quoted

Names = tuple[str, ...]

_MOST_FAULTS = 1000
"""Each is slow to name, and so many make the point."""
_CASTABLE = {float, int, bool, Decimal, type(None)}
"""NumPy casts these as they should be read. It would also cast text, which is refused."""
_CHOOSE = "; name the features with columns=, or give exclude= to have labels left out"


class Table(NamedTuple):
    rows: Rows
    names: Names | None = None
    given: Any = None
    """The narwhals frame, or the array of another library, that a result should resemble."""
    single: bool = False
    """It was one row, without a second dimension."""

    def answer(self, result: Rows, names: Sequence[str] | None = None) -> Any:
        """A result for these rows, in their kind: a frame needs its column `names`."""
        if self.single:
            result = result[0, ...]
        if self.given is None:
            return result
        if of_library(self.given):
            return namespace(self.given).asarray(result, device=self.given.device)
        return result if names is None else _frame_like(self.given, result, names)


def column_label(names: Names | None, column: int) -> str:
    return f"column {column}" if names is None else f'column "{names[column]}"'


def read_table(
    data: Any,
    columns: Sequence[str] | None = None,
    wanted: Collection[str] | None = None,
    *,
    others: bool = False,
) -> Table:
    """Rows of real numbers, NaN for a gap.

    Of a frame, only the `wanted` columns are looked at, unless the `others` are asked for too.
    """
    names = None if columns is None else tuple(columns)
    if names and type(names[0]) is not str:
        names = tuple(map(str, names))
    if isinstance(data, list) and data and has_labels(data[0]):
        data = sys.modules["pandas"].DataFrame(data)
    if is_sparse(data):
        table = Table(_canonical(data), names)
    elif hasattr(type(data), "columns"):
        table = _from_frame(data, names, wanted or (), others)
    elif of_library(data):
        table = Table(from_library(data), names, data)
    else:
        table = _from_cells(data, names)
    if table.rows.ndim == 1:
        single = table.rows.shape[0] > 0
        rows = namespace(table.rows).reshape(table.rows, (int(single), table.rows.shape[0]))
        table = table._replace(rows=rows, single=single)
    if table.rows.ndim > 2 and hasattr(data, "shape"):
        n_rows, *others = table.rows.shape
        rows = namespace(table.rows).reshape(table.rows, (n_rows, math.prod(others)))
        table = table._replace(rows=rows if table.given is not None else _numbers(rows, names))
    if table.rows.ndim != 2:
        raise StreamPCAError(
            f"expected rows by features, got {type(data).__name__} of shape "
            f"{tuple(table.rows.shape)}"
        )
    if table.names is not None and len(table.names) != table.rows.shape[1]:
        raise StreamPCAError(f"{len(table.names)} names for {table.rows.shape[1]} columns")
    return table


def _canonical(matrix: Any) -> Rows:
    if matrix.dtype.kind not in "fiub":
        raise StreamPCAError(f"expected real numbers, got {matrix.dtype}")
    rows = sys.modules["scipy.sparse"].csr_array(
        matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    )
    if rows.dtype.kind != "f":
        rows = rows.astype(float)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _from_cells(data: Any, names: Names | None) -> Table:
    first = data[0] if isinstance(data, list) and data else data
    # NumPy would go through these cell by cell, which can take hours.
    if is_collection(first) or (not hasattr(data, "__array__") and is_stream(data)):
        raise unreadable(data)
    try:
        if hasattr(first, "filled"):  # masked cells are gaps
            masked = np.ma.asarray(data)
            data = np.where(np.ma.getmaskarray(masked), np.nan, masked.data)
        cells = np.asarray(data)
    except ValueError:
        width = np.size(data[0])
        sizes = {row: np.size(np.asarray(values, object)) for row, values in enumerate(data)}
        faults = {row: f"{n} values instead of {width}" for row, n in sizes.items() if n != width}
        raise RowError(faults or {0: "a cell holds several values"}) from None
    if not cells.ndim and not cells.dtype.names:
        raise unreadable(data)
    if cells.dtype.names:
        return _side_by_side(
            [_from_values(cells.ravel()[name], name) for name in cells.dtype.names]
        )
    if cells.dtype.kind in "US" and not isinstance(data, np.ndarray):
        cells = np.asarray(data, object)  # or one word would turn the numbers to text as well
    if has_labels(data):
        names = tuple(data.index)
    if cells.ndim == 1 and cells.dtype == object and cells.size and np.ndim(cells[0]) == 1:
        return _from_cells(list(cells), names)
    return Table(_numbers(cells, names) if cells.ndim in (1, 2) else cells, names)


def has_labels(data: Any) -> bool:
    """Whether it is a pandas Series that stands for a row with names."""
    return getattr(getattr(data, "index", None), "inferred_type", None) == "string"


def _numbers(cells: NDArray[Any], names: Names | None) -> NDArray[Any]:
    """Cells of any type as real numbers, or the rows that hold something else."""
    if cells.dtype.kind in "fiub":
        return cells
    if cells.dtype == object and {*map(type, cells.flat)} <= _CASTABLE:
        with suppress(OverflowError):
            return cells.astype(float)
    grid = np.atleast_2d(cells)
    values = np.empty(grid.shape)
    faults: dict[int, str] = {}
    texts: dict[int, str] = {}
    for (row, column), cell in np.ndenumerate(grid):
        if isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
            try:
                values[row, column] = float(cell)
            except OverflowError:
                values[row, column] = np.inf
        elif is_gap(cell):
            values[row, column] = np.nan
        elif row not in faults:
            where = f'{column_label(names, column)}: "{str(cell)[:60]}"'
            if isinstance(cell, str) and cell.lstrip("+-").replace(".", "", 1).isdigit():
                texts.setdefault(row, f"{where} is text; convert it to a number")
            else:
                faults[row] = f"{where} is not a number"
                if len(faults) >= _MOST_FAULTS:
                    break
    if faults or texts:
        raise RowError(faults or texts)
    return values.reshape(cells.shape)


def as_frame(data: Any) -> Any:
    """A data frame of any library, as one of narwhals."""
    import narwhals as nw

    if isinstance(data, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    try:
        return nw.from_native(data, eager_only=True)
    except nw.exceptions.DuplicateError:
        labels = data.column_names if hasattr(data, "column_names") else data.columns
        raise repeated_name(tuple(map(str, labels))) from None
    except TypeError:
        if is_stream(data):
            raise unreadable(data) from None
        raise StreamPCAError(
            f"expected a data frame in memory, got {type(data).__name__}; if it is lazy, collect "
            "it, or pass its batches one at a time"
        ) from None


def _from_frame(data: Any, chosen: Names | None, wanted: Collection[str], others: bool) -> Table:
    frame = as_frame(data)
    labels = frame.columns
    # pandas numbers the columns that it has no names for.
    unnamed = labels[:1] == [0] and "0" not in wanted and labels == list(range(len(labels)))
    kept = labels
    if chosen and not unnamed:
        kept = _chosen(labels, chosen)
    elif wanted and not others and not unnamed:
        kept = [name for name in labels if str(name) in wanted or f"{name}[0]" in wanted] or labels
    if kept != labels:
        frame, labels = frame[:, [labels.index(name) for name in kept]], kept
    if others and not wanted:
        _refuse_categories(frame)
    names = tuple(map(str, labels))
    if not labels:
        return Table(np.empty((len(frame), 0)), names, frame)
    # pandas gives numbers only if every column holds them; polars would turn a date into one.
    native = frame.to_native()
    if frame.implementation.is_pandas():
        # Listing the types would slow the learning of a shorter frame of floats by over a tenth.
        boxed = len(native) > 4000 and any(dtype.kind == "O" for dtype in set(native.dtypes))
        rows = None if boxed else native.to_numpy()
    elif frame.implementation.is_polars() and all(t.is_float() for t in {*native.dtypes}):
        rows = native.to_numpy()  # narwhals takes twice as long over the schema alone
    elif all(dtype.is_numeric() and not _is_boxed(dtype) for dtype in set(frame.schema.values())):
        rows = frame.to_numpy()
    else:
        rows = None
    if rows is None or rows.dtype.kind not in "fiub":
        try:
            parts = [_from_column(frame[:, place], name) for place, name in enumerate(names)]
        except RowError as error:
            if len(error.faults) < min(len(frame), _MOST_FAULTS):  # not a column of text
                raise
            raise RowError({row: why + _CHOOSE for row, why in error.faults.items()}) from None
        rows, spread, *_ = _side_by_side(parts)
        names = spread or ()
    return Table(rows, chosen if unnamed and len(names) == len(labels) else names, frame)


def _chosen(labels: list[Any], chosen: Names) -> list[Any]:
    """The labels of these names, in their order. Any of a vector's names stands for it."""
    known = {str(label): label for label in labels}
    names = dict.fromkeys(
        name if name in known else name.rpartition("[")[0] or name for name in chosen
    )
    if absent := [name for name in names if name not in known]:
        raise StreamPCAError(
            f"columns= names {listed(map(quoted, absent), 5)}, but the frame has "
            f"{listed(map(quoted, known), 8)}"
        )
    return [known[name] for name in names]


def _refuse_categories(frame: Any) -> None:
    """Even those that are numbers, such as postal codes."""
    import narwhals as nw

    if found := [str(name) for name, dtype in frame.schema.items() if dtype == nw.Categorical]:
        raise StreamPCAError(f"column {quoted(found[0])} holds categories{_CHOOSE}")


def _is_boxed(dtype: Any) -> bool:
    """Whether these are numbers that NumPy has no type for, so each would become an object."""
    import narwhals as nw

    return dtype in (nw.Decimal, nw.Int128, nw.UInt128)


def _has_scale(cells: Any) -> bool:
    """Whether they are Arrow decimals, or lists of them. narwhals knows only those of 128 bits."""
    kind = getattr(cells.dtype, "pyarrow_dtype", None) if hasattr(cells, "dtype") else cells.type
    return hasattr(getattr(kind, "value_type", kind), "scale")


def _from_column(column: Any, name: str) -> Table:
    import narwhals as nw

    dtype = column.dtype
    if dtype.is_nested() and column.is_null().all():  # no vector, so no width either
        return Table(np.empty((len(column), 0)), ())
    element = getattr(dtype, "inner", dtype)
    if _is_boxed(element) or (element == nw.Unknown and _has_scale(column.to_native())):
        column = column.cast(nw.Float64 if element is dtype else nw.List(nw.Float64))
    return _from_values(column.to_numpy(), name)


def _from_values(cells: Any, name: str) -> Table:
    """A column of numbers, or one of vectors as `name[0]`, `name[1]` and so on."""
    if cells.ndim == 1 and cells.dtype == object:
        present: Any = next((cell for cell in cells if not is_gap(cell)), None)
        if np.ndim(present) == 1:
            gap = np.full(len(present), np.nan, np.float32)
            cells = [gap if is_gap(cell) else cell for cell in cells]
    if not isinstance(cells, list) and cells.ndim == 1:
        return Table(_numbers(cells[:, None], (name,)), (name,))
    width = max(map(len, cells)) if isinstance(cells, list) else cells.shape[1]
    return _from_cells(cells, tuple(f"{name}[{i}]" for i in range(width)))


def is_gap(cell: Any) -> bool:
    na = getattr(sys.modules.get("pandas"), "NA", None)
    return cell is None or cell is na or (type(cell) is float and cell != cell)


def _side_by_side(parts: list[Table]) -> Table:
    rows = parts[0].rows if len(parts) == 1 else np.hstack([part.rows for part in parts])
    return Table(rows, tuple(name for part in parts for name in part.names or ()))


def repeated_name(names: Names) -> StreamPCAError:
    name, times = Counter(names).most_common(1)[0]
    return StreamPCAError(f'{times} columns are named "{name}"; give each its own name')


def _frame_like(frame: Any, values: NDArray[Any], names: Sequence[str]) -> Any:
    import narwhals as nw

    backend = frame.implementation.to_native_namespace()
    if frame.implementation.is_pandas_like():  # these keep their row labels
        return backend.DataFrame(values, frame.to_native().index, names, copy=False)
    return nw.from_numpy(values, schema=list(names), backend=frame.implementation).to_native()
