"""One table gives the same columns and the same model by any route, under every option."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, note, settings

from stream_pca_connectors.files import reader
from tests.any_route import routes
from tests.any_route.tables import cases

GROUPS = {
    "memory": lambda _: routes.IN_MEMORY,
    "files": lambda _: routes.FILES,
    "containers": lambda _: routes.CONTAINERS,
    "dask": lambda _: routes.DASK,
    "topics": lambda request: routes.topics(request.getfixturevalue("broker")),
}


def assert_same_model(pca, expected):
    names = pca.basis.feature_names
    if names and not names[0].startswith("column_"):
        assert names == expected.basis.feature_names
    for count in ("n_rows_seen_", "n_samples_seen_", "n_skipped_rows_", "gap_counts_"):
        np.testing.assert_array_equal(getattr(pca, count), getattr(expected, count), count)
    ours, theirs = (
        (basis.components.T * basis.explained_variance) @ basis.components
        for basis in (pca.basis, expected.basis)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-8 * expected.explained_variance_[0])
    np.testing.assert_allclose(pca.mean_, expected.mean_, atol=1e-8)


@pytest.mark.parametrize("examples", [15, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("group", GROUPS)
def test_any_route(group, examples, request, monkeypatch):
    monkeypatch.setattr(reader, "PART", 700)
    chosen, taken = GROUPS[group](request), set()

    @settings(max_examples=examples // 3 + 5 if group in ("topics", "containers") else examples)
    @given(cases())
    def law(case):
        expected = case.expected()
        for name, route in chosen.items():
            note(name)
            with tempfile.TemporaryDirectory() as folder:
                if (pca := route(case, Path(folder))) is not None:
                    assert_same_model(pca, expected)
                    taken.add(name)

    law()
    assert taken == chosen.keys()


@pytest.mark.parametrize("examples", [3, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("group", GROUPS)
def test_each_key_has_the_model_of_its_rows_alone(group, examples, request, monkeypatch):
    monkeypatch.setattr(reader, "PART", 700)
    bare = re.compile("arrays?|sparse|npy|libsvm|dask array|(raw|float).*")
    if group == "containers":
        bare = re.compile("(?!arff|sqlite|hugging face).*")
    chosen = {name: way for name, way in GROUPS[group](request).items() if not bare.fullmatch(name)}
    taken = set()

    @settings(max_examples=examples)
    @given(cases().filter(lambda case: len(case.rows) > 100))
    def law(case):
        keys = np.random.default_rng(0).choice(["pump 7", "south, east"], len(case.rows))
        case.cells["device"], case.reading["by"] = keys.tolist(), ["device"]
        for name, route in chosen.items():
            note(name)
            with tempfile.TemporaryDirectory() as folder:
                if (fleet := route(case, Path(folder))) is not None:
                    assert sorted(fleet) == ["pump 7", "south, east"]
                    for key, pca in fleet.items():
                        assert_same_model(pca, case.expected(keys == key))
                    taken.add(name)

    law()
    assert taken == chosen.keys()
