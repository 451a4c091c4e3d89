"""Weights, half-lives and windows against their batch definitions."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_pca import NotFittedError, RowError, StreamingPCA, StreamPCAError
from stream_pca.summaries.covariance import Covariance
from tests.reference import (
    assert_decomposes,
    batch_covariance,
    cuts,
    feed,
    in_batches,
    make_rows,
    seeds,
)

EPOCH = 1.8e9
modes = st.fixed_dictionaries({"center": st.booleans(), "standardize": st.booleans()})


def feed_reading(pca, rows, parts, **per_row):
    for part in parts:
        hasattr(feed(pca, rows, [part], **per_row), "basis")
    return pca


def jittered_times(seed, n_rows, jitter):
    return EPOCH + np.arange(n_rows) + jitter * np.random.default_rng(seed).random(n_rows)


@given(seed=seeds, mode=modes)
def test_whole_weights_are_repeated_rows(seed, mode):
    rows, counts = make_rows(seed, 60, 4), np.random.default_rng(seed).integers(0, 4, 60)
    pca = feed(StreamingPCA(**mode), rows, cuts(seed, 60), sample_weight=counts)
    assert_decomposes(pca.basis, batch_covariance(np.repeat(rows, counts, axis=0), **mode))
    assert pca.n_samples_seen_ == counts.sum()
    assert pca.n_rows_seen_ == np.count_nonzero(counts)


@given(seed=seeds, half_life=st.sampled_from([2, 7.5, 100, 1e9]))
def test_half_life_with_counts_is_numpy_cov(seed, half_life):
    rows, counts = make_rows(seed, 300, 4), np.random.default_rng(seed).integers(1, 4, 300)
    pca = StreamingPCA(half_life=half_life)
    feed_reading(pca, rows, cuts(seed, 300), sample_weight=counts)
    fade = 0.5 ** (np.arange(300)[::-1] / half_life)
    assert_decomposes(pca.basis, np.cov(rows.T, fweights=counts, aweights=fade))
    np.testing.assert_allclose(pca.mean_, np.average(rows, 0, counts * fade))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-5)])
@pytest.mark.parametrize("size", [300, 30_000])
@pytest.mark.parametrize("half_life", [20, 30_000])
def test_half_life_on_a_long_drifting_stream(dtype, tolerance, size, half_life):
    rows = (make_rows(0, 90_000, 30) + np.linspace(0, 50, 90_000)[:, None]).astype(dtype)
    pca = feed(StreamingPCA(4, half_life=half_life), rows, in_batches(90_000, size))
    fade = 0.5 ** (np.arange(90_000)[::-1] / half_life)
    assert_decomposes(pca.basis, batch_covariance(rows, fade=fade), tolerance)


@given(seed=seeds, mode=modes, jitter=st.sampled_from([0, 30, 1000]))
def test_half_life_in_time_gives_late_rows_their_own_weight(seed, mode, jitter):
    rows, times = make_rows(seed, 400, 4), jittered_times(seed, 400, jitter)
    counts = np.random.default_rng(seed + 1).uniform(0.1, 3, 400)
    pca = StreamingPCA(half_life="1m", **mode)
    feed_reading(pca, rows, cuts(seed, 400), times=times, sample_weight=counts)
    fade = 0.5 ** ((times.max() - times) / 60)
    assert_decomposes(pca.basis, batch_covariance(rows, counts=counts, fade=fade, **mode))


@given(seed=seeds, mode=modes, window=st.sampled_from([2, 17, 250, 1000]))
def test_window_is_exactly_the_last_rows(seed, mode, window):
    rows, counts = make_rows(seed, 400, 4), np.random.default_rng(seed).integers(0, 3, 400)
    pca = StreamingPCA(window=window, **mode)
    feed_reading(pca, rows, cuts(seed, 400), sample_weight=counts)
    last = np.flatnonzero(counts)[-window:]
    assert_decomposes(pca.basis, batch_covariance(rows[last], counts=counts[last], **mode))
    assert pca.basis.n_samples == counts[last].sum()
    assert pca.n_samples_seen_ == counts.sum()


@pytest.mark.parametrize("size", [700, 9000])
@pytest.mark.parametrize("timed", [False, True])
def test_a_window_of_many_panes_is_right_at_every_read(size, timed):
    rows, times = make_rows(1, 60_000, 100, decay=0.9), jittered_times(1, 60_000, 500 * timed)
    pca = StreamingPCA(3, window="20000s" if timed else 20_000)
    for turn, part in enumerate(in_batches(60_000, size)):
        basis = pca.partial_fit(rows[part], times=times[part]).basis
        if turn % (9000 // size) == 0:
            seen = times[: part.stop]
            inside = rows[: part.stop][seen > seen.max() - 20_000]
            assert basis.n_samples == len(inside)
            assert_decomposes(basis, batch_covariance(inside))


def test_reading_a_window_does_not_pass_over_it(monkeypatch):
    rows = make_rows(2, 10_000, 64)
    pca = StreamingPCA(3, window=300_000)
    for _ in range(35):
        pca.partial_fit(rows)
    assert pca.basis.n_samples == 300_000
    summarized, merges, update, merge = [], [], Covariance.update, Covariance.merge
    monkeypatch.setattr(Covariance, "update", lambda *a: (summarized.append(len(a[1])), update(*a)))
    monkeypatch.setattr(Covariance, "merge", lambda *a: (merges.append(1), merge(*a)))
    assert pca.partial_fit(rows[:10]).basis.n_samples == 300_000
    assert sum(summarized) < 20_000
    assert len(merges) < 6


@pytest.mark.parametrize("memory", [{"window": 500}, {"window": "500s"}, {"half_life": 10}])
@pytest.mark.parametrize("size", [1, 64, 3000])
def test_a_spike_leaves_no_trace(memory, size):
    rows, times = make_rows(3, 3000, 3), EPOCH + np.arange(3000)
    rows[200] = 1e12
    pca = feed_reading(StreamingPCA(**memory), rows, in_batches(3000, size), times=times)
    fade = 0.5 ** (np.arange(500)[::-1] / 10) if "half_life" in memory else None
    assert_decomposes(pca.basis, batch_covariance(rows[-500:], fade=fade))


@pytest.mark.parametrize("memory", ["window", "half_life"])
@pytest.mark.parametrize("size", [1, 50, 200])
def test_a_long_silence(memory, size):
    rows, times = make_rows(4, 200, 3), EPOCH + np.arange(200) + 1e9 * (np.arange(200) >= 150)
    pca = StreamingPCA(**{memory: "100s"})
    with np.errstate(all="raise"):
        feed_reading(pca, rows, in_batches(200, size), times=times)
    fade = 0.5 ** (np.arange(50)[::-1] / 100) if memory == "half_life" else None
    assert_decomposes(pca.basis, batch_covariance(rows[150:], fade=fade))


@pytest.mark.parametrize("memory", ["window", "half_life"])
@pytest.mark.parametrize("size", [1, 64, 300])
@pytest.mark.parametrize("place", [0, 63, 299])
@pytest.mark.parametrize("absurd", [0, EPOCH + 3600, EPOCH * 10, 1e300])
def test_one_absurd_timestamp_changes_nothing_else(memory, size, place, absurd):
    rows, times = make_rows(5, 300, 3), EPOCH + np.arange(300)
    times[place] = absurd
    pca = feed_reading(StreamingPCA(**{memory: "100s"}), rows, in_batches(300, size), times=times)
    rows, times = np.delete(rows, place, 0), np.delete(times, place)
    ages = times.max() - times
    fade = 0.5 ** (ages / 100) if memory == "half_life" else 1.0 * (ages < 100)
    assert_decomposes(pca.basis, batch_covariance(rows, fade=fade))


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: t,
        lambda t: t.to_series(),
        lambda t: t.as_unit("ms").asi8,
        lambda t: t.as_unit("ns").asi8,
        lambda t: t.tz_convert("Asia/Kolkata"),
        lambda t: t.tz_localize(None).to_numpy("datetime64[ms]"),
        lambda t: list(t.tz_convert("America/Lima").to_pydatetime()),
        lambda t: [moment.isoformat() for moment in t.tz_convert("Europe/Oslo")],
        lambda t: pl.from_pandas(t.tz_convert("Asia/Tokyo").to_series()),
    ],
)
def test_times_in_any_spelling(spell):
    start = datetime(2027, 3, 1, tzinfo=UTC)
    rows, moments = make_rows(6, 90, 3), pd.date_range(start, periods=90, freq="100ms")
    pca = StreamingPCA(window=timedelta(seconds=3))
    pca.partial_fit(rows[:80], times=spell(moments[:80]))
    pca.partial_fit(rows[80:], times=start.timestamp() + np.arange(80, 90) / 10)
    assert_decomposes(pca.basis, batch_covariance(rows[-30:]))


@pytest.mark.parametrize("memory", ["window", "half_life"])
@given(seed=seeds)
def test_streams_in_time_merge(memory, seed):
    rows, times = make_rows(seed, 300, 4), jittered_times(seed, 300, 5)
    owner = np.random.default_rng(seed).integers(0, 3, 300) * (times < EPOCH + 280)
    pca = StreamingPCA(**{memory: "100s"})
    for index in (2, 0, 1):
        pca.merge(pca.fresh().fit(rows[owner == index], times=times[owner == index]))
    ages = times.max() - times
    fade = 0.5 ** (ages / 100) if memory == "half_life" else 1.0 * (ages < 100)
    assert_decomposes(pca.basis, batch_covariance(rows, fade=fade))


@pytest.mark.parametrize("memory", ["window", "half_life"])
def test_streams_in_rows_say_why_they_cannot_merge(memory):
    pca = StreamingPCA(**{memory: 100}).fit(make_rows(7, 10, 3))
    with pytest.raises(StreamPCAError, match="no common order"):
        pca.merge(pca)


def test_a_weight_of_zero_is_no_row_whatever_it_holds():
    rows = make_rows(8, 20, 3)
    padded = np.insert(rows, 10, [[np.nan, np.inf, 0]] * 5, axis=0)
    pca = StreamingPCA(half_life=5).fit(padded, sample_weight=np.isfinite(padded[:, 0]))
    assert_decomposes(pca.basis, batch_covariance(rows, fade=0.5 ** (np.arange(20)[::-1] / 5)))


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(RowError, match="row 1, weight"):
        StreamingPCA().fit(np.eye(3), sample_weight=[1, weight, 1])


def test_counts_that_sum_to_one_leave_no_variance():
    pca = StreamingPCA().fit(make_rows(9, 4, 2), sample_weight=0.25)
    with pytest.raises(NotFittedError, match="add up to 1"):
        _ = pca.basis


def test_a_memory_in_time_needs_times():
    pca = StreamingPCA(half_life="10m").fit(np.eye(3), times=EPOCH)
    with pytest.raises(StreamPCAError, match="times="):
        pca.partial_fit(np.eye(3))
    with pytest.raises(RowError, match='row 2, time "soon"'):
        pca.partial_fit(np.eye(3), times=["2027-01-01", "2027-01-02", "soon"])
    assert pca.n_samples_seen_ == 3


def assert_follows(pca, memory, rows, times, span=100):
    ages = times.max() - times
    fade = 0.5 ** (ages / span) if memory == "half_life" else 1.0 * (ages < span)
    assert_decomposes(pca.basis, batch_covariance(rows[fade > 0], fade=fade[fade > 0]))


@pytest.mark.parametrize("memory", ["window", "half_life"])
@pytest.mark.parametrize("size", [1, 10, 7000])
def test_a_batch_with_one_absurd_time_counts_only_until_the_stream_goes_on(memory, size):
    rows, times = make_rows(10, 700, 3), EPOCH + np.arange(700) // 10
    times[50:60] = times[200:210] = 9e10
    times[400:410] = 8e10
    pca = feed_reading(StreamingPCA(**{memory: "100s"}), rows, in_batches(700, size), times=times)
    assert_follows(pca, memory, rows[times < 2e9], times[times < 2e9])


@pytest.mark.parametrize("memory", ["window", "half_life"])
@pytest.mark.parametrize("n_rows", [5, 25_000])
def test_batches_far_apart_with_one_time_each(memory, n_rows):
    pca = StreamingPCA(**{memory: "100s"})
    for day in range(3):
        rows = make_rows(day, n_rows, 3)
        feed(pca, rows, in_batches(n_rows, 3000), times=np.full(n_rows, EPOCH + 86400 * day))
        assert_decomposes(pca.basis, batch_covariance(rows))


@pytest.mark.parametrize("memory", ["window", "half_life"])
@pytest.mark.parametrize("disorder", ["1970", "an hour behind", "shuffled"])
@given(seed=seeds)
def test_disorder_does_not_stall_the_clock(memory, disorder, seed):
    rows, times = make_rows(seed, 3000, 3), EPOCH + np.arange(3000.0)
    if disorder == "shuffled":
        np.random.default_rng(seed).shuffle(times)
    else:
        times[1::2] = 0 if disorder == "1970" else times[1::2] - 3600
    pca = feed_reading(StreamingPCA(**{memory: "30s"}), rows, cuts(seed, 3000), times=times)
    assert_follows(pca, memory, rows, times, 30)
