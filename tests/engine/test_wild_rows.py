"""The default tells of wild rows, and `outliers="skip"` leaves them out."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

from stream_pca import Keyed, OptionError, StreamingPCA, load


def clean(seed, n_rows, width):
    """(rows, their axes)"""
    axes = np.linalg.qr(np.random.default_rng(width).normal(size=(width, width)))[0]
    spread = np.r_[5, 3, np.geomspace(1.5, 0.2, width)][:width]
    return np.random.default_rng(seed).normal(size=(n_rows, width)) * spread @ axes + 10, axes


SPOILERS = {
    "another unit": lambda rng, rows, axes: rows * 10,
    "noise": lambda rng, rows, axes: rows + 40 * rng.choice([-1, 1], rows.shape),
    "a cluster": lambda rng, rows, axes: rows + 40 * axes[2],
    "a code": lambda rng, rows, axes: np.where(np.arange(rows.shape[1]) == 1, 9999, rows),
    "overflow": lambda rng, rows, axes: rows * 10.0 ** rng.integers(3, 100, (len(rows), 1)),
}


def spoiled(kind, n_rows, width, n_wild):
    """(rows of which the first and others are wild, the rest)"""
    (rows, axes), rng = clean(0, n_rows, width), np.random.default_rng(1)
    wild = np.r_[0, 1 + rng.choice(n_rows - 1, n_wild - 1, replace=False)]
    rows[wild] = SPOILERS[kind](rng, rows[wild], axes)
    return rows, np.delete(rows, wild, axis=0)


def degrees(one, other):
    return np.degrees(one.basis.angle_to(other.basis))


@pytest.mark.parametrize("kind", SPOILERS)
@pytest.mark.parametrize(("n_rows", "width"), [(200, 4), (200, 50), (5000, 13), (3000, 150)])
def test_two_rows_in_a_hundred_do_not_turn_the_top_plane(kind, n_rows, width):
    rows, rest = spoiled(kind, n_rows, width, n_rows // 50)
    pca = StreamingPCA(2, outliers="skip").fit(rows)
    assert degrees(pca, StreamingPCA(2).fit(rest)) < 3
    assert pca.n_outliers_ == n_rows // 50
    assert (pca.n_rows_seen_, pca.basis.n_samples) == (n_rows, len(rest))


@pytest.mark.parametrize("width", [1, 3, 13, 60])
def test_clean_normal_rows_are_kept(width):
    sizes = [20, 40, 178] * 30 + [25_000]
    fits = (
        StreamingPCA(1, outliers="skip").fit(clean(s, n, width)[0]) for s, n in enumerate(sizes)
    )
    assert sum(pca.n_outliers_ for pca in fits) < sum(sizes) / 10_000


@pytest.mark.parametrize("standardize", [False, True])
def test_three_bad_wines_are_told_of_and_then_left_out(standardize, data, caplog):
    wines = np.loadtxt(data / "published/wine.csv", delimiter=",", skiprows=1)[:, 1:]
    rows, bad = wines.copy(), [0, 70, 177]
    rows[bad] *= 10
    assert StreamingPCA(standardize=standardize).fit(wines).basis.wild is None
    assert StreamingPCA(outliers="skip").fit(wines).n_outliers_ == 0
    assert "wild" not in caplog.text
    assert StreamingPCA(2, standardize=standardize).fit(rows).basis.wild[:2] == (0, 3)
    assert "3 of 178 rows make up" in caplog.text
    pca = StreamingPCA(2, standardize=standardize, outliers="skip").fit(rows)
    assert (
        degrees(pca, StreamingPCA(2, standardize=standardize).fit(np.delete(wines, bad, 0))) < 1e-6
    )


@pytest.mark.parametrize("options", [{}, {"window": 5000}])
def test_a_twin_looks_for_wild_rows_in_its_own_units(options):
    rows = np.random.default_rng(0).normal(size=(2000, 4)) * [1e4, 1e4, 1, 1]
    rows[1500, 2:] = 500
    twin = StreamingPCA(**options).fit(rows[:1000]).with_options(standardize=True)
    assert twin.partial_fit(rows[1000:]).basis.wild[:2] == (0, 1)


@pytest.mark.parametrize("options", [{}, {"half_life": 50_000}, {"window": 50_000}])
@pytest.mark.parametrize(
    ("size", "reads"), [(20_000, False), (100, False), (100, True), (2000, True)]
)
@pytest.mark.parametrize("width", [5, 140])
def test_a_few_wild_rows_are_told_of_once_however_they_come(options, size, reads, width, caplog):
    rows, axes = clean(0, 20_000, width)
    rows[[3000, 9000, 19_999]] += 300 * axes[3]
    pca = StreamingPCA(3, **options)
    for start in range(0, len(rows), size):
        pca.partial_fit(rows[start : start + size])
        if reads:
            pca.summary()
    if reads and "window" in options:  # which looks only as it moves on
        pca = pca.from_state(pca.__getstate__())
    scores = pca.transform(rows)[:, 1]
    assert pca.basis.wild[:2] == (1, 3)
    share = (scores[[3000, 9000, 19_999]] ** 2).sum() / (scores**2).sum()
    assert pca.basis.wild[2] == pytest.approx(share, abs=0.03)
    pca.partial_fit(rows[:5]).transform(rows[:5])
    assert caplog.text.count("rows make up") == 1


def test_a_share_of_wild_rows_is_told_of_and_the_finding_is_saved_without_them(tmp_path):
    pca = StreamingPCA(2).fit(spoiled("noise", 2000, 8, 40)[0])
    pca.save(tmp_path / "model.npz")
    assert 10 <= pca.basis.wild[1] <= 40
    assert load(tmp_path / "model.npz").basis.wild == pca.basis.wild
    assert (tmp_path / "model.npz").stat().st_mode & 0o044


@pytest.mark.parametrize("n_rows", [20, 41, 178, 3000])
def test_ordinary_rows_draw_no_word(n_rows):
    fits = (
        StreamingPCA(standardize=seed % 2 == 0).fit(clean(seed, n_rows, 10)[0])
        for seed in range(50)
    )
    assert not any(pca.basis.wild for pca in fits)


def test_a_wild_row_that_has_faded_or_weighs_nothing_draws_no_word():
    rows = clean(0, 9000, 4)[0]
    rows[5] *= 1000
    assert StreamingPCA(half_life=200).fit(rows[:100]).basis.wild
    assert not StreamingPCA(half_life=200).fit(rows[:100]).partial_fit(rows[100:]).basis.wild
    assert (
        not StreamingPCA().fit(rows, sample_weight=np.where(rows[:, 0] > 1e3, 1e-9, 1)).basis.wild
    )


@pytest.mark.parametrize(
    "options", [{}, {"half_life": 900}, {"window": 1500}, {"window": "20m"}, {"missing": "impute"}]
)
def test_skipping_does_not_depend_on_batches_reads_or_resuming(options, tmp_path):
    rows, times = spoiled("noise", 5000, 6, 100)[0], np.arange(5000)
    if "missing" in options:
        rows[1::7, 2] = np.nan
    whole = StreamingPCA(2, outliers="skip", **options).fit(rows, times=times)
    pca = whole.fresh()
    for part in np.split(times, [1, 20, 700, 2047, 2048, 2049, 4000]):
        pca.partial_fit(csr_array(rows[part]) if len(part) == 680 else rows[part], times=part)
        pca.save(tmp_path / "model.npz")
        pca = load(tmp_path / "model.npz")
    assert pca.n_outliers_ == whole.n_outliers_ == 100
    np.testing.assert_allclose(pca.explained_variance_, whole.explained_variance_, 1e-8)
    assert not (tmp_path / "model.npz").stat().st_mode & 0o077


def test_a_stream_that_changes_for_good_is_followed_and_loses_few_rows():
    rows = clean(0, 9000, 6)[0]
    rows[4100:] += 500
    pca = StreamingPCA(2, outliers="skip").fit(rows[:4110])
    assert pca.n_outliers_ == 10
    assert pca.partial_fit(rows[4110:]).n_outliers_ <= 10


def test_counts_and_rows_survive_a_merge_a_new_feature_and_keys():
    rows, rest = spoiled("noise", 5000, 4, 100)
    parts = [StreamingPCA(2, outliers="skip").fit(part) for part in np.split(rows, [300, 3000])]
    merged = parts[0].merge(parts[1]).merge(parts[2])
    assert merged.n_outliers_ == 100
    np.testing.assert_allclose(merged.components_, StreamingPCA(2).fit(rest).components_, atol=1e-9)
    pca = StreamingPCA(2, outliers="skip", missing="zero").fit(rows[:500, :3], columns=[*"abc"])
    assert pca.partial_fit(rows[500:], columns=[*"abcd"]).n_outliers_ == 100
    fleet = Keyed(StreamingPCA(2, outliers="skip")).partial_fit(rows, keys=np.arange(5000) % 3)
    assert fleet.n_outliers_ == 100


def test_the_approximate_methods_refuse_to_skip():
    with pytest.raises(OptionError, match='does not support outliers="skip"; use method "cov'):
        StreamingPCA(2, method="svd", outliers="skip")


def test_a_code_that_is_strewn_evenly_is_told_of_also_after_a_pickle_or_another_k(tmp_path):
    rows = clean(0, 20_000, 10)[0]
    rows[::100, 3] = -9999
    pca = pickle.loads(pickle.dumps(StreamingPCA().fit(rows)))
    assert pca.basis.wild[:2] == (0, 200)
    pca.save(tmp_path / "model.npz")
    assert not any((array == -9999).any() for array in np.load(tmp_path / "model.npz").values())
    assert load(tmp_path / "model.npz").with_options(n_components=2).basis.wild[:2] == (0, 200)


def test_a_burst_that_is_too_long_to_skip_is_told_of(caplog):
    rows = clean(0, 20_000, 10)[0]
    rows[5000:5400, 3] = -9999
    assert StreamingPCA(2, outliers="skip").fit(rows).basis.wild[:2] == (0, 400)
    assert "too many together to be skipped" in caplog.text


@pytest.mark.parametrize("unit", [0.01, 100])
def test_a_flag_that_is_seldom_set_is_kept_in_any_units(unit):
    rows = np.c_[clean(0, 5000, 5)[0] * unit, np.arange(5000) % 20 == 0]
    assert StreamingPCA(outliers="skip").fit(rows).n_outliers_ == 0
