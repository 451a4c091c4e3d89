"""A twin with other options equals a fresh fit with those, or is refused."""

import numpy as np
import pytest
import scipy.sparse

from stream_pca import Keyed, Monitor, StreamingPCA, load
from stream_pca.errors import OptionError, StreamPCAError
from tests.reference import assert_same_state, feed, in_batches, make_rows

ROWS = make_rows(0, 900, 8)
HOLED = np.where(np.random.default_rng(1).random(ROWS.shape) < 0.05, np.nan, ROWS)
CHANGES = [
    {"n_components": 2},
    {"n_components": 6, "whiten": True},
    {"n_components": None, "standardize": True},
    {"n_components": 0.9, "center": False},
    {"n_components": "mle"},
]
changes = pytest.mark.parametrize("changes", CHANGES, ids=str)


def assert_alike(one, other, probe, tolerance=1e-8):
    assert one.options == other.options
    assert one.n_samples_seen_ == other.n_samples_seen_
    np.testing.assert_allclose(one.explained_variance_, other.explained_variance_, rtol=tolerance)
    ours, theirs = one.transform(probe), other.transform(probe)
    signs = np.sign((ours * theirs).sum(axis=0))
    np.testing.assert_allclose(ours * signs, theirs, atol=100 * tolerance * abs(theirs).max())


def wide_rows(n_rows, width=4200, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n_rows, 8)) * 0.7 ** np.arange(8)
    return 1 + signal @ rng.standard_normal((8, width)) + 0.1 * rng.standard_normal((n_rows, width))


@changes
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window": 300},
        {"half_life": 200},
        {"half_life": "200s"},
        {"window": "300s"},
        {"missing": "impute"},
        {"missing": "skip", "refresh": 0.5},
    ],
    ids=str,
)
def test_a_twin_equals_a_fresh_fit_and_goes_on_learning(options, changes, tmp_path):
    rows = HOLED if "missing" in options else ROWS
    per_row = {"sample_weight": 1 + np.arange(900) % 3, "times": np.arange(900.0)}
    pca, fresh = StreamingPCA(3, **options), StreamingPCA(**options, **changes)
    for model in (pca, fresh):
        feed(model, rows, in_batches(600, 200), **per_row).transform(ROWS[:5])
    before = pca.copy()
    twin = pca.with_options(**changes)
    assert_alike(twin, fresh, ROWS[:20])
    twin.save(tmp_path / "twin.npz")
    feed(fresh, rows, [slice(600, 900)], **per_row)
    for model in (twin, load(tmp_path / "twin.npz")):
        assert_alike(feed(model, rows, [slice(600, 900)], **per_row), fresh, ROWS[:20])
    assert_same_state(pca, before)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("changes", CHANGES[:4], ids=str)
def test_wide_rows_that_are_held_whole_allow_every_change(changes, sparse):
    rows, weights = wide_rows(40), 1.0 + np.arange(40) % 2
    rows = scipy.sparse.csr_array(rows * (rows > 2)) if sparse else rows
    pca, fresh = StreamingPCA(3, half_life=50), StreamingPCA(half_life=50, **changes)
    parts = in_batches(30, 10)
    twin = feed(pca, rows, parts, sample_weight=weights).with_options(**changes)
    assert_alike(twin, feed(fresh, rows, parts, sample_weight=weights), rows[:5])
    assert_alike(twin.partial_fit(rows[30:]), fresh.partial_fit(rows[30:]), rows[:5])
    # What is left once they are let go is the sketch that the new options call for.
    assert_alike(twin.sketched(), fresh.sketched(), rows[:5], 1e-5)


@pytest.mark.parametrize("missing", ["raise", "impute"])
@pytest.mark.parametrize("method", ["svd", "oja"])
def test_a_sketch_keeps_fewer_components_and_refuses_the_rest(method, missing):
    rows = wide_rows(1500, 300)
    pca = StreamingPCA(60, method, missing=missing).partial_fit(rows[:900])
    components = pca.components_
    twin = pca.with_options(n_components=4, whiten=True)
    np.testing.assert_allclose(twin.components_, components[:4], atol=1e-6)
    exact = StreamingPCA(4).fit(rows).basis
    assert twin.partial_fit(rows[900:]).basis.angle_to(exact) < 0.01
    np.testing.assert_allclose(twin.explained_variance_, exact.explained_variance, rtol=0.01)
    for change, words in [
        ({"n_components": 61}, "give a count up to 60"),
        ({"standardize": True}, "made for standardize=False"),
        ({"center": False}, "made for center=True"),
    ]:
        with pytest.raises(OptionError, match=f"{words}.*fit the rows again"):
            pca.with_options(**change)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_a_smaller_sketch_learns_and_merges_within_its_bound(kind, standardize):
    rows = wide_rows(1500, 300)
    rows = kind(rows * (rows > 2) * np.geomspace(1, 30, 300))
    blank = StreamingPCA(3, "svd", standardize=standardize)
    twin = blank.with_options(n_components=60).partial_fit(rows[:900]).with_options(n_components=3)
    exact = StreamingPCA(3, standardize=standardize).fit(rows).explained_variance_
    for pca in (twin.copy().partial_fit(rows[900:]), twin.merge(blank.partial_fit(rows[900:]))):
        assert abs(exact - pca.explained_variance_).max() <= pca.basis.error_bound < exact[2] / 2


