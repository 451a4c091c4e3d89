import copy
import math
import pickle
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, compose, datasets, evaluate, linear_model, metrics, preprocessing

import stream_pca
from stream_pca import NotFittedError, OptionError, StreamingPCA, StreamPCAError
from stream_pca.river import PCA
from tests.reference import assert_decomposes, batch_covariance, make_rows

NAMES = list("abcde")


def dicts(rows, keys=NAMES):
    return [
        {key: value for key, value in zip(keys, row, strict=True) if not math.isnan(value)}
        for row in rows.tolist()
    ]


def taught(pca, samples, **per_row):
    for i, x in enumerate(samples):
        pca.learn_one(x, **{name: values[i] for name, values in per_row.items()})
    return pca


def scores(pca, x):
    return np.array([*pca.transform_one(x).values()])


def with_gaps(rows):
    gappy = np.where(np.random.default_rng(1).random(rows.shape) < 0.1, np.nan, rows)
    gappy[0] = rows[0]
    return gappy


@pytest.fixture
def rows():
    return make_rows(0, 700, 5)


@pytest.mark.parametrize(
    "params",
    [pytest.param(p, marks=[pytest.mark.slow] if p else []) for p in PCA._unit_test_params()],
    ids=str,
)
def test_passes_every_check_of_river(params):
    pca = PCA(**params)
    assert not pca._unit_test_skips()
    names = {check.__name__ for check in checks.yield_checks(pca)}
    assert {"check_learn_many_matches_learn_one", "check_shuffle_features_no_impact"} <= names
    checks.check_estimator(pca)


def test_equals_batch_pca_across_many_flushes():
    rows = make_rows(0, 20_000, 5, mean=1e6)
    assert_decomposes(taught(PCA(3), dicts(rows)).basis, batch_covariance(rows))


@pytest.mark.parametrize("method", ["svd", "oja"])
def test_the_wide_methods_find_the_main_direction(method):
    rows = make_rows(0, 3000, 30, decay=0.5)
    pca = PCA(2, method=method, random_state=0)
    for x in dicts(with_gaps(rows), range(30)):
        pca.learn_one(x)
        assert np.isfinite(scores(pca, x)).all()
    assert pca.basis.method == method
    assert pca.basis.angle_to(StreamingPCA(2).fit(rows).basis) < 0.1


@pytest.mark.parametrize("missing", ["impute", "zero", "skip"])
@pytest.mark.parametrize("spelling", ["absent", None, math.nan, pd.NA])
def test_gaps_are_treated_as_the_engine_treats_them(rows, missing, spelling):
    rows = with_gaps(rows)
    samples = dicts(rows)
    if not isinstance(spelling, str):
        samples = [dict.fromkeys(NAMES, spelling) | x for x in samples]
    pca = taught(PCA(3, missing=missing, standardize=True, whiten=True), samples)
    engine = StreamingPCA(3, missing=missing, standardize=True, whiten=True).fit(rows)
    found = [scores(pca, x) for x in samples[:60]]
    np.testing.assert_allclose(found, engine.transform(rows[:60]), atol=1e-9)
    assert pca.to_model().n_skipped_rows_ == engine.n_skipped_rows_


def test_a_key_that_appears_joins_and_is_ignored_until_then(rows):
    rows[:300, 0] = np.nan
    samples = dicts(rows)
    pca = taught(PCA(missing="zero"), samples[:300])
    assert pca.transform_one(samples[0] | {"a": 9.0, "note": "hi"}) == pca.transform_one(samples[0])
    taught(pca, samples[300:])
    assert pca.feature_names_in_ == [*"bcdea"]
    assert_decomposes(pca.basis, batch_covariance(np.nan_to_num(rows)[:, [1, 2, 3, 4, 0]]))


