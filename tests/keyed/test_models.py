"""Each key's model equals one that was given that key's rows alone."""

import pickle
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array

from stream_pca import Keyed, Monitor, RowError, StreamingPCA, StreamPCAError, load
from stream_pca.keyed import stack
from tests.reference import cuts, in_batches, make_rows

N = 1200
KEYS = np.random.default_rng(0).choice(["a", "b", "../c", "d\n"], N, p=[0.6, 0.3, 0.07, 0.03])
ROWS = make_rows(0, N, 6) + 100 * (KEYS == "b")[:, None]
TIMES = 1.8e9 + np.arange(N)
OPTIONS = [
    {},
    {"n_components": 2, "standardize": True, "whiten": True},
    {"n_components": 3, "center": False, "align": None},
    {"n_components": 3, "center": False, "standardize": True},
    {"n_components": 0.9},
    {"n_components": 2, "align": "rotate"},
    {"n_components": 2, "method": "svd"},
    {"n_components": 2, "method": "oja"},
    {"half_life": 100},
    {"half_life": 20, "n_components": 2, "center": False, "missing": "skip"},
    {"half_life": "5m"},
    {"window": 25},
    {"window": "10m"},
    {"missing": "skip"},
    {"missing": "zero"},
    {"missing": "impute"},
]


def assert_same(pca, alone):
    for count in ("n_rows_seen_", "n_samples_seen_", "n_skipped_rows_", "gap_counts_"):
        np.testing.assert_allclose(getattr(pca, count), getattr(alone, count), err_msg=count)
    np.testing.assert_allclose(pca.explained_variance_, alone.explained_variance_, 1e-8)
    for name in ("components_", "mean_", "scale_", "noise_variance_"):
        np.testing.assert_allclose(getattr(pca, name), getattr(alone, name), 1e-8, 1e-8)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_under_every_option_and_through_restarts(options, weighted, tmp_path):
    rng, rows = np.random.default_rng(1), ROWS.copy()
    if "missing" in options:
        rows[rng.random(rows.shape) < 0.04] = np.nan
    weights = rng.choice([0, 0.5, 3], N) if weighted else np.ones(N)
    fleet = Keyed(StreamingPCA(**options))
    for part in cuts(0, N, 8):
        given = {"sample_weight": weights[part] if weighted else None, "times": TIMES[part]}
        fleet.partial_fit(rows[part], keys=KEYS[part], **given).save(tmp_path / "fleet.npz")
        fleet = pickle.loads(pickle.dumps(Keyed.load(tmp_path)))
    scores = fleet.transform(rows, keys=KEYS)
    assert list(fleet) == list(dict.fromkeys(KEYS))
    for key, pca in fleet.items():
        own = key == KEYS
        alone = StreamingPCA(**options).fit(rows[own], sample_weight=weights[own], times=TIMES[own])
        assert_same(pca, alone)
        expected = alone.transform(rows[own])
        np.testing.assert_allclose(scores[own, : alone.n_components_], expected, 1e-7, 1e-7)
    assert fleet.n_rows_seen_ == sum(pca.n_rows_seen_ for pca in fleet.values())
    np.testing.assert_array_equal(fleet.gap_counts_, sum(p.gap_counts_ for p in fleet.values()))


@pytest.mark.parametrize("options", [{}, {"missing": "zero"}], ids=str)
def test_a_read_after_every_batch_keeps_each_keys_signs(options):
    fleet, alone = Keyed(StreamingPCA(3, **options)), StreamingPCA(3, **options)
    for part in in_batches(N, 20):
        rows, own = ROWS[part], KEYS[part] == "a"
        scores = fleet.partial_fit(rows, keys=KEYS[part]).transform(rows, keys=KEYS[part])
        expected = alone.partial_fit(rows[own]).transform(rows[own])
        np.testing.assert_allclose(scores[own], expected, atol=1e-8)