def test_a_converged_sketch_stays_vouched_for():
    pca = StreamingPCA(6, "svd").fit(wide_rows(600, 300))
    assert pca.with_options(n_components=3).basis.vouched.all()


@pytest.mark.parametrize(("rows", "window"), [(ROWS, None), (wide_rows(500, 200), 300)])
def test_a_sketch_that_has_lost_nothing_or_has_a_window_allows_every_change(rows, window):
    changes = {"n_components": 5, "standardize": True, "center": False}
    twin = StreamingPCA(2, "svd", window=window).partial_fit(rows).with_options(**changes)
    fresh = StreamingPCA(method="svd", window=window, **changes).partial_fit(rows)
    assert_alike(twin, fresh, rows[:5])


@pytest.mark.parametrize("align", ["sign", "rotate"])
def test_signs_follow_those_of_the_original(align):
    pca, fresh = StreamingPCA(4, align=align), StreamingPCA(4).fit(ROWS).components_
    for part in in_batches(900, 5):
        pca.partial_fit(ROWS[part]).transform(ROWS[:1])
    assert not np.allclose(pca.components_, fresh)
    for k in (2, 6):
        twin = pca.with_options(n_components=k)
        np.testing.assert_allclose(twin.basis.axes[:4], pca.components_[:k], atol=1e-9)
    np.testing.assert_allclose(pca.with_options(whiten=True).basis.axes, pca.basis.axes, atol=1e-9)
    standard = StreamingPCA(4, standardize=True).fit(ROWS).components_
    np.testing.assert_allclose(pca.with_options(standardize=True).components_, standard, atol=1e-9)


def test_what_cannot_change_is_refused():
    pca = StreamingPCA(2, window="1m").fit(ROWS, times=np.arange(900))
    assert pca.with_options(window="60s").options == pca.options
    for change, words in [
        ({"window": 50}, "window is fixed.*fit them again"),
        ({"k": 3}, "k is no option; there are n_components"),
        ({"n_components": 9}, "there are 8 features"),
        ({"n_components": "elbow"}, "n_components must be"),
    ]:
        with pytest.raises(StreamPCAError, match=words):
            pca.with_options(**change)
    with pytest.raises(AttributeError, match=r"with_options\(n_components=\.\.\.\)"):
        pca.n_components = 4


def test_a_model_with_too_few_rows_has_a_twin():
    for pca in (StreamingPCA(1), StreamingPCA(1).partial_fit(ROWS[0])):
        twin = pca.with_options(n_components=3).partial_fit(ROWS[pca.n_rows_seen_ :])
        assert_alike(twin, StreamingPCA(3).fit(ROWS), ROWS[:5])


def test_passes_can_be_allowed_afterwards():
    pca = StreamingPCA(20, "svd", passes=1).fit(wide_rows(600, 300))
    assert not pca.may_converge
    assert pca.with_options(passes=None).may_converge


@changes
@pytest.mark.parametrize("options", [{}, {"half_life": 100}], ids=str)
def test_each_key_gets_a_twin(options, changes):
    keys = np.arange(900) % 3
    keys[0] = 7  # too few rows for a result
    fleet, fresh = Keyed(StreamingPCA(3, **options)), Keyed(StreamingPCA(**options, **changes))
    for each in (fleet, fresh):
        each.partial_fit(ROWS[:600], keys=keys[:600])
    before = fleet[1].components_
    twin = fleet.with_options(**changes)
    if not {"center", "standardize"} & changes.keys():
        np.testing.assert_allclose(twin[1].components_[:2], before[:2], atol=1e-9)
    for each in (twin, fresh):
        each.partial_fit(ROWS[600:], keys=keys[600:] + 1)
    for key in (0, 1, 2, 3):
        assert_alike(twin.copy()[key], fresh[key], ROWS[:5])
    np.testing.assert_array_equal(fleet[1].components_, before)
    with pytest.raises(StreamPCAError, match="there are 8 features"):
        fleet.with_options(n_components=9)


def test_monitors_score_as_before():
    keys, fleet = np.arange(900) % 2, Keyed(Monitor(StreamingPCA(3), warm_up=100))
    fleet.update(ROWS[:600], keys=keys[:600])
    twin = fleet.with_options(n_components=5, standardize=True)
    assert twin[0].pca.n_components_ == 5
    scores = [each.update(ROWS[600:], keys=keys[600:]).scores for each in (fleet, twin)]
    np.testing.assert_allclose(*scores)
