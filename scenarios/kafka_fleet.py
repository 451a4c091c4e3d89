"""Monitor a fleet of pumps on one topic through a kill, and name the three that are faulty."""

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
PUMPS, SECONDS, PARTITIONS = 40, 1200, 3
FAULTS = {7: ("flow", 550, -4), 18: ("vibration", 700, 3), 31: ("temperature", 950, 5)}
"""Pump -> (the sensor, the second from which it is off, by how much)."""
FLAGS = ["--by", "@key", "--follow", "--snapshots", "state", "--every", "4000"]
FLAGS += ["--emit", "episodes", "-o", "episodes.jsonl"]


def readings():
    """(seconds, pumps, sensors). Pumps differ by far more than any fault changes one."""
    rng = np.random.default_rng(0)
    causes, mixing = rng.normal(size=(SECONDS, PUMPS, 1, 2)), rng.normal(size=(PUMPS, 2, 6))
    rows = (causes @ mixing)[:, :, 0] + 0.3 * rng.normal(size=(SECONDS, PUMPS, 6))
    for pump, (sensor, start, size) in FAULTS.items():
        rows[start:, pump, SENSORS.index(sensor)] += size
    return rows + rng.uniform(20, 80, (PUMPS, 6))


def produce(broker, rows, seconds, start):
    for partition in range(PARTITIONS):
        sent = [
            (second, pump) for second in seconds for pump in range(partition, PUMPS, PARTITIONS)
        ]
        records = (dict(zip(SENSORS, rows[place].tolist(), strict=True)) for place in sent)
        values = [json.dumps(record).encode() for record in records]
        keys = [f"pump-{pump}".encode() for _, pump in sent]
        broker.produce("pumps", values, partition, [start + second for second, _ in sent], keys)


def follow(url, folder, rows, ending):
    """Run the monitor until it reports so many rows, then send it the signal `ending`."""
    command = [sys.executable, "-m", "stream_pca", "monitor", url, *FLAGS]
    print(f"\n$ stream-pca monitor {url} {' '.join(FLAGS)}", flush=True)
    log, deadline = folder / "log", time.monotonic() + PATIENCE
    with log.open("w") as errors, subprocess.Popen(command, cwd=folder, stderr=errors) as process:
        try:
            while f" {rows:,} rows" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            process.send_signal(ending)
    print(log.read_text(), end="")


def main():
    if reason := unavailable():
        sys.exit(reason)
    rows, start = readings(), time.time() - SECONDS
    print("Starting a Kafka broker on loopback...", flush=True)
    with Broker() as broker, tempfile.TemporaryDirectory() as name:
        url, folder = broker.url(broker.create_topic(PARTITIONS, "pumps")), Path(name)
        produce(broker, rows, range(760), start)
        follow(url, folder, 28_000, signal.SIGKILL)
        print("\nkill -9, during one fault and at the start of another.")
        produce(broker, rows, range(760, SECONDS), start)
        follow(url, folder, PUMPS * SECONDS, signal.SIGTERM)
        records = [*map(json.loads, (folder / "episodes.jsonl").read_text().splitlines())]
    episodes = {(record["key"], record["episode"]): record for record in records}
    named = sorted((key, record["culprit"]) for (key, _), record in episodes.items())
    print(f"\nNamed: {named}")
    assert named == sorted((f"pump-{pump}", sensor) for pump, (sensor, *_) in FAULTS.items())


if __name__ == "__main__":
    main()
