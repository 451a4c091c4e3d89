"""`compare` stays quiet by chance, speaks on a change, and counts shared rows on one side only."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.signal import lfilter
from scipy.stats import binom

from stream_pca import NotFittedError, StreamingPCA, StreamPCAError, compare, load
from tests.methods.cases import power_law


def mixed(values):
    width = values.shape[1]
    return values @ (np.random.default_rng(0).normal(size=(width, width)) / np.arange(1, width + 1))


def remembering(rng, shape, memory):
    noise = rng.normal(size=(shape[0] + 500, shape[1]))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)[500:]


STREAMS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy rows": lambda rng, shape: (
        rng.normal(size=shape) / rng.chisquare(3, (shape[0], 1)) ** 0.5
    ),
    "heavy cells": lambda rng, shape: rng.standard_t(3, shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "autocorrelated": lambda rng, shape: remembering(rng, shape, 0.95),
    "one slow": lambda rng, shape: np.hstack(
        [remembering(rng, (shape[0], 1), 0.98), rng.normal(size=(shape[0], shape[1] - 1))]
    ),
}


def model(rows, **options):
    return StreamingPCA(2, **options).fit(rows)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1500, 1500), (3000, 300)])
@pytest.mark.parametrize("width", [3, 12, 50])
@pytest.mark.parametrize("kind", STREAMS)
def test_a_steady_stream_seldom_drifts(kind, width, sizes):
    rng = np.random.default_rng(0)

    def drifts():
        return compare(*(model(mixed(STREAMS[kind](rng, (n, width)))) for n in sizes)).drifted

    assert sum(drifts() for _ in range(400)) <= binom.ppf(0.99, 400, 0.05)


@pytest.mark.parametrize("kind", STREAMS)
def test_the_ratios_are_near_one_by_chance(kind):
    rng = np.random.default_rng(0)
    pairs = ([model(mixed(STREAMS[kind](rng, (2000, 10)))) for _ in "ab"] for _ in range(25))
    results = [compare(*pair) for pair in pairs]
    # A square in one dimension has a median of 0.45, and that of 25 varies by half as much.
    assert 0.1 < np.median([result.mean_shift for result in results]) < 1.5
    assert 0.4 < np.median([result.shape_change for result in results]) < 1.5
    assert sum(result.drifted for result in results) <= 4


CHANGES = {
    "shift": lambda rng, column: column + 3,
    "louder": lambda rng, column: column * 5,
    "stuck": lambda rng, column: column * 0,
    "late shift": lambda rng, column: column + 8 * (np.arange(len(column)) > 0.8 * len(column)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("width", [4, 50])
@pytest.mark.parametrize("memory", [0, 0.7])
def test_one_feature_that_changes_is_found_and_named(change, width, memory):
    rng = np.random.default_rng(0)
    old, new = (remembering(rng, (3000, width), memory) for _ in "ab")
    new[:, 3] = CHANGES[change](rng, new[:, 3])
    result = compare(model(old * 1e3), model(new * 1e3))
    assert result.drifted
    assert result.features[0].name == "x3"
    assert result.features[0].spread == pytest.approx(new[:, 3].std() / old[:, 3].std())
    shift = (new[:, 3].mean() - old[:, 3].mean()) / old[:, 3].std(ddof=1)
    assert result.features[0].shift == pytest.approx(shift)


def test_a_sensor_that_parts_from_the_others_changes_only_the_shape():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 2000, 1)) + 0.3 * rng.normal(size=(2, 2000, 6))
    rng.shuffle(new[:, 4])
    result = compare(model(old), model(new))
    assert result.drifted
    assert result.shape_change > 10 * result.shape_limit
    assert result.features[0].name == "x4"
    assert result.features[0].correlation > 0.8


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_the_variance_retained_is_that_of_the_new_rows_on_the_old_components(options):
    rng = np.random.default_rng(0)
    old, new = mixed(rng.normal(size=(500, 6))) + 2, rng.normal(size=(700, 6)) + 1
    pca = model(old, **options)
    result = compare(pca, model(new))
    standard = (new - new.mean(axis=0) * options.get("center", True)) / pca.scale_
    kept = ((standard @ pca.components_.T) ** 2).sum() / (standard**2).sum()
    assert result.variance_retained == pytest.approx(kept)
    assert result.variance_explained == pytest.approx(pca.explained_variance_ratio_.sum())


def test_the_tennessee_eastman_faults_drift_and_its_normal_runs_do_not(data):
    def run(number):
        return np.loadtxt(data / f"tennessee-eastman/d{number:02}_te.dat.gz")

    normal = model(run(0))
    assert not compare(model(np.loadtxt(data / "tennessee-eastman/d00.dat.gz").T), normal).drifted
    assert not compare(model(run(0)[:480]), model(run(0)[480:])).drifted
    missed = {n for n in range(1, 22) if not compare(normal, model(run(n)[160:])).drifted}
    assert len(missed - {3, 9, 15}) <= 1  # those three are known to leave next to no trace


HISTORIES = {
    "all": {},
    "fading": {"half_life": 3000},
    "fading in time": {"half_life": "50m"},
    "window": {"window": 3000},
    "window in time": {"window": "50m"},
    "imputing": {"missing": "impute"},
    "skipping": {"outliers": "skip"},
}
COPIES = {
    "copy": lambda pca, path: pca.copy(),
    "snapshot": lambda pca, path: pca.save(path) or load(path),
    "pickle": lambda pca, path: pickle.loads(pickle.dumps(pca)),
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("history", HISTORIES)
def test_two_moments_of_one_run_are_compared_on_the_rows_between(history, copy, tmp_path):
    rows, times = mixed(np.random.default_rng(0).normal(size=(10_300, 5))) + 1e6, np.arange(10_300)
    rows[10_000:, 1] += rows[:, 1].std()
    pca = StreamingPCA(2, **HISTORIES[history]).fit(rows[:10_000], times=times[:10_000])
    before = COPIES[copy](pca, tmp_path / "a.npz")
    pca = COPIES[copy](pca, tmp_path / "b.npz").partial_fit(rows[10_000:], times=times[10_000:])
    after = COPIES[copy](pca, tmp_path / "c.npz")
    alone = StreamingPCA(2, **HISTORIES[history]).fit(rows[10_000:], times=times[10_000:])
    result, apart = compare(before, after), compare(before, alone)
    assert (result.between, result.n_new, result.drifted, apart.between) == (True, 300, True, False)
    assert result.features[0][1:] == pytest.approx(apart.features[0][1:], 1e-4)
    assert result.mean_shift == pytest.approx(apart.mean_shift, 0.5)  # its runs end elsewhere
    assert result.variance_retained == pytest.approx(apart.variance_retained, 1e-4)
    backward = compare(after, before)
    assert (backward.n_old, backward.drifted) == (300, True)


@pytest.mark.parametrize("options", [{}, {"half_life": 2000}, {"window": 2000}])
def test_a_steady_run_seldom_drifts_from_tick_to_tick(options):
    rng = np.random.default_rng(0)
    pca, drifts = StreamingPCA(2, **options), 0
    for tick, rows in enumerate(mixed(remembering(rng, (30_000, 6), 0.8)).reshape(100, -1, 6)):
        before = pca.copy()
        for batch in rows.reshape(10, -1, 6):
            pca.partial_fit(batch).transform(batch)
        drifts += tick > 3 and compare(before, pca).drifted
    assert drifts <= 8


def test_models_that_parted_ways_are_compared_whole():
    rows = np.random.default_rng(0).normal(size=(900, 3))
    base = model(rows[:300])
    one, other = base.copy().partial_fit(rows[300:500]), base.copy().partial_fit(rows[500:])
    result = compare(one, other)
    assert (result.between, result.n_old, result.n_new) == (False, 500, 700)
    base.partial_fit(rows[500:600])
    assert not compare(base, one).between
    assert compare(model(rows[:300]), model(rows), continues=True).n_new == 600


def test_a_model_has_not_drifted_from_itself_and_is_left_alone():
    pca = model(np.random.default_rng(0).normal(size=(300, 3)))
    stamp, result = pca.stamp, compare(pca, pca)
    assert (result.drifted, result.n_new, result.mean_shift) == (False, 0, 0)
    assert pca.stamp == stamp


@pytest.mark.parametrize("size", [1, 50, 3000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 40, 130])
def test_the_runs_add_up_to_the_moments_however_the_rows_come(size, dtype, width):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(3000, width)) + np.arange(3000)[:, None] / 100).astype(dtype)
    pca, weights = StreamingPCA(1), rng.integers(1, 4, 3000)
    for start in range(0, 3000, size):
        part = slice(start, start + size)
        pca.partial_fit(np.asfortranarray(rows[part]), sample_weight=weights[part]).summary()
    runs = pca.summary().runs.about(np.zeros(width))
    assert 8 <= len(runs.weights) <= 16
    repeated = rows.astype(float).repeat(weights, axis=0)
    parts = np.split(repeated, runs.weights.cumsum().round().astype(int))[:-1]
    np.testing.assert_allclose(runs.means, [part.mean(axis=0) for part in parts], atol=1e-3)
    np.testing.assert_allclose(runs.squares, [(part**2).mean(axis=0) for part in parts], 1e-3)
    corner = [
        part[:, 0] @ part[:, (width - 1) if width < 32 else 31 * width // 32] for part in parts
    ]
    np.testing.assert_allclose(runs.products[:, 0, -1] * runs.weights, corner, 1e-3)


def test_named_features_are_matched_and_those_of_one_side_left_out():
    rng = np.random.default_rng(0)
    old, new = (pd.DataFrame(mixed(rng.normal(size=(900, 4))), columns=[*"abcd"]) for _ in "ab")
    plain = compare(model(old[[*"abc"]]), model(new[[*"abc"]]))
    result = compare(model(old), model(new[[*"cab"]].assign(e=1.0)))
    assert result.mean_shift == pytest.approx(plain.mean_shift)
    assert result.shape_change == pytest.approx(plain.shape_change)
    assert sorted(moved.name for moved in result.features) == [*"abc"]


def test_constant_and_dependent_features_add_nothing_until_they_move():
    rows = np.random.default_rng(0).normal(size=(2, 900, 3))
    more = np.concatenate([rows, rows.sum(axis=2, keepdims=True), rows[..., :1] * 0 + 518.67], 2)
    plain, result = compare(*map(model, rows)), compare(*map(model, more))
    assert result.mean_shift == pytest.approx(plain.mean_shift)
    assert result.features[-1] == ("x4", 0, 1, 0)
    more[1, :, 4] += 0.01
    result = compare(*map(model, more))
    assert (result.drifted, result.features[0].name) == (True, "x4")
    assert not compare(model(np.ones((50, 2))), model(np.ones((70, 2)))).drifted


@pytest.mark.parametrize("method", ["svd", "oja"])
def test_wide_rows_are_compared_by_their_leading_components(method):
    def sketch(rows):
        return StreamingPCA(12, method=method, random_state=0).fit(rows)

    old, same, new = power_law(0, 3000, 500, 1.5, turned=False).reshape(3, 1000, -1)
    result = compare(sketch(old), sketch(same))
    assert result.assumes_independence
    assert result.mean_shift < 2 * result.mean_limit
    assert result.shape_change < 2 * result.shape_limit
    assert compare(sketch(old), sketch(new + new.std(axis=0))).mean_shift > 30
    turned = compare(sketch(old), sketch(new[:, ::-1] - new.mean(0)[::-1] + old.mean(0)))
    assert turned.shape_change > 5 * turned.shape_limit
    assert turned.variance_retained < 0.1


def test_what_cannot_be_compared_is_refused():
    rows = np.random.default_rng(0).normal(size=(50, 4))
    pca = StreamingPCA(2).fit(rows, columns=[*"abcd"])
    with pytest.raises(StreamPCAError, match="two fitted models, not ndarray"):
        compare(pca, rows)
    with pytest.raises(StreamPCAError, match="have 4 and 3 features"):
        compare(pca, model(rows[:, :3]))
    with pytest.raises(StreamPCAError, match="no feature in common"):
        compare(pca, StreamingPCA(2).fit(rows, columns=[*"wxyz"]))
    for few in (StreamingPCA(), model(rows[:1]), pca.copy().partial_fit(rows[:1])):
        with pytest.raises(NotFittedError):
            compare(pca, few)


@pytest.mark.parametrize("share", [0.15, 0.5, 0.75])
def test_a_change_of_shape_that_begins_among_the_new_rows_is_found(share):
    old, new = np.random.default_rng(0).normal(size=(2, 2000, 10))
    new[-int(2000 * share) :] *= 5
    result = compare(model(old), model(new))
    assert result.shape_change > 2 * result.shape_limit


@pytest.mark.parametrize("side", [0, 1])
def test_one_wild_row_is_no_drift_and_hides_none(side):
    rows = np.random.default_rng(0).normal(size=(2, 2000, 10))
    rows[side, 5] = 1e4
    result = compare(*map(model, rows))
    assert result.shape_change < result.shape_limit
    assert compare(model(rows[0]), model(10 * rows[1])).drifted


def holed(rows, rng):
    return np.where(rng.random(rows.shape) < 0.2, np.nan, rows)


def joined_by_a_feature(rows):
    pca = StreamingPCA(2, missing="zero").fit(rows, columns=[*"abcdef"])
    return pca.partial_fit(np.c_[rows[-1:], 0], columns=[*"abcdefg"])


STEADY = {
    "sparse": lambda rng, n: model(sparse.random_array((n, 100), density=0.01, rng=rng).tocsr()),
    "rare values": lambda rng, n: model((rng.random((n, 10)) < 0.005) * 1.0),
    "a short half-life": lambda rng, n: model(remembering(rng, (4 * n, 6), 0.8), half_life=300),
    "a new feature": lambda rng, n: joined_by_a_feature(remembering(rng, (n, 6), 0.8)),
    "imputed": lambda rng, n: model(holed(mixed(rng.normal(size=(n, 8))), rng), missing="impute"),
    "sketched": lambda rng, n: model(rng.normal(size=(n // 4, 100)), method="svd"),
}


@pytest.mark.parametrize("kind", STEADY)
def test_other_kinds_of_steady_model_seldom_drift(kind):
    rng = np.random.default_rng(0)
    results = [compare(STEADY[kind](rng, 4000), STEADY[kind](rng, 400)) for _ in range(10)]
    assert sum(result.drifted for result in results) <= 2
    assert results[0].assumes_independence == (kind == "sketched")


def test_the_runs_of_sparse_rows_are_those_of_dense_ones():
    rows = sparse.random_array((1600, 300), density=0.005, rng=np.random.default_rng(0)).tocsr()
    runs = model(rows).summary().runs.about(np.zeros(300))
    parts = np.split(rows.toarray(), runs.weights.cumsum().round().astype(int))[:-1]
    np.testing.assert_allclose(runs.squares, [(part**2).mean(axis=0) for part in parts], atol=1e-12)
    corners = [part[:, np.arange(32) * 300 // 32] for part in parts]
    np.testing.assert_allclose(runs.products, [c.T @ c / len(c) for c in corners], atol=1e-12)


def test_the_rows_between_are_counted_after_a_pause_and_refused_if_they_weigh_nothing():
    rows, times = np.random.default_rng(0).normal(size=(3300, 3)), 1.8e9 + np.arange(3300.0)
    pca = StreamingPCA(half_life="100s").fit(rows[:3000], times=times[:3000])
    assert compare(pca, pca.copy().partial_fit(rows[3000:], times=times[3000:] + 1e6)).n_new == 300
    with pytest.raises(NotFittedError, match="too few or too faded"):
        compare(pca, pca.copy().partial_fit(rows[3000:], times=times[3000:] - 1e4))
    with pytest.raises(StreamPCAError, match="neither model continues"):
        compare(model(rows[:100]), model(rows[100:200]), continues=True)


def test_a_constant_is_the_same_in_float32():
    rows = np.c_[np.random.default_rng(0).normal(size=(500, 2)), np.full(500, 0.1)]
    assert not compare(model(rows), model(rows.astype(np.float32))).drifted
