"""The three kinds of rows: NumPy arrays, SciPy CSR arrays, and arrays that live on a device."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import StreamPCAError

T = TypeVar("T")
Rows = Any
"""(rows, features), of any of the three kinds."""
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
State = dict[str, Any]
"""A tree of dicts, lists, JSON scalars and NumPy arrays: what a snapshot stores."""

LARGEST = 1e140
"""The largest magnitude of a value. Its square leaves room for sums over 1e28 rows."""

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_namespaces: dict[type, Any] = {}


class Unsaved:
    """A tuple of arrays in a state, which a pickle has and a snapshot holds as None."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unsaved) and all(map(np.array_equal, other.value, self.value))


def is_sparse(rows: Rows) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # whoever holds a sparse array has imported it
    return sparse is not None and bool(sparse.issparse(rows))


def on_device(rows: Rows) -> bool:
    return not isinstance(rows, np.ndarray) and not is_sparse(rows)


def namespace(rows: Rows) -> Any:
    """The array API namespace of dense rows."""
    if isinstance(rows, np.ndarray):
        return np
    if type(rows) not in _namespaces:
        from array_api_compat import array_namespace

        _namespaces[type(rows)] = array_namespace(rows)
    return _namespaces[type(rows)]


def of_library(data: Any) -> bool:
    """Whether it is an array of PyTorch, CuPy or another array API library."""
    if isinstance(data, np.ndarray):
        return False
    return hasattr(type(data), "__dlpack__") and hasattr(data, "device")


def from_library(array: Any) -> Rows:
    """Floats without gradients, and a NumPy view where the array is in main memory."""
    xp = namespace(array)
    if getattr(array, "requires_grad", False):
        array = array.detach()
    if xp.isdtype(array.dtype, "complex floating"):
        raise StreamPCAError(f"expected real numbers, got {array.dtype}")
    if not xp.isdtype(array.dtype, "real floating"):
        array = xp.astype(array, work_dtype(array))
    return to_numpy(array) if str(array.device) == "cpu" else array


def to_numpy(rows: Rows, *, copy: bool = False) -> NDArray[Any]:
    """A dense array in main memory."""
    if isinstance(rows, np.ndarray):
        return rows.copy("K") if copy else rows
    if is_sparse(rows):
        return np.asarray(rows.toarray())
    # Copied before it is sent, where that is cheap, since some devices are main memory in disguise.
    return np.from_dlpack(namespace(rows).astype(rows, result_dtype(rows), copy=copy), device="cpu")


def result_dtype(rows: Rows) -> Any:
    """The type of floats on a device, with float16 and bfloat16 widened."""
    xp = namespace(rows)
    return rows.dtype if xp.finfo(rows.dtype).bits >= 32 else xp.float32


def on_device_of(rows: Rows, values: NDArray[Any], dtype: Any = None) -> Rows:
    """`values` on the device of `rows`."""
    if not on_device(rows):
        return values if dtype is None else values.astype(dtype, copy=False)
    # Not every library takes a read-only array.
    return namespace(rows).asarray(np.array(values), dtype=dtype, device=rows.device)


def added(total: Rows, term: Rows) -> Rows:
    """`total + term`, on a device if either is on one, so that sums need not leave it."""
    if isinstance(total, np.ndarray):
        if isinstance(term, np.ndarray):
            return np.add(total, term, dtype=FLOAT64)
        total = on_device_of(term, total)
    elif isinstance(term, np.ndarray) or (type(term), term.device) != (type(total), total.device):
        term = on_device_of(total, to_numpy(term), total.dtype)
    return total + term


def work_dtype(rows: Rows) -> Any:
    """The type in which rows are multiplied.

    On a device that is the widest it has: float32 products there may be rounded to 10 bits,
    by a setting (TF32, autocast) that the array API does not show.
    """
    if not on_device(rows):
        return FLOAT32 if rows.dtype == FLOAT32 else FLOAT64
    xp = namespace(rows)
    offered = xp.__array_namespace_info__().dtypes(device=rows.device, kind="real floating")
    return offered.get("float64", xp.float32)


def take_rows(rows: Rows, index: Indices) -> Rows:
    if on_device(rows):
        return namespace(rows).take(rows, on_device_of(rows, index), axis=0)
    return rows[index]


def take_columns(values: Rows, source: Indices, fill: float = 0.0) -> Rows:
    """Entry j along the last axis becomes old entry `source[j]`, or `fill` where that is -1.

    An absent column of sparse rows is zero, as any absent entry is.
    """
    absent = source < 0
    if is_sparse(values):
        return values[:, source].multiply(~absent).tocsr()
    xp = namespace(values)
    if not values.shape[-1]:
        return on_device_of(values, np.full((*values.shape[:-1], len(source)), fill))
    taken = xp.take(values, on_device_of(values, np.maximum(source, 0)), axis=values.ndim - 1)
    if not absent.any():
        return taken
    if not xp.isdtype(taken.dtype, "real floating"):
        taken = xp.astype(taken, work_dtype(taken))
    return xp.where(on_device_of(values, absent), fill, taken)


def stack(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        sparse = sys.modules["scipy.sparse"]
        return sparse.vstack([*map(sparse.csr_array, parts)], format="csr")
    return namespace(parts[0]).concat(parts)


def packed(rows: Rows) -> Any:
    """Rows in main memory as a snapshot holds them: sparse ones as their three arrays."""
    return [rows.data, rows.indices, rows.indptr] if is_sparse(rows) else rows


def unpacked(saved: Any, width: int) -> Rows:
    if not isinstance(saved, list):
        return saved
    from scipy.sparse import csr_array

    rows = csr_array(tuple(saved), shape=(len(saved[2]) - 1, width))
    rows.check_format()
    return rows


def shallow_copy(original: T) -> T:
    """As `copy.copy`, which would take as long as learning a row."""
    twin = object.__new__(type(original))
    twin.__dict__ = original.__dict__.copy()
    return twin
