"""`subscribe` under asyncio."""

import asyncio
import threading
from contextlib import aclosing

import numpy as np
import pytest

from stream_pca import OptionError, SourceError, StreamingPCA, load, subscribe
from tests.service.programs import variances, write_csv

ROWS = np.random.default_rng(0).normal(size=(1000, 4)) * [5, 3, 2, 1]


async def batches(rows=ROWS):
    same = np.empty((10, 4))
    for part in np.split(rows, len(rows) // 10):
        await asyncio.sleep(0)
        same[:] = part
        yield same


async def counts(bases):
    return [basis.n_samples async for basis in bases]


@pytest.mark.parametrize("kind", ["async", "list", "file"])
def test_any_source_gives_the_same_bases(tmp_path, kind):
    sources = {
        "async": batches,
        "list": lambda: [ROWS],
        "file": lambda: write_csv(tmp_path / "a", ROWS),
    }
    pca = StreamingPCA()
    assert asyncio.run(counts(subscribe(sources[kind](), pca, every=400))) == [400, 800, 1000]
    np.testing.assert_allclose(pca.explained_variance_, variances(ROWS))


def test_the_loop_runs_while_the_source_blocks():
    released = threading.Event()

    def blocking():
        assert released.wait(60)
        yield ROWS

    async def main():
        asyncio.get_running_loop().call_later(0.05, released.set)
        return await counts(subscribe(blocking(), StreamingPCA()))

    assert asyncio.run(main()) == [1000]


def test_ticks_by_time_go_on_while_an_async_source_is_silent(tmp_path):
    async def silent():
        yield ROWS
        await asyncio.Event().wait()

    async def main():
        bases = subscribe(silent(), StreamingPCA(), every="50ms", follow=True, snapshots=tmp_path)
        async with aclosing(bases):
            return [(await anext(bases)).n_samples for _ in range(3)]

    assert asyncio.run(main()) == [1000] * 3


@pytest.mark.parametrize("turns", [0, 1, 7, 30])
def test_cancelling_saves_each_row_that_a_live_source_gave(tmp_path, turns):
    async def main():
        queue, given, waiting = asyncio.Queue(), [], asyncio.Event()

        async def live():
            while True:
                waiting.set()
                given.append(await queue.get())
                yield given[-1]

        bases = subscribe(live(), StreamingPCA(), follow=True, snapshots=tmp_path)
        task = asyncio.create_task(counts(bases))
        for part in np.split(ROWS, 50)[: 2 + turns]:
            await waiting.wait()
            waiting.clear()
            queue.put_nowait(part)
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return np.vstack(given)

    given = asyncio.run(main())
    np.testing.assert_allclose(load(tmp_path).explained_variance_, variances(given))


@pytest.mark.parametrize("value", [float, np.float64])
def test_records_that_were_read_ahead_are_learned_as_they_were(tmp_path, value):
    given, same = [], {}

    async def live():
        for row in ROWS:
            given.append(row)
            same.update(zip("abcd", map(value, row), strict=True))
            yield same
        await asyncio.Event().wait()

    async def main():
        bases = subscribe(live(), StreamingPCA(), every=10, follow=True, snapshots=tmp_path)
        async with aclosing(bases):
            assert (await anext(bases)).n_samples == 10
            await asyncio.sleep(0)

    asyncio.run(main())
    assert 10 <= len(given) == load(tmp_path).n_rows_seen_ < len(ROWS)
    np.testing.assert_allclose(load(tmp_path).explained_variance_, variances(np.array(given)))


def test_leaving_the_loop_frees_the_folder_for_a_resume(tmp_path):
    async def main():
        async with aclosing(
            subscribe(batches(), StreamingPCA(), every=400, snapshots=tmp_path)
        ) as bases:
            async for _ in bases:
                break
        return await counts(subscribe(batches(), StreamingPCA(), every=400, snapshots=tmp_path))

    assert asyncio.run(main()) == [800, 1000]


def test_errors_reach_the_caller():
    async def failing():
        yield ROWS
        raise ConnectionResetError("gone")

    with pytest.raises(ConnectionResetError, match="gone"):
        asyncio.run(counts(subscribe(failing(), StreamingPCA())))
    with pytest.raises(SourceError, match="row 0"):
        asyncio.run(counts(subscribe(batches(ROWS + np.inf), StreamingPCA())))
    with pytest.raises(OptionError, match="async for"):
        next(subscribe(batches(), StreamingPCA()))


@pytest.mark.parametrize("kind", ["async", "plain", "bad row"])
@pytest.mark.parametrize("n", [5, 700])
def test_a_live_source_that_fails_loses_no_row(tmp_path, kind, n):
    def records():
        yield from ({"a": a, "b": b, "id": int(i)} for i, (a, b) in enumerate(ROWS[:n, :2]))
        if kind == "bad row":
            yield {"a": "broken", "b": 1.0, "id": n}
        raise SourceError("broken link")

    async def fetched():
        for record in records():
            yield record

    async def run():
        source = fetched() if kind == "async" else records()
        await counts(subscribe(source, StreamingPCA(1), snapshots=tmp_path, follow=True))

    with pytest.raises(SourceError, match="broken"):
        asyncio.run(run())
    assert load(tmp_path).n_rows_seen_ == n
