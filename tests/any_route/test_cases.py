"""Tables that once gave another model by one route than by the others."""

import logging
import signal
from contextlib import closing
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from stream_pca import SourceError, StreamingPCA, StreamPCAError, dask, subscribe
from stream_pca_connectors.opening import open_source
from tests.service.programs import variances

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(300, 3)) + np.array([60, 0, 0])
FRAME = pd.DataFrame({"id": range(300), **dict(zip(["time", "a", "b"], ROWS.T, strict=True))})
FRAME = FRAME.assign(junk=RNG.normal(size=300), ok=RNG.random(300) < 0.5)


def learned(source, pca=None, **options):
    pca = pca or StreamingPCA(missing="skip")
    list(subscribe(source, pca, **options))
    return pca


def one_at_a_time(frame):
    return iter(frame.to_dict("records"))


def test_a_frame_says_what_it_leaves_out(caplog):
    pca = learned(FRAME, exclude="junk")
    assert list(pca.feature_names_in_) == ["time", "a", "b"]
    assert '"id" (a counter), "ok" (true or false);' in caplog.text


def test_a_models_own_columns_are_read_whatever_they_seem():
    for route in (learned, lambda frame, pca: dask.partial_fit(dd.from_pandas(frame, 3), pca)):
        pca = route(FRAME[100:], StreamingPCA().fit(FRAME[:100]))
        assert_allclose(pca.explained_variance_, variances(FRAME.to_numpy(float)))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("dtype", "code", "matches"),
    [("i8", -99.9, None), ("u1", -1, None), ("u1", 99, 99), ("f4", 0.1, 0.1), ("f8", -99.9, -99.9)],
)
def test_gap_codes_match_by_value_in_any_type(kind, dtype, code, matches):
    rows = np.random.default_rng(1).integers(1, 98, (50, 3)).astype(dtype)
    rows[::5, 1] = matches or (255 if dtype == "u1" else -99)
    given = kind(rows)
    pca = learned(iter([given]), na=code)
    assert pca.n_skipped_rows_ == (10 if matches else 0)
    assert not np.isnan(given.data if kind is sparse.csr_array else rows).any()


def test_a_word_among_numbers_is_a_gap_or_an_error():
    frame = FRAME[["a", "b"]].astype(object)
    frame.loc[200, "b"] = "off"
    for given in (
        frame.copy,
        lambda: iter([frame[:150], frame[150:]]),
        lambda: one_at_a_time(frame),
    ):
        assert learned(given(), na="off").n_skipped_rows_ == 1
        with pytest.raises(SourceError, match=r'row (200|50|0), column "b": "off" is not a number'):
            learned(given())


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S", "%s"])
def test_a_word_for_a_gap_is_one_in_the_time_column_too(form, tmp_path):
    stamps = [f"{time:{form}}" for time in pd.date_range("2026-01-01", periods=300, freq="min")]
    stamps[0], stamps[200] = "off", " OFF"
    frame = pl.DataFrame({"at": stamps, "a": ROWS[:, 1], "b": ROWS[:, 2]})
    frame.write_csv(tmp_path / "a.csv")
    frame.write_ndjson(tmp_path / "a.jsonl")
    frame.write_parquet(tmp_path / "a.parquet")
    frame.cast({"at": pl.Categorical}).write_ipc(tmp_path / "a.arrow")
    for path in tmp_path.iterdir():
        with closing(open_source([str(path)], time_column="at", na="off")) as source:
            times = source.read().times
        assert np.flatnonzero(np.isnan(times)).tolist() == [0, 200]
        assert times[-1] - times[1] == 298 * 60
    for source in (frame, frame.to_pandas(), frame.to_dicts(), *tmp_path.iterdir()):
        assert learned(source, time_column="at", na="off").n_rows_seen_ == 300
        with pytest.raises(SourceError, match='column "at": "off" is n'):
            learned(source, time_column="at")


