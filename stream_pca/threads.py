"""Splitting rows over threads.

OpenBLAS gains almost nothing from its own threads on the product of a tall, narrow matrix, and
NumPy's elementwise steps have none. Giving each thread its own rows and one BLAS thread scales.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_busy = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="stream-pca")


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_rows(work: Callable[[int, int], T], n_rows: int, least: int) -> list[T]:
    """`work(start, stop)` over parts of at least `least` rows.

    It uses no more threads than BLAS is allowed, so the usual limits on those hold here too.
    """
    # The BLAS thread count is global, so only one caller at a time may change it. Once the main
    # thread has ended, an executor takes no more work.
    if n_rows < 2 * least or not threading.main_thread().is_alive() or not _busy.acquire(False):
        return [work(0, n_rows)]
    allowed = {}
    try:
        allowed = {library: library.get_num_threads() for library in _blas()}
        parts = min(n_rows // least, min(allowed.values(), default=1))
        for library in allowed:
            library.set_num_threads(1)
        first, *rest = pairwise(n_rows * part // parts for part in range(parts + 1))
        futures = [_pool().submit(work, *bounds) for bounds in rest]
        return [work(*first), *(future.result() for future in futures)]
    finally:
        for library, threads in allowed.items():
            library.set_num_threads(threads)
        _busy.release()
