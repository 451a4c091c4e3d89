"""The wheel and a git URL install outside the checkout, and each missing extra is named."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.files.formats import X, hdf5, written, zarr_array

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def test_installing_without_extras(data, tmp_path):
    def run(*command, status=0):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    run(sys.executable, "-m", "venv", "env")
    pip, python, command = (tmp_path / "env/bin" / name for name in ("pip", "python", "stream-pca"))
    run(pip, "wheel", "--no-deps", ROOT)
    arrests = data / "published" / "USArrests.csv"
    for origin in (*tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"):
        run(pip, "uninstall", "--yes", "stream-pca")
        run(pip, "install", "--no-compile", origin)
        printed = run(command, "fit", arrests, "-k", "4", "--standardize", "--json", "-o", "m.npz")
        deviations = np.sqrt(json.loads(printed.stdout)["explained_variance"])
        published = [1.5748783, 0.9948694, 0.5971291, 0.4164494]
        np.testing.assert_allclose(deviations, published, atol=5e-8)

    hdf5(tmp_path / "a.h5", {"x": X})
    zarr_array(tmp_path / "a.zarr", X)
    for name in ("a.npz", "a.safetensors", "a.mat", "a.arff", "a.db"):
        printed = run(command, "fit", written(tmp_path, name), "--json")
        assert json.loads(printed.stdout)["rows"] == len(X)
    for extra, arguments in {
        "hdf5": ["fit", "a.h5"],
        "zarr": ["fit", "a.zarr"],
        "plot": ["plot", "m.npz", "-o", "m.png"],
        "onnx": ["export", "m.npz", "-o", "m.onnx"],
        "dask": ["fit", arrests, "--workers", "2"],
    }.items():
        message = run(command, *arguments, status=1).stderr
        assert f'"{extra}" extra' in message
        assert "Traceback" not in message
    for extra in ("river", "sklearn", "dask", "plot"):
        assert (
            f'"{extra}" extra' in run(python, "-c", f"import stream_pca.{extra}", status=1).stderr
        )