def test_a_column_is_empty_only_if_it_is_known_to_be():
    frame = FRAME[["a", "b"]].assign(never=np.nan, late=[np.nan] * 200 + [*range(100)])
    for source in (frame, [frame[:10], frame[10:]], frame.to_dict("records")):
        assert list(learned(source).feature_names_in_) == ["a", "b", "late"]
    stream = iter([frame[:150].drop(columns="never"), frame[150:].drop(columns="never")])
    assert learned(stream).n_rows_seen_ == 100


def test_a_column_of_nan_is_empty_as_one_of_nulls_is(tmp_path):
    late = np.r_[np.full(200, np.nan), np.arange(100)]
    frame = pl.DataFrame({"a": ROWS[:, 1], "never": np.full(300, np.nan), "late": late})
    frame.write_parquet(tmp_path / "a.parquet")
    for source in (frame, frame.to_arrow(), [frame[:10], frame[10:]], tmp_path / "a.parquet"):
        pca = learned(source)
        assert (list(pca.feature_names_in_), pca.n_rows_seen_) == (["a", "late"], 100)


def test_nested_dicts_vectors_and_numpy_values():
    records = [
        {
            "m": {"x": np.float32(x)},
            "v": np.array([y, z]),
            "at": pd.Timestamp(2026, 1, 1),
            "c": pd.NA,
        }
        for x, y, z in ROWS
    ]
    pca = learned(iter(records))
    assert list(pca.feature_names_in_) == ["m.x", "v[0]", "v[1]"]
    assert_allclose(pca.explained_variance_, variances(ROWS), rtol=1e-5)


def test_the_first_rows_may_come_in_one_dict_that_is_filled_again():
    def refilled():
        record = {}
        for row in one_at_a_time(FRAME):
            record.update(row)
            yield record

    assert_allclose(learned(refilled(), exclude="junk").explained_variance_, variances(ROWS))


def test_rows_wait_only_where_their_values_decide_the_columns():
    for names, ahead in ((["a", "b"], 5), (["time", "a"], 100)):
        rows = one_at_a_time(FRAME[names])
        assert next(subscribe(rows, StreamingPCA(), every=5)).n_samples == 5
        assert len(list(rows)) == 300 - ahead


def test_ctrl_c_loses_no_waiting_row_of_a_live_stream(tmp_path):
    def live():
        yield from one_at_a_time(FRAME[:30])
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            learned(live(), snapshots=tmp_path, follow=True, exclude="junk", every=7)
    finally:
        signal.signal(signal.SIGINT, before)
    pca = learned(one_at_a_time(FRAME[30:]), snapshots=tmp_path, follow=True, exclude="junk")
    assert_allclose(pca.explained_variance_, variances(ROWS))


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("year", [1975, 2001, 2027, 2200])
def test_epoch_numbers_in_any_unit(unit, year):
    seconds = (year - 1970) * 31_556_952 + 60 * np.arange(300)
    pca = StreamingPCA(window="1h").fit(ROWS, times=seconds * unit)
    assert pca.basis.n_samples == 60


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_without_separators_are_not_read_as_epoch_numbers(form, tmp_path):
    days = pd.date_range("2026-01-01", periods=300).strftime(form).astype(int)
    frame = FRAME[["a", "b"]].assign(day=days)
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (tmp_path / "a.csv", frame):
        with pytest.raises(StreamPCAError, match=f"--time-column.*{days[0]}.*2026-01-01"):
            learned(source, StreamingPCA(window="30d"), time_column="day")
        assert learned(source, time_column="day").n_rows_seen_ == 300  # no time is needed here
    with pytest.raises(StreamPCAError, match="ISO dates"):
        StreamingPCA(window="30d").fit(ROWS, times=days)


def test_a_count_of_seconds_may_pass_a_number_that_looks_like_a_date():
    pca = StreamingPCA(window="100s")
    for row, second in zip(ROWS, 20_260_000 + np.arange(300), strict=True):
        pca.partial_fit(row, times=second)
    assert pca.basis.n_samples == 100


