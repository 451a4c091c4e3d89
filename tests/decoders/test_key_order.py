"""Wide objects whose keys come in another order each time, as from a hash map."""

import json
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stream_pca_connectors.decoders.json import JsonDecoder
from stream_pca_connectors.selection import Selection

ROWS = np.random.default_rng(0).normal(size=(60, 600))


def records(shuffle):
    for number, row in enumerate(ROWS.tolist()):
        items = [(f"f{i:03}", value) for i, value in enumerate(row)]
        items = [each for item in items for each in (item, (f"unit of {item[0]}", "m"))]
        if shuffle:
            random.Random(number).shuffle(items)
        yield dict(items)


def decoded(documents):
    decoder = JsonDecoder(Selection())
    rows = decoder.decode([json.dumps(each).encode() for each in documents])
    return rows.values[:, np.argsort(rows.columns)], rows.faults, decoder


@pytest.mark.parametrize("wrap", [lambda r: r, lambda r: {"m": r}, lambda r: {"m": [r]}])
@pytest.mark.parametrize("shuffle", [False, True])
def test_they_are_put_in_order_rather_than_searched(wrap, shuffle):
    values, faults, decoder = decoded(map(wrap, records(shuffle)))
    assert_array_equal(values, ROWS)
    assert (faults, decoder._scattered) == ({}, shuffle)


def test_gaps_faults_new_fields_and_many_rows_among_them():
    documents, expected = list(records(shuffle=True)), np.c_[ROWS, np.full(60, np.nan)]
    del documents[40]["f001"]
    documents[41] |= {"f002": None, "f003": np.nan, "f004": "NA", "f005": "2.5", "new": 0.5}
    expected[40, 1], expected[41, 2:6], expected[41, -1] = np.nan, [np.nan] * 3 + [2.5], 0.5
    documents[42]["f000"] = "text"
    values, faults, _ = decoded([*documents[:50], documents[50:], 7])
    assert_array_equal(values, np.delete(expected, 42, axis=0))
    assert sorted(faults) == [42, 51]