@pytest.mark.parametrize(
    "rows",
    [
        1e9 + ROWS,
        1e5 + 1e-5 * ROWS,
        (1e3 + ROWS).astype(np.float32),
        ROWS * np.logspace(-6, 6, 6),
        np.where(np.arange(6) == 2, 518.67, ROWS),
        np.where(np.arange(N)[:, None] < 4, 1e7, ROWS),
        ROWS[:, :2] @ np.arange(12.0).reshape(2, 6),
        (ROWS * 10).astype(np.int16),
    ],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_hard_numbers(rows, standardize):
    fleet = Keyed(StreamingPCA(standardize=standardize))
    for part in cuts(1, N, 9):
        fleet.partial_fit(rows[part], keys=KEYS[part]).results()
    for key, pca in fleet.items():
        alone = StreamingPCA(standardize=standardize).fit(rows[key == KEYS].astype(float))
        variances = alone.explained_variance_
        floor = 1e-13 * variances[0] * (rows[0, 0] == 1e7)
        np.testing.assert_allclose(pca.explained_variance_, variances, 1e-8, floor)
        np.testing.assert_allclose(pca.mean_, alone.mean_, 1e-12, 1e-7)


@pytest.mark.parametrize("half_life", [1, 5])
@pytest.mark.parametrize("size", [7, N])
def test_a_half_life_forgets_even_a_wild_first_row(half_life, size):
    rows, fleet = ROWS.copy(), Keyed(StreamingPCA(2, half_life=half_life))
    rows[0] = 1e15
    for part in in_batches(N, size):
        fleet.partial_fit(rows[part], keys="a").state()
    alone = StreamingPCA(2, half_life=half_life).fit(ROWS)
    assert_same(fleet["a"], alone)
    assert_same(fleet["a"].partial_fit(ROWS[:9]), alone.partial_fit(ROWS[:9]))


@pytest.mark.parametrize("options", [{}, {"half_life": 20}], ids=str)
def test_each_key_has_its_own_scree(options, monkeypatch):
    monkeypatch.setattr(stack, "_SCREE_CELLS", 36)
    keys = np.where(np.arange(N) == 1, "lone", KEYS)
    results = dict(Keyed(StreamingPCA(2, **options)).partial_fit(ROWS, keys=keys).results())
    assert results.pop("lone") is None
    for key in ("a", "b", "../c"):
        result, alone = results[key], StreamingPCA(2, **options).fit(ROWS[keys == key]).scree()
        np.testing.assert_allclose(result.scree().variances, alone.variances, 1e-8)
        assert result.scree().threshold == pytest.approx(alone.threshold)


@pytest.mark.parametrize("options", [{}, {"missing": "skip"}, {"half_life": "5m"}], ids=str)
def test_merging_with_other_keys_and_another_order_of_columns(options):
    frame = pd.DataFrame(ROWS.copy(), columns=list("uvwxyz"))
    frame.iloc[::50, 1] = np.nan if "missing" in options else 0
    early = (np.arange(N) < 700) & (KEYS != "b") | (KEYS == "../c")
    one, other = (
        Keyed(StreamingPCA(3, **options)).partial_fit(part[own], keys=KEYS[own], times=TIMES[own])
        for part, own in ((frame, early), (frame.iloc[:, [2, 0, 1, 5, 3, 4]], ~early))
    )
    merged = one.fresh().merge(one).merge(other)
    assert (len(merged), len(other)) == (4, 3)
    for key, pca in merged.items():
        own = frame.loc[key == KEYS, pca.feature_names_in_]
        assert_same(pca, StreamingPCA(3, **options).fit(own, times=TIMES[key == KEYS]))
    np.testing.assert_array_equal(merged.gap_counts_, frame.isna().sum())
    with pytest.raises(StreamPCAError, match="n_components is 3 against 2"):
        one.merge(Keyed(StreamingPCA(2, **options)))


@pytest.mark.parametrize("options", [{}, {"missing": "zero"}], ids=str)
def test_a_merge_changes_only_its_target_and_a_refused_one_nothing(options):
    one, other = (
        Keyed(StreamingPCA(2, **options), max_keys=2).partial_fit(ROWS[:50], keys=key)
        for key in "ab"
    )
    before = pickle.dumps(other)
    one.merge(other).merge(one).partial_fit(ROWS[:5], keys="b")
    assert [pca.n_rows_seen_ for pca in one.values()] == [100, 105]
    assert pickle.dumps(other) == before
    before = pickle.dumps(one)
    with pytest.raises(StreamPCAError, match="more than 2 keys"):
        one.merge(other.fresh().partial_fit(ROWS[:4], keys=[*"aacc"]))
    assert pickle.dumps(one) == before


@pytest.mark.parametrize("size", [40, N])
def test_wild_rows_draw_one_warning_that_names_their_key(size, caplog):
    def learned(rows, **options):
        fleet = Keyed(StreamingPCA(2, **options))
        for part in in_batches(N, size):
            fleet.partial_fit(rows[part], keys=KEYS[part]).results()
        return fleet

    rows = ROWS.copy()
    learned(rows)
    assert not caplog.messages
    rows[np.flatnonzero(KEYS == "b")[[200, 300]], 3] = -9999
    learned(rows)
    [message] = caplog.messages
    assert re.search(r'make up (9\d|100)% of the variance of "b".*outliers="skip"', message)
    assert learned(rows, outliers="skip").n_outliers_ == 2
    assert len(caplog.messages) == 1


def test_a_keys_model_is_a_copy_that_can_go_on_learning():
    fleet = Keyed(StreamingPCA(2, align=None)).partial_fit(ROWS[:600], keys="a")
    assert_same(fleet["a"].partial_fit(ROWS[600:]), StreamingPCA(2).fit(ROWS))
    assert fleet["a"].n_rows_seen_ == 600


@pytest.mark.parametrize("library", [pd, pl])
def test_keys_in_a_frame(library):
    cells = {"site": KEYS.tolist(), "on": (np.arange(N) % 2 == 0).tolist(), "x": ROWS[:, 0]}
    frame = library.DataFrame(cells | {"y": ROWS[:, 1]})
    fleet = Keyed(StreamingPCA(1)).partial_fit(frame, keys=["site", "on"])
    assert fleet["a", True].n_rows_seen_ == (KEYS[::2] == "a").sum()
    assert "a,true" in fleet
    scores = fleet.transform(frame[["x", "y"]], keys=frame[["site", "on"]])
    assert (type(scores), list(scores.columns)) == (library.DataFrame, ["pc1"])
    by_series = Keyed(StreamingPCA(1)).partial_fit(frame[["x", "y"]], keys=frame["site"])
    assert len(by_series) == 4


def test_a_key_is_its_text_and_is_listed_as_it_came(tmp_path):
    fleet = Keyed(StreamingPCA(1))
    for keys in (np.array([7, 8]), ["7", "8"], [7.0, 8.0], [np.int8(7), b"8"]):
        fleet.partial_fit(csr_array(ROWS[:2]), keys=keys)
    fleet.save(tmp_path / "fleet.npz")
    assert list(Keyed.load(tmp_path)) == [7, 8]
    assert fleet["7"].n_rows_seen_ == fleet[8].n_rows_seen_ == 4
    with pytest.raises(KeyError):
        fleet[9]
    with pytest.raises(StreamPCAError, match=r"use Keyed\.load"):
        load(tmp_path)


@pytest.mark.parametrize(
    "template", [StreamingPCA(), StreamingPCA(window=9), Monitor(StreamingPCA())]
)
@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([[1, 2], [3, 4]], ["new", None], "row 1, it has no key"),
        ([[1, 2], [3, 4]], [np.nan, pd.NA], r"row 0, it has no key \(1 more"),
        ([[1, 2], [3, 4]], {1: "new", 2: pd.NaT}.values(), "row 1, it has no key"),
        (pd.DataFrame(ROWS[:2, :2]), "pump", 'no column "pump"'),
        ([[1, 2], [3, 4]], ["new", " "], "row 1, it has no key"),
        ([[1, 2], [3, np.inf]], ["new", "z"], "row 1, column 1: inf"),
        ([[1, 2, 3]], ["new"], "3 columns"),
        ([[1, 2], [3, 4]], ["new"], "1 keys for 2 rows"),
        ([[1, 2]], None, "needs a key"),
        ([[1, 2]], [{}], "a key is text"),
        ([[1, 2]] * 3, ["x", "y", "z"], 'more than 3 keys.*"z", "y", "x"'),
    ],
)
def test_a_refused_batch_changes_nothing(template, rows, keys, message):
    fleet = Keyed(template, max_keys=3).partial_fit(ROWS[:9, :2], keys="a")
    before = pickle.dumps(fleet)
    with pytest.raises(StreamPCAError, match=message):
        fleet.partial_fit(rows, keys=keys)
    assert pickle.dumps(fleet) == before