def test_dask_gives_a_score_for_each_row_that_the_command_does(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("a,b,c\n1,2,9\n2,1,7\n,,\n3,5,8\n4,3,2\n5,6,4\n")
    with caplog.at_level(logging.ERROR):
        pca = dask.fit(tmp_path / "a.csv", StreamingPCA(2, missing="skip"))
    scores = dask.transform(tmp_path / "a.csv", pca).compute()
    assert scores.pc1.isna().tolist() == [False, False, True, False, False, False]


def test_a_gap_code_matches_in_a_column_of_decimals(tmp_path):
    cells = [Decimal("-99.99") if row % 10 == 0 else Decimal(row) / 100 for row in range(100)]
    table = pa.table({"a": pa.array(cells, pa.decimal128(9, 2)), "b": ROWS[:100, 1]})
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, pl.DataFrame(table), table.to_pandas(), tmp_path / "a.parquet"):
        assert learned(source, na=-99.99).n_skipped_rows_ == 10


@pytest.mark.parametrize("code", [-99.9, 9.96921e36])
def test_a_gap_code_is_found_in_a_float32_column_beside_wider_ones(code, tmp_path):
    narrow = np.where(np.arange(300) % 10, ROWS[:, 2], code).astype(np.float32)
    frame = pd.DataFrame({"a": ROWS[:, 1], "z": narrow})
    frame.to_parquet(path := tmp_path / "rows.parquet")
    models = [learned(source, na=code) for source in (frame, path, one_at_a_time(frame))]
    models.append(dask.fit(dd.from_pandas(frame, 2), StreamingPCA(missing="skip"), na=code))
    assert [pca.n_skipped_rows_ for pca in models] == [30] * 4


def test_a_code_that_float32_cannot_hold_leaves_zeros_alone():
    assert learned(pd.DataFrame({"a": [0.0, 1.0, 3.0]}), na=1e-60).n_skipped_rows_ == 0


@pytest.mark.parametrize("size", [1, 30, 120])
@pytest.mark.parametrize("as_frames", [False, True])
def test_a_column_that_begins_as_none_is_learned(size, as_frames):
    records = [{"a": a, "z": z if i >= 150 else None, "b": b} for i, (a, z, b) in enumerate(ROWS)]
    parts = [records[start : start + size] for start in range(0, 300, size)]
    pca = learned(map(pd.DataFrame, parts) if as_frames else iter(parts))
    assert sorted(pca.feature_names_in_) == ["a", "b", "z"]
    assert_allclose(pca.explained_variance_, StreamingPCA().fit(ROWS[150:]).explained_variance_)


def test_a_boolean_that_is_asked_for_may_begin_with_a_gap():
    frame = FRAME[["a", "ok"]].astype({"ok": object})
    frame.loc[0, "ok"] = None
    expected = StreamingPCA().fit(frame[1:].astype(float)).explained_variance_
    on_dask = dask.fit(dd.from_pandas(frame, 2), StreamingPCA(missing="skip"), columns=["a", "ok"])
    for pca in (learned(one_at_a_time(frame), columns=["a", "ok"]), on_dask):
        assert_allclose(pca.explained_variance_, expected)


def test_a_star_takes_counters_and_booleans_but_not_text():
    frame = FRAME.assign(note="fine")
    for source in (frame, one_at_a_time(frame)):
        assert list(learned(source, columns="*").feature_names_in_) == list(FRAME)


def test_named_fields_do_not_pass_for_a_models_vector():
    pca = learned(({"m": [a, b], "c": c} for a, b, c in ROWS), StreamingPCA(missing="zero"))
    with pytest.raises(SourceError, match=r'"m" as a vector.*pass its values as a list'):
        learned(({"m": {"a": a, "b": b}, "c": c} for a, b, c in ROWS), pca)
    assert pca.n_rows_seen_ == 300


@pytest.mark.parametrize("missing", ["skip", "zero"])
def test_a_dask_frame_leaves_out_only_a_column_that_no_partition_has(missing, tmp_path):
    frame = FRAME[["a", "b"]].assign(never=np.nan, late=FRAME.junk.where(FRAME.id >= 200))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    pca = dask.fit(dd.from_pandas(frame, 3), StreamingPCA(missing=missing))
    assert list(pca.feature_names_in_) == ["a", "b", "late"]
    expected = learned(path, StreamingPCA(missing=missing))
    assert_allclose(pca.explained_variance_, expected.explained_variance_)
