"""The wheel and a git URL install outside the checkout, and each missing extra is named."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.files.formats import X, hdf5, written, zarr_array
from tests.on_kafka.reading import numbered

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installed(request, environment):
    """Runs the programs of an environment that has the package, and no extra."""

    def run(program, *arguments, cwd=environment, status=0):
        command, alone = [environment / "bin" / program, *arguments], {"PYTHONPATH": ""}
        done = subprocess.run(
            command, cwd=cwd, env=os.environ | alone, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    origin = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        run("pip", "wheel", "--no-deps", ROOT)
        [origin] = environment.glob("*.whl")
    run("pip", "install", "--no-compile", origin)
    yield run
    run("pip", "uninstall", "--yes", "stream-pca")


def test_the_command_gives_the_published_result(installed, data):
    arrests = data / "published" / "USArrests.csv"
    printed = installed("stream-pca", "fit", arrests, "-k", "4", "--standardize", "--json")
    deviations = np.sqrt(json.loads(printed.stdout)["explained_variance"])
    np.testing.assert_allclose(deviations, [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=5e-8)


def test_files_are_read_and_resumed(installed, tmp_path):
    for name in ("a.npz", "a.safetensors", "a.mat", "a.arff", "a.db"):
        call = ["fit", written(tmp_path, name), "--snapshots", tmp_path / f"{name}.d", "--json"]
        for _ in range(2):
            assert json.loads(installed("stream-pca", *call).stdout)["rows"] == len(X)


def test_every_kafka_codec_is_read(installed, broker):
    topic = broker.create_topic()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        broker.produce(topic, numbered(range(1000)), compression_type=codec)
    printed = installed("stream-pca", "fit", broker.url(topic), "--json")
    assert json.loads(printed.stdout)["rows"] == 4000


def test_each_missing_extra_is_named(installed, tmp_path):
    hdf5(tmp_path / "a.h5", {"x": X})
    zarr_array(tmp_path / "a.zarr", X)
    np.savetxt(tmp_path / "a.csv", X, delimiter=",")
    installed("stream-pca", "fit", "a.csv", "-o", "m.npz", cwd=tmp_path)
    for extra, arguments in {
        "hdf5": ["fit", "a.h5"],
        "zarr": ["fit", "a.zarr"],
        "plot": ["plot", "m.npz", "-o", "m.png"],
        "onnx": ["export", "m.npz", "-o", "m.onnx"],
        "dask": ["fit", "a.csv", "--workers", "2"],
    }.items():
        message = installed("stream-pca", *arguments, cwd=tmp_path, status=1).stderr
        assert f'"{extra}" extra' in message
        assert "Traceback" not in message
    for extra in ("river", "sklearn", "dask", "plot"):
        message = installed("python", "-c", f"import stream_pca.{extra}", status=1).stderr
        assert f'"{extra}" extra' in message