@pytest.mark.parametrize("options", [{}, {"window": 9}], ids=str)
def test_keys_without_a_result(options):
    fleet = Keyed(StreamingPCA(1, **options)).partial_fit(ROWS[:3], keys=["a", "a", "b"])
    with pytest.raises(RowError, match="row 2, there is no model of the key 'c'"):
        fleet.transform(ROWS[:3], keys=["a", "b", "c"])
    scores = fleet.transform(ROWS[:3], keys=["a", "b", "c"], strict=False)
    assert np.isnan(scores[:, 0]).tolist() == [False, True, True]
    assert (list(fleet.bases), len(fleet)) == (["a"], 2)
    assert fleet.transform(ROWS[:0], keys=[]).shape == (0, 1)


@pytest.mark.parametrize("options", [{}, {"half_life": 500}, {"window": 500}], ids=str)
@pytest.mark.parametrize("span", [250, "250s"])
def test_idle_keys_retire_and_a_wild_stamp_retires_none(span, options):
    fleet, times = Keyed(StreamingPCA(2, **options), retire_after=span), TIMES.copy()
    keys, times[599] = np.where(np.arange(N) % 2, "steady", np.arange(N) // 100), 4e9
    for part in in_batches(N, 50):
        fleet.partial_fit(ROWS[part], keys=keys[part], times=times[part])
    assert ({"steady", "9", "10", "11"} <= {*fleet}, fleet.n_retired >= 8) == (True, True)
    assert_same(fleet["steady"], StreamingPCA(2, **options).fit(ROWS[1::2]))
    del fleet["9"]
    assert fleet.partial_fit(ROWS[:5], keys="9", times=TIMES[-5:])["9"].n_rows_seen_ == 5


def test_a_key_whose_rows_are_all_skipped_is_reported_once(caplog):
    rows = ROWS.copy()
    rows[600:, 0][KEYS[600:] == "b"] = np.nan
    fleet = Keyed(StreamingPCA(missing="skip"))
    for part in in_batches(N, 30):
        fleet.partial_fit(rows[part], keys=KEYS[part])
    assert ['"b" is out of date' in message for message in caplog.messages] == [True]
    assert [fleet.heard()[key][1] for key in "ab"] == [0, (KEYS[600:] == "b").sum()]


@pytest.mark.parametrize("lines", range(1, 90, 4))
def test_an_interrupt_leaves_each_key_right_for_the_rows_that_it_counts(lines, monkeypatch):
    monkeypatch.setattr(stack, "_LEAST_WAITING", 1000)
    fleet = Keyed(StreamingPCA(2)).partial_fit(ROWS[:600], keys=KEYS[:600])
    left = iter(range(lines))

    def interrupt(frame, event, _):
        if frame.f_code.co_filename == stack.__file__ and next(left, None) is None:
            raise KeyboardInterrupt
        return interrupt

    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            fleet.partial_fit(ROWS[600:], keys=KEYS[600:])
    finally:
        sys.settrace(None)
    for key, pca in fleet.items():
        assert_same(pca, StreamingPCA(2).fit(ROWS[key == KEYS][: pca.n_rows_seen_]))


def test_threads_take_turns():
    fleet = Keyed(StreamingPCA(2, align=None))

    def work(part):
        fleet.partial_fit(ROWS[part], keys=KEYS[part]).transform(ROWS[part], keys=KEYS[part])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, in_batches(N, 10)))
    assert_same(fleet["a"], StreamingPCA(2).fit(ROWS[KEYS == "a"]))


