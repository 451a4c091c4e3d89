"""With `refresh`, scores may be a little behind. Results never are."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest

from stream_pca import OptionError, StreamingPCA, estimator, load
from stream_pca.river import PCA
from stream_pca.sklearn import IncrementalPCA
from tests.reference import assert_decomposes, batch_covariance, in_batches, make_rows

ROWS = make_rows(0, 3000, 6)
PROBE = ROWS[:3]


def changes(pca, parts, **per_row):
    """The rows learned at each moment when the scores of the probe changed."""
    found, last = [], pca.transform(PROBE)
    for part in parts:
        pca.partial_fit(ROWS[part], **{name: values[part] for name, values in per_row.items()})
        if not np.array_equal(scores := pca.transform(PROBE), last):
            found.append(part.stop)
        last = scores
    return found


@pytest.mark.parametrize("kind", [StreamingPCA, IncrementalPCA])
def test_scores_follow_once_the_share_is_new(kind):
    pca = kind(2, refresh=0.1).fit(ROWS[:1000])
    assert changes(pca, in_batches(1400, 10)[100:]) == [1100, 1210, 1340]
    scores = pca.transform(PROBE)
    np.testing.assert_allclose(pca.transform(pca.inverse_transform(scores)), scores)
    rows = pca.inverse_transform(scores)
    assert_decomposes(pca.basis, batch_covariance(ROWS[:1400]))
    for same in (pca, pickle.loads(pickle.dumps(pca))):
        np.testing.assert_array_equal(same.inverse_transform(scores), rows)
    np.testing.assert_array_equal(pca.transform(PROBE), pca.basis.transform(PROBE))


@pytest.mark.parametrize("refresh", [None, 0])
def test_without_it_they_follow_every_row(refresh):
    pca = StreamingPCA(2, refresh=refresh).fit(ROWS[:1000])
    assert changes(pca, in_batches(1003, 1)[1000:]) == [1001, 1002, 1003]


@pytest.mark.parametrize(("refresh", "expected"), [(None, range(1001, 1051)), (0.02, [1020, 1040])])
def test_in_river(refresh, expected):
    pca, dicts, found = PCA(2, refresh=refresh), [dict(enumerate(row)) for row in ROWS[:1050]], []
    for x in dicts[:1000]:
        pca.learn_one(x)
    last = pca.transform_one(dicts[0])
    for count, x in enumerate(dicts[1000:], 1001):
        pca.learn_one(x)
        if (scores := pca.transform_one(dicts[0])) != last:
            found.append(count)
        last = scores
    assert found == list(expected)
    assert pca.to_model().options.refresh is None


def test_a_window_sets_a_steady_pace():
    pca = StreamingPCA(2, window=200, refresh=0.1).fit(ROWS[:1000])
    assert changes(pca, in_batches(1060, 5)[200:]) == [1020, 1040, 1060]


def test_weight_and_time_count_too():
    pca = StreamingPCA(2, refresh=0.1).fit(ROWS[:1000])
    assert changes(pca, in_batches(1003, 1)[1000:], sample_weight=np.full(3000, 40)) == [1003]
    times = np.concatenate([np.arange(1002) / 1000, np.arange(2.0, 2000)])
    pca = StreamingPCA(2, half_life="100s", refresh=0.1).fit(ROWS[:1000], times=times[:1000])
    # It takes two rows to set the clock.
    assert changes(pca, in_batches(1015, 1)[1000:], times=times) == [1001, 1002, 1012]


def test_a_merge_a_new_feature_and_a_wild_row_show_at_once():
    frame = pd.DataFrame(ROWS).add_prefix("x")
    pca = StreamingPCA(2, standardize=True, missing="zero", refresh=0.5).fit(frame.iloc[:1000, :5])
    wild = frame[:1] + np.eye(6)[0] * 1e4
    for change, rows in [
        (lambda: pca.merge(pca.fresh().fit(frame.iloc[:9, :5])), frame[:3]),
        (lambda: pca.partial_fit(frame[:1]), frame[:3]),
        (lambda: pca.partial_fit(wild), wild),
    ]:
        pca.transform(rows)
        change()
        pd.testing.assert_frame_equal(pca.transform(rows), pca.basis.transform(rows))


@pytest.mark.parametrize("options", [{}, {"half_life": "500s"}])
@pytest.mark.parametrize("how", ["save", "pickle", "copy"])
def test_a_restored_model_goes_on_alike(how, options, tmp_path):
    times, parts = np.arange(3000.0), in_batches(3000, 10)
    pca = StreamingPCA(2, refresh=0.1, **options).fit(ROWS[:500], times=times[:500])
    changes(pca, parts[50:103], times=times)
    if how == "save":
        pca.save(tmp_path / "model.npz")
        twin = load(tmp_path)
    else:
        twin = pca.copy() if how == "copy" else pickle.loads(pickle.dumps(pca))
    np.testing.assert_array_equal(twin.transform(PROBE), pca.transform(PROBE))
    assert changes(twin, parts[103:], times=times) == changes(pca, parts[103:], times=times)


def test_scores_do_not_wait_for_another_threads_solve(monkeypatch):
    pca = StreamingPCA(2, refresh=0.01).fit(ROWS[:1000])
    before, solve = pca.transform(PROBE), estimator.core.solve
    begun, released = threading.Event(), threading.Event()

    def slowly(*arguments):
        begun.set()
        assert released.wait(20)
        return solve(*arguments)

    monkeypatch.setattr(estimator.core, "solve", slowly)
    reader = threading.Thread(target=lambda: pca.partial_fit(ROWS[1000:2000]).basis)
    reader.start()
    assert begun.wait(20)
    np.testing.assert_array_equal(pca.partial_fit(ROWS[2000:]).transform(PROBE), before)
    released.set()
    reader.join()
    # The rows that came during that solve count against it.
    np.testing.assert_array_equal(pca.transform(PROBE), pca.basis.transform(PROBE))
    assert pca.basis.n_samples == 3000


def test_effort_does_not_keep_models_apart():
    one, other = StreamingPCA(2, refresh=0.1), StreamingPCA(2, passes=3)
    one.fit(ROWS[:100]).merge(other.fit(ROWS[100:]))
    assert_decomposes(one.basis, batch_covariance(ROWS))
    assert one.with_options(refresh=0.5).options.refresh == 0.5
    adapter = IncrementalPCA(2).fit(ROWS).set_params(refresh=0.5).partial_fit(ROWS)
    assert adapter.model_.options.refresh == 0.5


@pytest.mark.parametrize(
    "option",
    [{"refresh": v} for v in (-0.1, 2, True, "2%", np.nan)] + [{"passes": v} for v in (0, 1.5)],
)
def test_bad_values_are_refused(option):
    with pytest.raises(OptionError, match=f"{min(option)} must be"):
        StreamingPCA(**option)
