"""Follow a source from Python."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from dataclasses import fields
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from stream_pca.errors import OptionError
from stream_pca.estimator import StreamingPCA, origin_of
from stream_pca.history import History
from stream_pca.jobs.learning import Learning
from stream_pca.service.iterable import paths_or_batches
from stream_pca.service.options import RunOptions
from stream_pca.service.run import Run
from stream_pca.service.ticks import DEFAULT_EVERY
from stream_pca_connectors.opening import is_topic, settings

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Model


def subscribe(
    source: str | os.PathLike[str] | Iterable[Any] | AsyncIterable[Any],
    pca: Model,
    *,
    every: str | int | timedelta = DEFAULT_EVERY,
    snapshots: str | os.PathLike[str] | None = None,
    follow: bool | None = None,
    **options: Any,
) -> Subscription:
    """Feed `source` to `pca`, and yield its basis at each tick and at the end.

    `source` is a path, glob or URL, a list of them, any iterable of batches, or anything else that
    `StreamingPCA.fit` reads, such as a query or an array on disk. `every` is a time (`"10s"`) or
    a count of rows. With `snapshots`, each tick is on disk before it is yielded, and the same call
    made again resumes into `pca`. A topic is followed for ever and a file is read to its end,
    unless `follow` says otherwise. Every other flag of `stream-pca fit` about the source or the
    run is a keyword here: `keep`, `publish`, `columns`, `group`...

    With `by`, `pca` is a `Keyed`, and is itself what is yielded. Under `async for`, the work is
    done in a thread, and `source` may be an async iterable.

    >>> import numpy as np
    >>> from stream_pca import StreamingPCA
    >>> batches = np.split(np.random.default_rng(0).normal(size=(250, 3)), 10)
    >>> [int(basis.n_samples) for basis in subscribe(batches, StreamingPCA(2), every=100)]
    [100, 200, 250]
    """
    if isinstance(source, AsyncIterable):
        from stream_pca.service.asynchronous import Bridge

        source = Bridge(source)
    sources, batches = paths_or_batches(source, options)
    if options.get("by") and isinstance(pca, StreamingPCA):
        raise OptionError("by= needs a model for each key; pass Keyed(pca)")
    if follow is None:
        follow = any(map(is_topic, sources))
    plan = {
        item.name: options.pop(item.name) for item in fields(RunOptions) if item.name in options
    }
    run_options = RunOptions(follow=follow, snapshots=snapshots, every=every, **plan)
    start = History(notation=getattr(pca, "origin", {}).get("notation", {}))
    run = Run(sources, Learning(pca), run_options, options, batches=batches, start=start)
    if isinstance(pca, StreamingPCA):
        pca.origin = pca.origin | origin_of({"settings": settings(options)})
    return Subscription(run, pca, batches)


class Subscription(Generator[Any, None, None]):
    """A generator, which is an async iterator too."""

    def __init__(self, run: Run, pca: Model, source: object) -> None:
        self._bases, self._stop, self._source = _bases(run, pca), run.stop, source
        self._in_thread: AsyncGenerator[Any, None] | None = None

    def send(self, value: None) -> Any:
        return self._bases.send(value)

    def throw(self, *error: Any) -> Any:
        return self._bases.throw(*error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        from stream_pca.service.asynchronous import in_thread

        self._in_thread = self._in_thread or in_thread(self._bases, self._stop, self._source)
        return await anext(self._in_thread)

    async def aclose(self) -> None:
        if self._in_thread:
            await self._in_thread.aclose()
        self.close()


def _bases(run: Run, pca: Model) -> Generator[Any, None, None]:
    run.solves = True
    yielded = None
    with run:
        while not run.ended:
            # Signals are put off only in here: while the caller has control, all is saved.
            with run.stop.listening():
                basis: Any = run.advance()
            if isinstance(pca, StreamingPCA):
                pca.origin = pca.origin | origin_of({"notation": run.source.status().notation})
            elif len(pca):
                basis = pca
            if run.stop.signal:
                continue
            if basis is not None and not (run.ended and yielded == run.tracker.rows_read):
                yielded = run.tracker.rows_read
                yield basis
    run.stop.pass_on()
