"""Splitting rows over threads.

OpenBLAS gains almost nothing from its own threads on the product of a tall, narrow matrix, and
NumPy's elementwise steps have none. Giving each thread its own rows and one BLAS thread scales.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_busy = threading.Lock()


@cache
def _blas(with_scipy: bool) -> Any:
    """The BLAS libraries in the process. SciPy brings its own, so it asks for a new search."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="stream-pca")


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number that it had, for the caller to use instead."""
    # The count is global, so only one caller at a time may change it; any other gets 1.
    if not _busy.acquire(blocking=False):
        yield 1
        return
    allowed = {}
    try:
        allowed = {lib: lib.get_num_threads() for lib in _blas("scipy.linalg" in sys.modules)}
        for library in allowed:
            library.set_num_threads(1)
        yield min(allowed.values(), default=1)
    finally:
        for library, threads in allowed.items():
            library.set_num_threads(threads)
        _busy.release()


def threads_for(size: int) -> AbstractContextManager[object]:
    """Where to work on a matrix of this size: on one BLAS thread, unless it is tiny or large.

    BLAS threads gain little on it, and once woken they spin for a tenth of a second, on the cores
    that the next rows need.
    """
    return one_blas_thread() if 24 < size < 1024 else nullcontext()


def map_rows(work: Callable[[int, int], T], n_rows: int, least: int) -> list[T]:
    """`work(start, stop)` over parts of at least `least` rows.

    It uses no more threads than BLAS is allowed, so the usual limits on those hold here too.
    """
    # Once the main thread has ended, an executor takes no more work.
    if n_rows < 2 * least or not threading.main_thread().is_alive():
        return [work(0, n_rows)]
    with one_blas_thread() as threads:
        parts = min(n_rows // least, threads)
        first, *rest = pairwise(n_rows * part // parts for part in range(parts + 1))
        futures = [_pool().submit(work, *bounds) for bounds in rest]
        return [work(*first), *(future.result() for future in futures)]
