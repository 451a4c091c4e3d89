"""Follow topics through random kills and broker restarts, then compare with batch PCA.

    python -m scripts.soak MINUTES

One consumer has plain rows, and one a fleet's readings, with shaping, scores and HTTP. For the last
third of the time that one is left alive, to show that its memory and open files do not grow.
"""

import argparse
import csv
import itertools
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil

from scripts.broker import PATIENCE, Broker, unavailable
from scripts.kafka_node import free_ports

WIDTH, ROUND, BAD_EVERY = 8, 1000, 199
NAMES = [f"x{column}" for column in range(WIDTH)]
PUMPS, INTERVALS, EPOCH = 6, 20, 1_700_000_000


class Soak:
    """A topic that grows by a round of messages at a time, and a consumer of it."""

    def __init__(self, broker, folder, seed=0):
        self.broker, self.folder = broker, Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.topic = broker.create_topic(3)
        self.rng = np.random.default_rng(seed)
        self.mixing = self.rng.normal(size=(WIDTH, WIDTH))
        self.rows, self.bad = [], []
        self.kills = self.restarts = 0
        self.command = [sys.executable, "-m", "stream_pca", "fit", broker.url(self.topic)]
        self.command += ["--snapshots", "snapshots", "--every", "250", "--group", self.topic]
        self.command += ["--dead-letters", "dead.jsonl"]

    def _round(self):
        rows = self.rng.normal(size=(ROUND, WIDTH)) @ self.mixing + 100
        self.rows.append(rows)
        messages = [json.dumps(dict(zip(NAMES, row, strict=True))) for row in rows.tolist()]
        for place in range(BAD_EVERY, ROUND, BAD_EVERY):
            number = len(self.bad)  # the decoder refuses one kind, and the model the other
            too_large = json.dumps(dict.fromkeys(NAMES, number) | {"x0": 1e200})
            self.bad.append(too_large if number % 2 else f"garbage {number}")
            messages.insert(place, self.bad[-1])
        return [message.encode() for message in messages]

    def _newest(self):
        latest = self.folder / "snapshots" / "latest.json"
        return latest.exists() and latest.stat().st_mtime_ns

    def _feed(self, consumer, wait):
        """Produce a round. Return once the consumer has saved something new, if `wait`."""
        before, deadline = self._newest(), time.monotonic() + PATIENCE
        sending = self._producer.submit(self.broker.produce, self.topic, self._round())
        while wait and self._newest() == before:
            assert consumer.poll() is None, (self.folder / "log").read_text()[-2000:]
            assert time.monotonic() < deadline, "the consumer makes no progress"
            time.sleep(0.002)
        return sending

    @contextmanager
    def _consumer(self):
        with (
            (self.folder / "log").open("w") as log,
            ThreadPoolExecutor(1) as self._producer,
            subprocess.Popen(
                [*self.command, "--follow"], cwd=self.folder, stdout=log, stderr=log
            ) as consumer,
        ):
            try:
                yield consumer
                assert consumer.poll() is None, (self.folder / "log").read_text()[-2000:]
            finally:
                consumer.kill()
            self.kills += 1

    def _restart_broker(self):
        self.broker.restart(gently=self.restarts % 2 == 0)
        self.restarts += 1

    def live_and_die(self, restart_broker=False):
        """Run a consumer and kill it: mostly amid its work, sometimes as it starts."""
        with self._consumer() as consumer:
            working = restart_broker or self.rng.random() < 0.85
            sending = self._feed(consumer, wait=working)
            if restart_broker:
                sending.result()
                self._restart_broker()
                sending = self._feed(consumer, wait=True)
            time.sleep(self.rng.uniform(0, 0.03 if working else 0.7))
        sending.result()

    def check(self):
        """Read to the end. Returns the rows, and the largest relative error of an eigenvalue."""
        done = subprocess.run(
            [*self.command, "--json"], cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        lines = (self.folder / "dead.jsonl").read_text().splitlines()
        kept = [json.loads(line)["value"] for line in lines if line.endswith('"}')]
        assert sorted(kept) == sorted(self.bad), "dead letters are lost or repeated"
        return self._compare(json.loads(done.stdout), np.concatenate(self.rows))

    def _compare(self, result, rows):
        assert result["rows"] == len(rows), (result["rows"], len(rows))
        expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
        error = np.abs(result["explained_variance"] / expected - 1).max()
        assert error < 1e-9, error
        np.testing.assert_allclose(result["mean"], rows.mean(axis=0), rtol=1e-11)
        return len(rows), error


class FleetSoak(Soak):
    """Each message is one reading of one pump. Its `rows` are (intervals, features, pumps)."""

    def __init__(self, broker, folder, seed=0):
        super().__init__(broker, folder, seed)
        (self.port,) = free_ports(1)
        self.command += ["--by", "pump", "--pivot", "tag:value", "--resample", "10s"]
        self.command += ["--scores", "scores.csv", "--http", str(self.port), "--every", "40"]

    def _round(self):
        start = EPOCH + 10 * INTERVALS * len(self.rows)
        rows = self.mixing @ self.rng.normal(size=(INTERVALS, WIDTH, PUMPS)) + 100
        self.rows.append(rows)
        # Pumps and partitions both take turns, so each pump's readings stay in order.
        messages = [
            json.dumps({"time": start + 10 * i + j, "pump": pump, "tag": NAMES[j], "value": value})
            for (i, j, pump), value in np.ndenumerate(rows)
        ]
        self.bad.append(f"garbage {len(self.bad)}")
        return [message.encode() for message in [*messages, self.bad[-1]]]

    def live_long(self, seconds):
        """Feed and query one consumer. Returns its (MB, open files) early on and at the end."""
        began, usage, restarts = time.monotonic(), [], self.restarts + 2
        record = json.dumps(dict.fromkeys(NAMES, 100) | {"pump": 0}).encode()
        requests = dict.fromkeys(["", "status", "model", "metrics"]) | {"transform": record}
        with self._consumer() as consumer:
            process = psutil.Process(consumer.pid)
            while (share := (time.monotonic() - began) / seconds) < 1 or len(usage) < 4:
                self._feed(consumer, wait=True).result()
                for path, body in requests.items():
                    urlopen(f"http://127.0.0.1:{self.port}/{path}", body, PATIENCE).close()
                usage.append((process.memory_info().rss / 1e6, process.num_fds()))
                if share > 0.5 and self.restarts < restarts:
                    self._restart_broker()
        _, early, _, late = (np.median(part, axis=0) for part in np.array_split(usage, 4))
        assert late[0] < 1.05 * early[0], f"memory grew from {early[0]:.0f} to {late[0]:.0f} MB"
        assert late[1] <= early[1] + 1, f"open files grew from {early[1]:.0f} to {late[1]:.0f}"
        return early, late

    def _compare(self, result, rows):
        with (self.folder / "scores.csv").open() as file:
            written = [(row["key"], row["time"]) for row in csv.DictReader(file)]
        assert len(written) == len({*written}) == len(rows) * PUMPS, "scores are lost or repeated"
        compare = super()._compare
        errors = [compare(result["keys"][str(pump)], rows[..., pump])[1] for pump in range(PUMPS)]
        return len(written), max(errors)


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.soak", description=__doc__)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if reason := unavailable():
        sys.exit(reason)
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        plain = Soak(broker, Path(folder, "plain"), arguments.seed)
        fleet = FleetSoak(broker, Path(folder, "fleet"), arguments.seed)
        deadline = time.monotonic() + 40 * arguments.minutes
        for life, soak in enumerate(itertools.cycle([fleet, fleet, plain])):
            soak.live_and_die(restart_broker=life % 40 == 5)
            if time.monotonic() > deadline:
                break
        early, late = fleet.live_long(20 * arguments.minutes)
        for name, soak in {"Plain": plain, "Fleet": fleet}.items():
            rows, error = soak.check()
            print(
                f"{name}: {rows:,} rows and {len(soak.bad):,} bad messages, each counted once, "
                f"through {soak.kills:,} kills and {soak.restarts} broker restarts. "
                f"The eigenvalues are within {error:.0e} of batch PCA's."
            )
    print(f"Memory: {early[0]:.0f}, then {late[0]:.0f} MB. Files: {early[1]:g}, then {late[1]:g}.")


if __name__ == "__main__":
    main()
