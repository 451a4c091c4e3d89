"""Times far ahead of the stream leave no trace, and real leaps are followed."""

import pickle
from itertools import permutations

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import stream_pca.dask
from stream_pca import StreamingPCA, load
from tests.engine.test_memory import EPOCH, assert_follows, feed_reading
from tests.methods.cases import traced_peak
from tests.reference import cuts, feed, in_batches, make_rows, seeds

pytestmark = pytest.mark.parametrize("memory", ["window", "half_life"])
FAR = 1e8


def model(memory):
    return StreamingPCA(**{memory: "100s"})


def merged(memory, rows, times, parts):
    pca = model(memory)
    for part in parts:
        pca.merge(model(memory).fit(rows[part], times=times[part]))
    return pca


@pytest.mark.parametrize("size", [1, 64, 1000])
@pytest.mark.parametrize("place", [0, 20, 500])
@pytest.mark.parametrize(("burst", "after"), [(2, 2), (2, 300), (3, 8), (100, 8), (100, 300)])
def test_a_burst_leaves_no_trace(memory, size, place, burst, after):
    n_rows = place + burst + after
    rows, times = make_rows(0, n_rows, 3), EPOCH + np.arange(n_rows)
    times[place : place + burst] += FAR
    pca = feed_reading(model(memory), rows, in_batches(n_rows, size), times=times)
    assert_follows(pca, memory, rows[times < EPOCH + FAR], times[times < EPOCH + FAR])


def test_a_burst_is_revoked_by_one_row_after_a_snapshot(memory, tmp_path):
    rows, times = make_rows(1, 303, 3), EPOCH + np.arange(303)
    times[300:302] += FAR
    model(memory).fit(rows[:302], times=times[:302]).save(tmp_path / "model.npz")
    pca = load(tmp_path).partial_fit(rows[302:], times=times[302:])
    assert_follows(pca, memory, np.delete(rows, [300, 301], 0), np.delete(times, [300, 301]))


def test_a_real_leap_counts_from_its_second_row_and_outlasts_stragglers(memory):
    rows, times = make_rows(2, 600, 3), EPOCH + np.arange(600)
    times[300:] += FAR
    times[310::10] -= FAR
    pca = model(memory).fit(rows[:301], times=times[:301])
    for stop in range(302, 600):
        pca.partial_fit(rows[stop - 1], times=times[stop - 1])
        assert_follows(pca, memory, rows[:stop], times[:stop])


@pytest.mark.parametrize("turn", [1, 50, 500])
def test_two_sources_an_hour_apart_take_turns(memory, turn):
    rows, times = (
        make_rows(3, 2000, 3),
        EPOCH + np.arange(2000) - np.arange(2000) // turn % 2 * 3600,
    )
    assert_follows(model(memory).fit(rows, times=times), memory, rows, times)


@given(seed=seeds)
def test_batches_do_not_matter(memory, seed):
    rng = np.random.default_rng(seed)
    spells = rng.choice([1, 2, 7, 60, 124, 125, 400], 12)
    times = EPOCH + np.arange(spells.sum()) // rng.choice([1, 3, 70])
    times += np.repeat(rng.choice([0, 0, 0, -FAR, 500, FAR, 2 * FAR], 12), spells)
    times = np.append(times, [times[-1]] * 2)
    rows = make_rows(seed, len(times), 3)
    whole = model(memory).fit(rows, times=times).summary().moments
    pca = feed_reading(model(memory), rows, cuts(seed, len(rows), 30), times=times)
    assert pca.summary().moments.tally == pytest.approx(whole.tally)
    np.testing.assert_allclose(pca.summary().moments.mean, whole.mean)


@pytest.mark.parametrize("size", [30, 300])
@pytest.mark.parametrize("wild_parts", [[0], [1], [0, 1]])
def test_a_burst_at_the_end_of_a_part(memory, size, wild_parts):
    rows, times = make_rows(4, 3 * size, 3), EPOCH + np.arange(3 * size)
    for part in wild_parts:
        times[(part + 1) * size - 2 : (part + 1) * size] += FAR
    sound = times < EPOCH + FAR
    for parts in permutations(in_batches(3 * size, size)):
        assert_follows(merged(memory, rows, times, parts), memory, rows[sound], times[sound])


@given(seed=seeds, sizes=st.lists(st.sampled_from([2, 3, 50, 400]), min_size=3, max_size=3))
def test_parts_of_periods_far_apart_merge_in_any_order(memory, seed, sizes):
    period = np.repeat([0, 1, 2], sizes)
    rows, times = make_rows(seed, sum(sizes), 3), EPOCH + np.arange(sum(sizes)) + FAR * period
    for parts in permutations(period == index for index in range(3)):
        assert_follows(merged(memory, rows, times, parts), memory, rows, times)


@pytest.mark.parametrize("after", [9, 50, 500])
def test_parts_that_share_a_leap_merge_in_any_order(memory, after):
    rows, times = make_rows(5, 600 + after, 3), EPOCH + np.arange(600 + after)
    times[600:] += FAR
    for parts in permutations(slice(start, None, 3) for start in range(3)):
        assert_follows(merged(memory, rows, times, parts), memory, rows, times)


def test_dask_gives_what_one_machine_does(memory):
    rows, times = make_rows(6, 40_000, 60), EPOCH + np.arange(40_000)
    times[19_998:20_000] += FAR
    pca = stream_pca.dask.fit(
        da.from_array(rows, (10_000, 60)), StreamingPCA(**{memory: "1h"}), times=times
    )
    sound = times < EPOCH + FAR
    assert_follows(pca, memory, rows[sound], times[sound], 3600)
    assert memory != "window" or pca.basis.n_samples == 3600


def test_waiting_rows_are_bounded(memory, caplog):
    rows, times = make_rows(7, 250_000, 2), EPOCH + np.arange(250_000) / 1000
    times[5::10] += FAR
    pca = feed(model(memory), rows, in_batches(250_000, 40_000), times=times)
    assert_follows(pca, memory, rows[times < EPOCH + FAR], times[times < EPOCH + FAR])
    assert "dated far ahead" in caplog.text


def test_sparse_rows_wait_as_they_are(memory):
    rows, times = csr_array(np.eye(100, 20_000)), EPOCH + FAR * np.arange(100)
    pca = StreamingPCA(2, **{memory: "100s"})
    assert traced_peak(lambda: pickle.dumps(pca.fit(rows, times=times))) < 100 * 20_000 * 8 / 2
    pca = pickle.loads(pickle.dumps(pca)).partial_fit(rows[:2], times=times[-1])
    assert pca.mean_[[0, 1, 99]] == pytest.approx(1 / 3)
