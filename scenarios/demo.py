"""Stream a space shuttle's sensor readings through the command, stopping once on the way.

The data is UCI's Statlog (Shuttle) set, as river ships it.
"""

import gzip
import json
import shlex
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

SHUTTLE = distribution("river").locate_file("river/datasets/shuttle.csv.gz")
FIT = "fit shuttle.csv -k 4 --standardize --exclude anomaly --snapshots models --every 10000"


def stream_pca(arguments, folder, **streams):
    print(f"\n$ stream-pca {arguments}", flush=True)
    command = [sys.executable, "-m", "stream_pca", *shlex.split(arguments)]
    return subprocess.run(command, cwd=folder, check=True, **streams)


def main():
    header, *lines = gzip.decompress(SHUTTLE.read_bytes()).splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        readings = folder / "shuttle.csv"
        print(
            f"A shuttle's nine sensors will log {len(lines):,} readings. 20,000 have come so far."
        )
        readings.write_bytes(header + b"".join(lines[:20_000]))
        stream_pca(FIT, folder, stdout=subprocess.DEVNULL)

        print("\nThe rest arrive. The same command goes on from its last snapshot.")
        with readings.open("ab") as file:
            file.writelines(lines[20_000:])
        stream_pca(FIT, folder)

        stream_pca("transform models shuttle.csv -o scores.csv", folder)
        scores = (folder / "scores.csv").read_text().splitlines()
        print(*scores[:4], "...", sep="\n")
        result = json.loads((folder / "models/latest.json").read_text())

    rows = np.loadtxt(lines, delimiter=",")[:, :9]
    exact = np.linalg.eigvalsh(np.corrcoef(rows.T))[::-1][:4]
    error = np.abs(result["explained_variance"] - exact).max()
    print(
        f"\nBatch PCA of all {len(rows):,} rows in NumPy gives the same variances, to {error:.0e}."
    )
    assert result["rows"] == len(rows) == len(scores) - 1
    assert error < 1e-10
    print("\nTo watch a live stream in your browser, with faults as they happen:\n\n    make live")


if __name__ == "__main__":
    main()
