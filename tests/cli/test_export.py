import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

from stream_pca import StreamingPCA, load


@pytest.fixture
def pca(cli, rows):
    pca = StreamingPCA(3, standardize=True, whiten=True, align="rotate")
    for part in (rows[:10], rows[10:]):
        pca.partial_fit(part, columns=["a", "=b", "c,c", "d"]).save("m.npz")
    return load("m.npz")


def test_loadings(cli, pca):
    cli("export", "m.npz", "-o", "l.csv")
    table = pl.read_csv("l.csv")
    assert table.columns == ["feature", "pc1", "pc2", "pc3"]
    assert table["feature"].to_list() == ["a", "'=b", "c,c", "d"]
    np.testing.assert_array_equal(table[:, 1:], pca.components_.T)


def test_other_kinds_of_loadings(cli, pca, rows):
    cli("export", "m.npz", "-o", "l.csv", "--kind", "correlation")
    scores = (rows - pca.mean_) / pca.scale_ @ pca.components_.T
    np.testing.assert_allclose(pl.read_csv("l.csv")[:, 1:], np.corrcoef(rows.T, scores.T)[:4, 4:])
    assert "cos2" in cli("export", "m.npz", "-o", "l.csv", "--kind", "cos", status=2).err
    assert ".csv" in cli("export", "m.npz", "-o", "b.json", "--kind", "cos2", status=2).err


@pytest.mark.parametrize("name", ["b.json", "b.npz"])
def test_the_basis_is_enough_to_project(cli, pca, rows, name):
    cli("export", "m.npz", "-o", name)
    basis = json.loads(Path(name).read_text()) if name == "b.json" else dict(np.load(name))
    assert list(basis["features"]) == ["a", "=b", "c,c", "d"]
    np.testing.assert_array_equal(basis["components"], pca.components_)
    np.testing.assert_allclose((rows - basis["mean"]) @ basis["projection"], pca.transform(rows))


def run_onnx(rows):
    onnx.checker.check_model("p.onnx", full_check=True)
    return onnxruntime.InferenceSession("p.onnx").run(["scores"], {"rows": rows})[0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_onnx_agrees_with_onnxruntime(cli, pca, rows, dtype, tolerance):
    cli("export", "m.npz", "-o", "p.onnx", "--dtype", dtype)
    np.testing.assert_allclose(run_onnx(rows.astype(dtype)), pca.transform(rows), atol=tolerance)


def test_onnx_in_float32_loses_nothing_to_a_large_mean(cli, rows):
    far = (rows + 1e6).astype(np.float32)
    pca = StreamingPCA(2).fit(far.astype(float))
    pca.save("m.npz")
    cli("export", "m.npz", "-o", "p.onnx")
    np.testing.assert_allclose(run_onnx(far), pca.transform(far.astype(float)), atol=1e-4)


def test_mistakes(cli, pca, monkeypatch):
    assert ".onnx" in cli("export", "m.npz", "-o", "b.txt", status=2).err
    assert "also an input" in cli("export", "m.npz", "-o", "m.npz", status=2).err
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert '"onnx" extra' in cli("export", "m.npz", "-o", "p.onnx", status=1).err
