"""Follow a topic, kill the consumer, and see the same command count every row once."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from scripts.broker import PATIENCE, Broker, unavailable

SENSORS = ["flow", "pressure", "temperature", "speed", "torque", "vibration"]
FLAGS = ["-k", "2", "--follow", "--snapshots", "models", "--every", "2000", "--json"]


def readings(count):
    """Six sensors that follow two hidden causes."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(count, 2)) * [3, 1.5]
    return 50 + causes @ rng.normal(size=(2, 6)) + 0.3 * rng.normal(size=(count, 6))


def produce(broker, rows):
    records = (dict(zip(SENSORS, row, strict=True)) for row in rows.tolist())
    broker.produce("sensors", [json.dumps(record).encode() for record in records])


def follow(url, folder, rows, ending):
    """Run the consumer until it has saved so many rows, then send it the signal `ending`."""
    command = [sys.executable, "-m", "stream_pca", "fit", url, *FLAGS]
    print(f"\n$ stream-pca fit {url} {' '.join(FLAGS)}", flush=True)
    latest, deadline = folder / "models" / "latest.json", time.monotonic() + PATIENCE
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as consumer:
        try:
            while not latest.exists() or json.loads(latest.read_text())["rows"] < rows:
                assert consumer.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            consumer.send_signal(ending)
        return consumer.communicate()[0]


def main():
    if reason := unavailable():
        sys.exit(reason)
    rows = readings(10_000)
    print("Starting a Kafka broker on loopback...", flush=True)
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        url = broker.url(broker.create_topic(3, "sensors"))
        produce(broker, rows[:5000])
        print("5,000 readings are in 3 partitions.")
        follow(url, Path(folder), 4000, signal.SIGKILL)
        print("\nkill -9, with 1,000 readings not yet in a snapshot.")
        broker.produce("sensors", [b"not a reading"])
        produce(broker, rows[5000:])
        print("5,000 more arrive, and one message that is no reading.")
        result = json.loads(follow(url, Path(folder), 10_000, signal.SIGTERM))
    expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1][:2]
    print(
        f"\nstreamed   {result['rows']:,} rows, variances {np.array(result['explained_variance'])}"
    )
    print(f"batch PCA  {len(rows):,} rows, variances {expected}")
    assert result["rows"] == len(rows)
    np.testing.assert_allclose(result["explained_variance"], expected, rtol=1e-10)


if __name__ == "__main__":
    main()
