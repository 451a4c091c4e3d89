"""A snapshot that holds rows of the data is for its owner alone."""

import os

import numpy as np
import pytest

from stream_pca import Monitor, StreamingPCA

ROWS = np.random.default_rng(0).normal(size=(333, 6))
TIMES = np.append(np.arange(332.0), 1e9)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(model, path):
    path.touch()
    model.save(path)
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(
    "options",
    [
        {"window": 50},
        {"missing": "impute"},
        {"half_life": "1m"},
        {"method": "svd"},
        {"method": "oja"},
    ],
    ids=str,
)
def test_options_that_keep_rows(tmp_path, options):
    assert mode(StreamingPCA(2, **options).fit(ROWS, times=TIMES), tmp_path / "m.npz") == 0o600


def test_a_monitor(tmp_path):
    (monitor := Monitor(StreamingPCA())).update(ROWS)
    assert mode(monitor, tmp_path / "m.npz") == 0o600


@pytest.mark.parametrize("options", [{}, {"half_life": 100, "standardize": True}], ids=str)
def test_a_bare_summary_may_be_read_by_others(tmp_path, options):
    assert mode(StreamingPCA(2, **options).fit(ROWS), path := tmp_path / "m.npz") == 0o644
    assert not any(cell.tobytes() in path.read_bytes() for cell in ROWS.ravel())
