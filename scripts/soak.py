"""Follow a topic through random kills and broker restarts, then compare with batch PCA.

python -m scripts.soak MINUTES
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from scripts.broker import PATIENCE, Broker, unavailable

WIDTH, ROUND, BAD_EVERY = 8, 1000, 199


class Soak:
    """A topic that grows by a round of messages at a time, and a consumer of it."""

    def __init__(self, broker, folder, seed=0):
        self.broker, self.folder = broker, Path(folder)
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
        names = [f"x{column}" for column in range(WIDTH)]
        messages = [json.dumps(dict(zip(names, row, strict=True))) for row in rows.tolist()]
        for place in range(BAD_EVERY, ROUND, BAD_EVERY):
            number = len(self.bad)  # the decoder refuses one kind, and the model the other
            too_large = json.dumps(dict.fromkeys(names, number) | {"x0": 1e200})
            self.bad.append(too_large if number % 2 else f"garbage {number}")
            messages.insert(place, self.bad[-1])
        return [message.encode() for message in messages]

    def _newest(self):
        return max((self.folder / "snapshots").glob("*.npz"), default=None)

    def _feed(self, consumer, wait):
        """Produce a round. Return once the consumer has saved something new, if `wait`."""
        before, deadline = self._newest(), time.monotonic() + PATIENCE
        sending = self._producer.submit(self.broker.produce, self.topic, self._round())
        while wait and self._newest() == before:
            assert consumer.poll() is None, (self.folder / "log").read_text()[-2000:]
            assert time.monotonic() < deadline, "the consumer makes no progress"
            time.sleep(0.002)
        return sending

    def live_and_die(self, restart_broker=False):
        """Run a consumer and kill it: mostly amid its work, sometimes as it starts."""
        with (
            (self.folder / "log").open("w") as log,
            ThreadPoolExecutor(1) as self._producer,
            subprocess.Popen(
                [*self.command, "--follow"], cwd=self.folder, stdout=log, stderr=log
            ) as consumer,
        ):
            try:
                working = restart_broker or self.rng.random() < 0.85
                sending = self._feed(consumer, wait=working)
                if restart_broker:
                    sending.result()
                    self.broker.restart(gently=self.restarts % 2 == 0)
                    self.restarts += 1
                    sending = self._feed(consumer, wait=True)
                time.sleep(self.rng.uniform(0, 0.03 if working else 0.7))
                assert consumer.poll() is None, (self.folder / "log").read_text()[-2000:]
            finally:
                consumer.kill()
            self.kills += 1
            sending.result()

    def check(self):
        """Read to the end. Returns the rows, and the largest relative error of an eigenvalue."""
        done = subprocess.run(
            [*self.command, "--json"], cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        result, rows = json.loads(done.stdout), np.concatenate(self.rows)
        assert result["rows"] == len(rows), (result["rows"], len(rows))
        expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
        error = np.abs(result["explained_variance"] / expected - 1).max()
        assert error < 1e-9, error
        np.testing.assert_allclose(result["mean"], rows.mean(axis=0), rtol=1e-11)
        lines = (self.folder / "dead.jsonl").read_text().splitlines()
        kept = [json.loads(line)["value"] for line in lines if line.endswith('"}')]
        assert sorted(kept) == sorted(self.bad), "dead letters are lost or repeated"
        return len(rows), error


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.soak", description=__doc__)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if reason := unavailable():
        sys.exit(reason)
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        soak = Soak(broker, folder, arguments.seed)
        deadline = time.monotonic() + 60 * arguments.minutes
        for life in itertools.count():
            soak.live_and_die(restart_broker=life % 40 == 5)
            if time.monotonic() > deadline:
                break
        rows, error = soak.check()
    print(
        f"{rows:,} rows and {len(soak.bad):,} bad messages, each counted once, through "
        f"{soak.kills:,} kills and {soak.restarts} broker restarts. "
        f"The eigenvalues are within {error:.0e} of batch PCA's."
    )


if __name__ == "__main__":
    main()