def bags_of_words(n_rows, n_words):
    """Most rows bring a new word."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, n_words + 1)
    words = rng.choice(n_words, (n_rows, 8), p=odds / odds.sum())
    return [dict(Counter(row)) for row in words.tolist()]


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"window": 300}])
def test_few_keys_of_many_equal_batch_pca_and_reach_the_engine_in_batches(options, monkeypatch):
    calls, learn = [], StreamingPCA.partial_fit
    monkeypatch.setattr(
        StreamingPCA, "partial_fit", lambda *a, **k: calls.append(1) or learn(*a, **k)
    )
    samples, counts = bags_of_words(600, 400), np.arange(600) % 3 + 1.0
    samples[50], samples[60] = {}, samples[60] | {0: None}
    pca = taught(PCA(3, missing="zero", align="sign", **options), samples[:200], w=counts)
    pca = taught(pickle.loads(pickle.dumps(pca)), samples[200:], w=counts[200:])
    assert len(calls) < 5
    rows = np.array([[x.get(key) or 0 for key in pca.feature_names_in_] for x in samples], float)
    engine = StreamingPCA(3, **options).fit(rows, sample_weight=counts)
    np.testing.assert_allclose(pca.explained_variance_, engine.explained_variance_)
    found = [scores(pca, x | {"unknown": "text"}) for x in samples]
    np.testing.assert_allclose(found, pca.basis.transform(rows), atol=1e-9)
    assert pca.basis.angle_to(engine.basis) < 1e-4


@pytest.mark.parametrize("missing", ["impute", "zero"])
def test_whole_rows_and_frames_may_follow_keys_that_have_not_joined_yet(rows, missing):
    rows[:200, 4] = rows[300:400, 4] = np.nan
    pca = taught(PCA(missing=missing), dicts(rows[:500]))
    assert pca.feature_names_in_ == NAMES
    pca.learn_many(pd.DataFrame(rows[500:], columns=NAMES))
    engine = StreamingPCA(2, missing=missing).fit(rows)
    np.testing.assert_allclose(pca.explained_variance_, engine.explained_variance_, rtol=1e-6)


def test_the_key_that_has_no_room_is_refused_by_its_own_call():
    pca = taught(PCA(missing="zero"), [{0: 1}, dict.fromkeys(range(4095), 2)])
    with pytest.raises(StreamPCAError, match=r"cannot join.*4,096"):
        pca.learn_one({"a": 1, "b": 1})
    assert (len(pca.feature_names_in_), pca.n_samples_seen_) == (4095, 2)


def test_keys_of_any_kind_stay_apart(rows):
    keys = [2, 10, "10", ("a", 1), None]
    pca = taught(PCA(), dicts(rows, keys))
    assert pca.feature_names_in_ == [2, 10, ("a", 1), "10", None]
    assert_decomposes(pca.basis, batch_covariance(rows[:, [0, 1, 3, 2, 4]]))


def test_one_key_and_more_components_than_keys():
    pca = taught(PCA(3), [{}, {"a": 1}, {"a": 3}])
    assert pca.transform_one({"a": 5}) == {0: 3.0, 1: 0.0, 2: 0.0}


def test_numbers_of_any_type_and_mappings_that_invent_values():
    plain = [{"a": 1.0, "b": 2.0}, {"a": 0.0, "b": 5.0}, {"a": 4.0, "c": 1.0}, {"a": 2.0}]
    lazy = defaultdict(float, {"a": 2.0})
    odd = [{"a": True, "b": Decimal(2)}, pd.Series({"a": 0, "b": 5}), Counter(a=4, c=1), lazy]
    np.testing.assert_array_equal(taught(PCA(), odd).components_, taught(PCA(), plain).components_)
    assert lazy == {"a": 2.0}


@pytest.mark.parametrize("learned", [0, 50])
@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        ({"c": "off"}, {}, 'column "c": "off" is not a number'),
        ({"c": "1.5"}, {}, 'column "c": "1.5" is text'),
        ({"c": [1, 2]}, {}, 'column "c".* is not a number'),
        ({"c": -math.inf}, {}, 'column "c": -inf is not finite'),
        ({"b": None, "c": math.inf}, {}, 'column "c": inf is not finite'),
        ({"c": 1e200}, {}, 'column "c".* too large'),
        ({"c": 10**400}, {}, 'column "c"'),
        ({"new": 1.0, "newer": "x"}, {}, 'column "newer"'),
        ({}, {"w": -1}, "weight -1"),
        ({}, {"w": math.nan}, "weight nan"),
        ({"new": 1.0}, {"w": "heavy"}, "must be numbers"),
    ],
)
def test_a_bad_row_is_refused_by_its_own_call(rows, learned, change, keywords, message):
    samples = dicts(rows)
    pca = taught(PCA(), samples[:learned])
    with pytest.raises(StreamPCAError, match=message):
        pca.learn_one(samples[0] | change, **keywords)
    taught(pca, samples[learned:])
    assert pca.feature_names_in_ == NAMES
    assert_decomposes(pca.basis, batch_covariance(rows))


def test_strict_modes_refuse_at_once(rows):
    samples = dicts(rows)
    pca = taught(PCA(missing="raise"), samples)
    for call in (pca.learn_one, pca.transform_one):
        with pytest.raises(StreamPCAError, match=r'column "b".*missing'):
            call(samples[0] | {"b": None})
    with pytest.raises(StreamPCAError, match='does not have column "z"'):
        pca.learn_one(samples[0] | {"z": 1})
    assert pca.n_samples_seen_ == len(rows)


def test_wrong_calls_say_what_is_wrong(rows):
    pca = taught(PCA(), dicts(rows))
    with pytest.raises(StreamPCAError, match='column "a": "x" is not a number'):
        pca.transform_one({"a": "x"})
    for call in (pca.learn_one, pca.transform_one):
        with pytest.raises(StreamPCAError, match="expected a dict"):
            call([1, 2, 3, 4, 5])
    with pytest.raises(StreamPCAError, match="expected a data frame"):
        pca.learn_many(rows)
    with pytest.raises(OptionError, match="must be a count"):
        PCA(0.9)
    with pytest.raises(StreamPCAError, match="needs each row's time"):
        PCA(half_life="1m").learn_one({"a": 1})
    with pytest.raises(NotFittedError):
        _ = PCA().components_


def test_weights_and_times_reach_the_engine_through_a_pipeline(rows):
    counts = np.random.default_rng(0).integers(0, 4, len(rows))
    start = datetime(2026, 1, 1, tzinfo=UTC)
    pipeline = PCA(half_life="100s") | linear_model.LinearRegression()
    for i, x in enumerate(dicts(rows)):
        moment = start + timedelta(seconds=i)
        pipeline.learn_one(x, 1.0, w=int(counts[i]), t=moment if i % 2 else moment.timestamp())
    fade = 0.5 ** (np.arange(len(rows))[::-1] / 100)
    assert_decomposes(pipeline["PCA"].basis, batch_covariance(rows, counts=counts, fade=fade))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_and_dicts_mix(rows, library):
    counts = np.arange(len(rows)) % 3 + 1.0
    frame = library.DataFrame({name: rows[:, i] for i, name in reversed([*enumerate(NAMES)])})
    pca = PCA(window=500)
    assert pca.transform_many(frame).to_numpy().tolist() == [[0, 0]] * len(rows)
    taught(pca, dicts(rows[:300]), w=counts)
    pca.learn_many(frame[300:], w=counts[300:])
    assert_decomposes(pca.basis, batch_covariance(rows[200:], counts=counts[200:]))
    found = pca.transform_many(frame)
    assert isinstance(found, library.DataFrame)
    np.testing.assert_allclose(found.to_numpy(), [scores(pca, x) for x in dicts(rows)], atol=1e-12)


def test_a_frame_keeps_its_index_and_labels_and_may_hold_other_columns(rows):
    frame = pd.DataFrame(rows, columns=[4, 3, 2, 1, 0], index=np.arange(len(rows)) * 2)
    pca = PCA()
    pca.learn_many(frame)
    found = pca.transform_many(frame.drop(columns=2).assign(note="text"))
    assert found.index.equals(frame.index)
    np.testing.assert_allclose(found.iloc[7], scores(pca, frame.iloc[7].drop(2).to_dict()))


def count_solves(monkeypatch):
    solves, solve = [], stream_pca.estimator.core.solve
    monkeypatch.setattr("stream_pca.estimator.core.solve", lambda *a: solves.append(1) or solve(*a))
    return solves


def test_solves_grow_with_the_logarithm_of_the_rows(monkeypatch):
    solves, pca = count_solves(monkeypatch), PCA()
    rows = make_rows(0, 20_000, 5)
    for x in dicts(rows):
        pca.learn_one(x)
        pca.transform_one(x)
    assert 40 < len(solves) < 100
    assert pca.basis.n_samples == len(rows)
    np.testing.assert_allclose(scores(pca, x), pca.to_model().transform(rows[-1]))


@pytest.mark.parametrize(
    "memory", [{"half_life": 50}, {"window": 200}, {"half_life": "50s"}, {"window": "200s"}]
)
def test_scores_keep_up_with_forgetting(memory):
    """Late in a long stream the mean jumps. In time, the rows then also come far more slowly."""
    rng, pca = np.random.default_rng(0), PCA(1, **memory)
    for i, x in enumerate(dicts(rng.normal(size=(8000, 5)))):
        pca.learn_one(x, t=i / 100)
        pca.transform_one(x)
    for i, x in enumerate(dicts(rng.normal(100, size=(500, 5)))):
        pca.learn_one(x, t=100 + 5 * i)
        last = scores(pca, x)
    assert abs(last[0]) < 5


def test_a_heavy_row_or_an_outlier_brings_a_refresh_forward(rows):
    rows[:, 0] *= 1e-9
    outlier = dicts(rows)[0] | {"a": 1.0}
    pca = taught(PCA(5, standardize=True), dicts(rows))
    assert np.linalg.norm(scores(pca, outlier)) > 1e8
    many = copy.deepcopy(pca)
    pca.learn_one(outlier)
    many.learn_one(outlier)
    assert np.linalg.norm(scores(pca, outlier)) < 30
    np.testing.assert_allclose(many.transform_many(pd.DataFrame([outlier])), [scores(pca, outlier)])
    pca = taught(PCA(), dicts(rows))
    far = dict.fromkeys(NAMES, 100.0)
    assert np.linalg.norm(scores(pca, far)) > 10
    pca.learn_one(far, w=1e9)
    assert np.linalg.norm(scores(pca, far)) < 1e-3


@pytest.mark.parametrize("align", ["sign", "rotate"])
def test_scores_never_flip_while_a_direction_turns_full_circle(align):
    rng, pca, axes = np.random.default_rng(0), PCA(1, half_life=30, align=align), []
    for i, angle in enumerate(np.linspace(0, 2 * np.pi, 3000)):
        size = rng.normal()
        pca.learn_one({"x": size * np.cos(angle), "y": size * np.sin(angle)})
        if i % 97 == 5:
            _ = pca.components_
        at = [scores(pca, {"x": x, "y": y})[0] for x, y in [(0, 0), (1, 0), (0, 1)]]
        axes.append([at[1] - at[0], at[2] - at[0]])
    axes = np.array(axes[1:])
    assert np.vecdot(axes[1:], axes[:-1]).min() > 0.9
    assert axes[:, 0].min() < -0.99


@pytest.mark.parametrize(
    "duplicate",
    [lambda p: pickle.loads(pickle.dumps(p)), lambda p: p.clone(include_attributes=True)],
)
def test_a_copy_goes_on_like_the_original(rows, duplicate):
    samples, pca = dicts(with_gaps(rows)), PCA(half_life=200)
    for i, x in enumerate(samples):
        if i == 333:
            twin = duplicate(pca)
        pca.learn_one(x)
        found = scores(pca, x)
        if i >= 333:
            twin.learn_one(x)
            np.testing.assert_allclose(scores(twin, x), found, atol=1e-9)


def test_the_model_can_be_saved_and_taken_up_again(rows, tmp_path):
    samples = dicts(rows)
    taught(PCA(3, window="1h"), samples[:400], t=range(400)).to_model().save(tmp_path / "m.npz")
    pca = taught(PCA.from_model(stream_pca.load(tmp_path / "m.npz")), samples[400:], t=range(300))
    assert pca.n_components == 3
    assert_decomposes(pca.basis, batch_covariance(rows))
    with pytest.raises(StreamPCAError, match="no names"):
        PCA.from_model(StreamingPCA(2).fit(rows))


def test_in_a_union_under_progressive_validation():
    model = (preprocessing.StandardScaler() | PCA(5)) + compose.Select("https")
    model |= linear_model.LogisticRegression()
    accuracy = evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy())
    assert accuracy.get() > 0.87
    assert model.transform_one(next(iter(datasets.Phishing()))[0]).keys() == {*range(5), "https"}


def test_it_has_the_scree_and_the_outliers_of_its_model(rows):
    rows[400, 1] = 1e6
    pca = taught(PCA(outliers="skip"), dicts(rows))
    alone = StreamingPCA(2).fit(np.delete(rows, 400, axis=0))
    assert pca.n_outliers_ == 1
    np.testing.assert_allclose(pca.scree().shares, alone.scree().shares)
