import json
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal

from stream_pca_connectors.decoders.json import JsonDecoder
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Selection

USUAL = [{"a": float(i), "b": 2.0} for i in range(30)]


def encode(documents):
    return [d if isinstance(d, bytes) else json.dumps(d).encode() for d in documents]


def decode(documents, grow=True, **selection):
    decoder = JsonDecoder(Selection(**selection, grow=grow))
    return decoder.decode(encode(documents)), decoder


def test_nested_keys_are_dotted_and_lists_are_vectors():
    record = {"a": {"b": 1, "c": {"d": 2.5}}, "v": [3, 4], "m": [[5], [6]], "r": [{"x": 7}]}
    rows, _ = decode([record] * 2)
    assert rows.columns == ("a.b", "a.c.d", "v[0]", "v[1]", "m[0][0]", "m[1][0]", "r[0].x")
    assert rows.values.tolist() == [[1, 2.5, 3, 4, 5, 6, 7]] * 2


@pytest.mark.parametrize(
    ("spelled", "value"),
    [
        ("null", nan),
        ("NaN", nan),
        ('"NA"', nan),
        ('""', nan),
        ('"1.5"', 1.5),
        ('" 1,234.5"', 1234.5),
        ("-Infinity", -np.inf),
        ("12345678901234567890123", 1.2345678901234568e22),
    ],
)
def test_spellings_of_a_value(spelled, value):
    rows, _ = decode([*USUAL, f'{{"b": 7, "a": {spelled}}}'.encode()])
    assert not rows.faults
    assert_array_equal(rows.values[-1], [value, 7])


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"hello", "not JSON"),
        (b'{"a": 1, "b": 2', "not JSON"),
        (b'{"a": 1, "b": 2} x', "not JSON"),
        (b'{"a": "\xff", "b": 2}', "not JSON"),
        (b'{"a": "off", "b": 2}', 'column "a": "off" is not a number'),
        (b'{"a": true, "b": 2}', "not a number"),
        (b'{"a": [1, 2], "b": 2}', "not a number"),
        (b'{"a": 1' + b"0" * 400 + b"}", "not a number"),
        (b"[1, 2]", "2 values where others hold an object"),
        (b"17", "neither an object nor an array"),
        (b'[{"a": 1, "b": 2}, {"a": "off", "c": 1}]', "not a number"),
        (b'{"x": {"y": 1}, "x.y": 2}', 'have the name "x.y"'),
        (b'{"x":' * 40 + b"1" + b"}" * 40, "nested more than 32"),
        (b"[" * 100_000, "nested more than 32"),
        (json.dumps(dict.fromkeys(map(str, range(5100)), 1)).encode(), "more than 5,000"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_message_is_reported_by_index_and_changes_nothing(message, reason):
    _, decoder = decode(USUAL)
    rows = decoder.decode(encode([USUAL[1], message, USUAL[2]]))
    assert list(rows.faults) == [1]
    assert reason in rows.faults[1]
    assert rows.origins.tolist() == [0, 2]
    assert rows.values.tolist() == [[1, 2], [2, 2]]


def test_halves_of_a_record_in_two_messages_are_both_bad():
    rows, _ = decode([*USUAL, b'{"a": 1,', b'"b": 2}'])
    assert list(rows.faults) == [30, 31]


def test_many_rows_in_one_message_keep_their_order():
    lines = b'{"a": 3, "b": 0}\n{"a": 4, "b": "NA"}\n'
    rows, _ = decode([USUAL[:2], b"", [], USUAL[2], lines, USUAL[5:7]])
    assert rows.values[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert rows.origins.tolist() == [0, 0, 3, 4, 4, 5, 5]
    assert not rows.faults


def test_arrays_are_bare_vectors_of_the_usual_length():
    rows, _ = decode([[9], [1, 2], [[3, 4], [5, None]], [7, 8, 9], ["6", 7]])
    assert rows.columns is None
    assert_array_equal(rows.values, [[1, 2], [3, 4], [5, nan], [6, 7]])
    assert sorted(rows.faults) == [0, 3]


def test_a_vector_of_another_length_is_bad_and_an_absent_one_is_a_gap():
    rows, _ = decode([{"v": [1]}, {"v": [1, 2]}, {"v": [3, 4]}, {"v": None}, {"v": []}])
    assert "1 values where others have 2" in rows.faults[0]
    assert_array_equal(rows.values, [[1, 2], [3, 4], [nan, nan], [nan, nan]])


@pytest.mark.parametrize(
    "odd",
    [{"test": 1}, {"hello": "world"}, {"a": "x", "b": 1}, {"a": 1}, {**USUAL[0], "c": 3}, [1, 2]],
)
def test_an_odd_first_message_does_not_settle_the_columns(odd):
    decoder = JsonDecoder(Selection(grow=False))
    assert decoder.undecided(encode([odd]))
    assert decoder.undecided(encode([odd, USUAL[0]]))
    assert not decoder.undecided(encode([odd, *USUAL[:2]]))
    assert decoder.decode(encode([odd, *USUAL[:2]])).columns == ("a", "b")


def test_a_late_field_joins_or_is_announced_once(caplog):
    late = encode([{"c": 5, "b": 1, "a": 0}])
    first, growing = decode(USUAL)
    assert growing.decode(encode(USUAL)).columns is first.columns
    rows = growing.decode(late)
    assert (rows.columns, rows.values.tolist()) == (("a", "b", "c"), [[0, 1, 5]])
    _, fixed = decode(USUAL, grow=False)
    with caplog.at_level(logging.WARNING):
        assert [fixed.decode(late).values.tolist() for _ in range(2)] == [[[0, 1]]] * 2
    assert caplog.text.count('"c" is not being learned') == 1
    assert "c" in fixed.left_out


def test_a_field_that_begins_with_nulls_or_one_word_is_still_learned():
    _, decoder = decode([{"a": 1, "b": None, "c": "starting"}])
    rows = decoder.decode(encode([{"a": 1, "b": 2, "c": 3}] * 3))
    assert (rows.columns, rows.values.tolist()) == (("a", "b", "c"), [[1, 2, 3]] * 3)


def test_one_number_does_not_make_a_text_field_a_column():
    _, decoder = decode([{"a": 1, "host": "x"}] * 5)
    rows = decoder.decode(encode([{"a": 1, "host": 7}, {"a": 2, "host": "y"}]))
    assert (rows.columns, rows.faults) == (("a",), {})


def test_keys_that_are_data_can_be_left_out_but_not_learned():
    stream = encode({"a": i, "by_user": {f"u{i}": 1}} for i in range(6000))
    decoder = JsonDecoder(Selection(exclude=("by_user",)))
    rows = decoder.decode([*stream, b'{"a": 0, "late": 1}'])
    assert (rows.columns, len(rows.values)) == (("a", "late"), 6001)
    assert len(decoder.left_out) < 1000
    with pytest.raises(SourceError, match="more than 5,000 new fields"):
        JsonDecoder(Selection()).decode(stream)


def test_what_is_left_out_is_explained_and_carried():
    records = [
        {"id": 2**60 + i, "on": True, "tags": ["x"], "site": {"name": "é"}, "a": i, "v": [1, 2]}
        for i in range(3)
    ]
    records[1]["a"] = "NA"
    rows, decoder = decode(records, carry=True, exclude=("v",))
    assert decoder.left_out == {
        "id": "a counter",
        "on": "true or false",
        "tags": "text",
        "site.name": "text",
        "v": "excluded",
    }
    assert rows.carried.rows() == [(2**60 + i, True, '["x"]', "é", [1, 2]) for i in range(3)]


def test_columns_by_name_in_their_order_with_the_users_gaps():
    records = [{"a": -200, "on": True, "v": [1, 2, 3]}, {"a": "off", "on": False, "v": [4, 5, 6]}]
    rows, _ = decode(records, columns=("v[2]", "on", "a", "v[0]"), na=("-200", "off"))
    assert_array_equal(rows.values, [[3, 1, nan, 1], [6, 0, nan, 4]])


def test_a_misspelt_column_is_an_error():
    with pytest.raises(SourceError, match='no column matches "c"'):
        decode(USUAL, grow=False, columns=("a", "c"))
    _, growing = decode(USUAL, columns=("a", "c"))
    with pytest.raises(SourceError, match='no column matches "c"'):
        growing.check_names()
    assert growing.decode([b'{"c": 1}']).columns == ("a", "c")
    growing.check_names()


def test_a_field_with_spelled_gaps_still_refuses_other_text():
    _, decoder = decode([*USUAL, {"a": "NA", "b": 1}])
    rows = decoder.decode(encode({"a": a, "b": 1} for a in ("NA", 2, "off", ".5", True, 3.5)))
    assert_array_equal(rows.values[:, 0], [nan, 2, 0.5, 3.5])
    assert sorted(rows.faults) == [2, 4]


def test_times_and_weights():
    records = [
        {"a": 1, "at": "1970-01-01T00:01:00Z", "w": 2},
        {"a": 2, "at": 1_700_000_000_000, "w": "0.5"},
        {"a": 3, "at": "soon", "w": 1},
        {"a": 4, "at": 5},
    ]
    rows, _ = decode(records, time_column="at", weight_column="w")
    assert rows.times.tolist() == [60, 1.7e9, 5]
    np.testing.assert_array_equal(rows.weights, [2, 0.5, np.nan])  # a gap, as in any table
    assert list(rows.faults) == [2]
    assert '"soon" is not a time' in rows.faults[2]


def test_keys_that_need_escaping():
    rows, _ = decode([{'q"': 1, "\\": 2, "\n": 3, "é": 4, "": 5}] * 2)
    assert rows.values.tolist() == [[1, 2, 3, 4, 5]] * 2


def test_a_restored_decoder_has_the_same_columns():
    _, decoder = decode([{"b": 1, "s": "x", "v": [1, 2], "n": {"a": 2}}] * 2)
    other = JsonDecoder(Selection())
    other.restore(json.loads(json.dumps(decoder.state())))
    rows = other.decode(encode([{"n": {"a": 5}, "s": 4}]))
    assert rows.columns == ("b", "v[0]", "v[1]", "n.a")
    assert_array_equal(rows.values, [[nan, nan, nan, 5]])


def test_the_system_monitors_log(data):
    messages = (data / "formats" / "metrics.jsonl").read_bytes().splitlines()
    rows = JsonDecoder(Selection(columns=("metrics",))).decode(messages)
    assert rows.values.shape == (435, 9)
    assert np.isnan(rows.values).sum() == 2272 + 40 * 9
    names = ("cpu.usage", "mem.usage", "service.loop_cost_ms")
    three = rows.values[:, [rows.columns.index(f"metrics.{name}") for name in names]]
    three = three[~np.isnan(three).any(axis=1)]
    eigenvalues = np.linalg.eigvalsh(np.corrcoef(three.T))[::-1]
    assert eigenvalues == pytest.approx([1.5137194, 0.9263773, 0.5599032], abs=1e-7)


cell = st.none() | st.floats(allow_infinity=False) | st.integers(-9, 9).map(str)
inner = st.dictionaries(st.sampled_from("xy"), cell) | st.none()
record = st.fixed_dictionaries({}, optional={"a": cell, "b": cell, "o": inner})


@given(st.lists(record, max_size=60), st.integers(1, 30))
def test_values_do_not_depend_on_the_batches(records, size):
    decoder = JsonDecoder(Selection())
    for start in range(0, len(records), size):
        batch = records[start : start + size]
        rows = decoder.decode(encode(batch))
        for each, values in zip(batch, rows.values, strict=True):
            flat = {f"o.{k}": v for k, v in (each.get("o") or {}).items()}
            flat |= {key: each.get(key) for key in "ab"}
            expected = {k: float(v) for k, v in flat.items() if v is not None and v == v}
            assert {k: v for k, v in zip(rows.columns, values, strict=True) if v == v} == expected
