"""Splitting rows over threads.

OpenBLAS gains almost nothing from its own threads on the product of a tall, narrow matrix, and
NumPy's elementwise steps have none. Its threads also spin for each other, so one busy core stalls
them all. Giving each thread its own rows and one BLAS thread scales.
"""

from __future__ import annotations

import _thread
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_holds: dict[None, tuple[int, dict[Any, int]]] = {}
"""While BLAS is held: by which thread, and how many threads each library had."""


@cache
def _blas(with_scipy: bool) -> Any:
    """The BLAS libraries in the process. SciPy brings its own, so it asks for a new search."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number that it had, for the caller to use instead.

    One thread holds it at a time, and any other gets 1.

    The limit is global, and scikit-learn sets it too. If that came in during a hold and left after
    it, it would put back the 1 that it found, for good. threadpoolctl ignores it while the thread
    that first set the limit lives, so beside scikit-learn only the main thread holds BLAS.
    """
    may_hold = "sklearn" not in sys.modules or threading.current_thread() is threading.main_thread()
    libraries = _blas("scipy.linalg" in sys.modules) if may_hold and not _holds else ()
    ours = threading.get_ident(), {library: library.get_num_threads() for library in libraries}
    try:
        try:
            holder, allowed = hold = _holds.setdefault(None, ours)
            if hold is ours:
                for library in allowed:
                    library.set_num_threads(1)
                    if library.get_num_threads() != 1:  # another thread controls it
                        allowed[library] = 1
            yield min(allowed.values(), default=1) if holder == ours[0] else 1
        finally:
            _release(ours)
    finally:  # again, in case an interrupt came just then
        _release(ours)


def _release(hold: tuple[int, dict[Any, int]]) -> None:
    if _holds.get(None) is hold:
        for library, threads in hold[1].items():
            if threads > 1:  # a limit of 1 is someone else's, to lift when they choose
                library.set_num_threads(threads)
        if hold[1] and "sklearn" not in sys.modules:
            sys.modules["threadpoolctl"].OpenBLASController.clear_controlling_thread()
        _holds.clear()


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
    # Once the main thread has ended, no other may start.
    if n_rows < 2 * least or not threading.main_thread().is_alive():
        return [work(0, n_rows)]
    with one_blas_thread() as threads:
        parts = min(n_rows // least, threads)
        ends = [n_rows * part // parts for part in range(parts + 1)]
        try:
            answers = [_ask(i, partial(work, ends[i], ends[i + 1])) for i in range(1, parts)]
            return [work(0, ends[1]), *map(_result, answers)]
        except BaseException:  # leave no worker busy with the caller's rows
            for worker in range(1, parts):
                _ask(worker, int).get()
            raise


def _ask(worker: int, task: Callable[[], Any]) -> SimpleQueue[Any]:
    answer: SimpleQueue[Any] = SimpleQueue()
    _tasks_of(worker).put((task, answer))
    return answer


def _result(answer: SimpleQueue[Any]) -> Any:
    if isinstance(result := answer.get(), BaseException):
        raise result
    return result


@cache
def _tasks_of(worker: int) -> SimpleQueue[Any]:
    """Starts it. No executor, since Ctrl-C can leave one of its pure-Python locks held."""
    tasks: SimpleQueue[Any] = SimpleQueue()

    def run(task: Callable[[], Any], answer: SimpleQueue[Any]) -> None:
        try:
            answer.put(task())
        except BaseException as error:
            answer.put(error)

    def serve() -> None:
        while True:
            run(*tasks.get())

    _thread.start_new_thread(serve, ())
    return tasks


if hasattr(os, "register_at_fork"):  # a forked child has the queues but none of their threads
    os.register_at_fork(after_in_child=_tasks_of.cache_clear)