@pytest.mark.parametrize(
    ("template", "n_keys", "most"),
    [
        (StreamingPCA(3), 1000, 10_000),
        (StreamingPCA(3, half_life=1000), 1000, 10_000),
        (StreamingPCA(3, half_life=1000, missing="zero"), 100, 10_000),
        (Monitor(StreamingPCA()), 20, 100_000),
    ],
)
def test_the_memory_of_a_key_of_ten_features(template, n_keys, most):
    rows = make_rows(0, 10 * n_keys, 10)
    Keyed(template).partial_fit(make_rows(0, 600, 10), keys="for the imports")
    tracemalloc.start()
    fleet = Keyed(template)
    for _ in range(70):
        fleet.partial_fit(
            np.random.default_rng(_).permutation(rows), keys=np.arange(len(rows)) % n_keys
        )
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < most * n_keys


@pytest.mark.parametrize("case", ["sorted by key", "a fast clock", "an outage"])
def test_no_live_key_is_retired(case):
    keys, times = np.arange(N) // 10 % 4, TIMES.copy()
    if case == "sorted by key":
        keys, times = np.arange(N) // 300, 1.8e9 + 100 * (np.arange(N) % 300)
    times += 7200 * (
        keys == 3 if case == "a fast clock" else (case == "an outage") * TIMES.argsort() > 600
    )
    fleet = Keyed(StreamingPCA(2), retire_after="1h")
    for part in in_batches(N, 10 if case != "sorted by key" else 170):
        fleet.partial_fit(ROWS[part], keys=keys[part], times=times[part])
    assert fleet.n_retired == 0


def test_loadings_that_tie_have_the_same_signs():
    keys = np.arange(N) % 40
    fleet = Keyed(StreamingPCA(standardize=True)).partial_fit(ROWS[:, :2], keys=keys)
    for key, pca in fleet.items():
        assert_same(pca, StreamingPCA(standardize=True).fit(ROWS[keys == key, :2]))


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_a_day_is_one_key_in_any_unit(unit):
    days = np.array(["2026-03-01", "2026-03-02"] * 3, f"datetime64[{unit}]")
    fleet = Keyed(StreamingPCA(1)).partial_fit(np.eye(6), keys=days)
    fleet.partial_fit(np.eye(6), keys=[*days])
    assert [*fleet] == ["2026-03-01", "2026-03-02"]
    assert fleet[days[0]].n_rows_seen_ == 6
