"""Whatever is done to the files, between runs and during them, each row counts once.

The model and the scores that it wrote equal one pass over the distinct rows, by key too. A run
may be refused only after something that can lose or change rows.
"""

import bz2
import gzip
import itertools
import lzma
import random
import re
import shutil
import time

import numpy as np
import polars as pl
import pytest

from stream_pca import Keyed, StreamingPCA, StreamPCAError
from stream_pca.jobs.projecting import LearningScores
from stream_pca.jobs.protocol import feed
from stream_pca.service import ticks
from stream_pca.service.options import RunOptions
from stream_pca.service.run import Run
from stream_pca_connectors.files import limits, source
from stream_pca_connectors.opening import open_sink
from stream_pca_connectors.protocol import SourceError

PACKERS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
HEADER = b"id,unit,a,b,c,d\n"


def content(path):
    packer = PACKERS.get(path.suffix)
    return packer.decompress(path.read_bytes()) if packer else path.read_bytes()


def ids_in(path):
    return {int(number) for number in re.findall(rb"(?m)^(\d+),", content(path))}


class Plant:
    """A folder of logs, an operator who tidies it, and a service that reads it."""

    def __init__(self, root, seed):
        self.random, self.root, self.data = random.Random(seed), root, root / "data"
        (self.data / "done").mkdir(parents=True)
        self.log, self.names = self.data / "log.csv", itertools.count()
        self.whole_folder, self.reckless = self.random.random() < 0.7, self.random.random() < 0.3
        self.keyed = seed % 3 == 0
        self.rows, self.backups, self.owed = [], [], set()
        self.run, self.may_be_refused, self.history = None, False, []
        self.append()
        if not self.whole_folder:  # a log's files from before the first run are not part of it
            self.catch_up()

    def files(self):
        return sorted(path for path in self.data.rglob("*") if path.is_file())

    def closed_file(self):
        return self.random.choice([path for path in self.files() if path != self.log] or [None])

    def new_lines(self):
        start = len(self.rows)
        for _ in range(self.random.choice([1, 2, 5, 30])):
            self.rows.append([self.random.gauss(0, scale) for scale in (3, 2, 1, 1)])
        self.owed |= {*range(start, len(self.rows))}
        lines = (
            ",".join(map(repr, [i, i % 3, *self.rows[i]])) for i in range(start, len(self.rows))
        )
        return "".join(f"{line}\n" for line in lines).encode()

    def append(self):
        begun = self.log.exists() and self.log.stat().st_size
        with self.log.open("ab") as file:
            file.write(HEADER * (not begun) + self.new_lines())

    def make_way(self):
        """Shift the rotated files up by one, as logrotate does."""
        numbered = [
            (int(path.name.split(".")[2]), path) for path in self.data.glob("log.csv.[0-9]*")
        ]
        for number, path in sorted(numbered, reverse=True):
            path.rename(path.with_name(path.name.replace(f".{number}", f".{number + 1}", 1)))
        return self.data / "log.csv.1"

    def rotate_by_renaming(self):
        self.log.rename(self.make_way())
        self.log.touch()

    def rotate_by_copying(self):
        shutil.copyfile(self.log, self.make_way())
        self.look_in_between()
        self.log.write_bytes(b"")

    def compress(self):
        if (path := self.closed_file()) and path.suffix not in PACKERS:
            suffix, packer = self.random.choice(list(PACKERS.items()))
            if not (packed := path.with_name(path.name + suffix)).exists():
                packed.write_bytes(packer.compress(path.read_bytes()))
                shutil.copystat(path, packed)
                self.look_in_between()
                path.unlink()

    def replace_with_a_longer_copy(self):
        longer = self.root / "longer"
        longer.write_bytes((self.log.read_bytes() or HEADER) + self.new_lines())
        longer.replace(self.log)

    def new_name(self, like):
        suffix = like.suffix * (like.suffix in PACKERS)
        return (
            self.random.choice([self.data, self.data / "done"]) / f"f{next(self.names)}.csv{suffix}"
        )

    def add_a_file(self):
        unended = self.random.random() < 0.3
        self.new_name(self.log).write_bytes((HEADER + self.new_lines())[: -1 if unended else None])

    def move(self):
        if path := self.closed_file():
            path.rename(self.new_name(path))

    def back_up(self):
        path = self.random.choice(self.files())
        if path != self.log or self.reckless:
            self.backups.append((path, path.read_bytes()))

    def restore(self):
        if self.backups:
            path, saved = self.random.choice(self.backups)
            self.may_be_refused |= path == self.log  # it may be only the start of what was read
            self.new_name(path).write_bytes(saved)

    def delete(self):
        if not (path := self.closed_file()):
            return
        if self.reckless:
            self.may_be_refused = True
            self.owed -= ids_in(path)
        else:
            self.catch_up()
        path.unlink()

    def edit(self):
        lines = self.log.read_bytes().splitlines(keepends=True)
        if self.reckless and len(lines) > 40:
            self.catch_up()
            self.may_be_refused = True
            lines[self.random.randrange(1, len(lines))] += b"# checked\n"
            (edited := self.root / "edited").write_bytes(b"".join(lines))
            edited.replace(self.log)

    def start(self, *, follow):
        self.sink = open_sink(str(self.root / "scores.csv"), append=True)
        pca = Keyed(StreamingPCA(2)) if self.keyed else StreamingPCA(2)
        reading = {"by" if self.keyed else "exclude": "unit"}
        self.job = LearningScores(pca, self.sink, "csv", protective=False)
        options = RunOptions(follow, self.root / "snapshots", every=self.random.choice([3, 20]))
        self.run = Run(
            [str(self.data if self.whole_folder else self.log)], self.job, options, reading
        )
        try:
            self.run.__enter__()
        except BaseException:
            self.run = None
            raise

    def go_on(self):
        if self.run is None or self.run.ended:
            self.kill()
            self.start(follow=self.random.random() < 0.6)
        self.run.advance()

    def look_in_between(self):
        if self.run and self.random.random() < 0.5:
            self.go_on()

    def kill(self):
        """With some rows learned and written since the last snapshot, perhaps."""
        if self.run is None:
            return
        try:
            if not self.run.ended and (batch := self.run.source.read(4)) and not batch.provisional:
                feed(self.job, self.run.source, batch)
        finally:
            self.run.__exit__()
            self.sink.close(failed=True)
            self.run = None

    def catch_up(self):
        self.kill()
        self.start(follow=False)
        self.run.finish()
        self.kill()

    def act(self):
        acts = [self.append, self.go_on] * 3 + [self.kill, self.compress, self.delete, self.edit]
        acts += [self.rotate_by_renaming, self.rotate_by_copying, self.replace_with_a_longer_copy]
        if self.whole_folder:
            acts += [self.add_a_file, self.move, self.back_up, self.restore]
        elif self.reckless:
            acts.remove(self.delete)  # without it, nothing shows which files came after it
        self.history.append((act := self.random.choice(acts)).__name__)
        act()

    def check(self):
        ids = pl.read_csv(self.root / "scores.csv")["id"].to_list()
        assert len(ids) == len({*ids}), self.history
        assert {*ids} >= self.owed, self.history
        assert self.job.pca.n_rows_seen_ == len(ids)
        for key, pca in self.job.pca.items() if self.keyed else [(None, self.job.pca)]:
            if len(own := [i for i in ids if key in (None, str(i % 3))]) > 3:
                variances = np.linalg.eigvalsh(np.cov(np.array(self.rows)[own].T))[:1:-1]
                np.testing.assert_allclose(pca.explained_variance_, variances)


@pytest.fixture
def hasty(monkeypatch):
    """Small blocks, and no waiting."""
    monkeypatch.setattr(limits, "BLOCK", 1024)
    monkeypatch.setattr(ticks, "IDLE_SECONDS", 0.002)
    monkeypatch.setattr(source, "_POLL", 0.001)
    monkeypatch.setattr(source, "_REST", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(s, marks=pytest.mark.slow) for s in range(10, 200))]
)
def test_any_history_equals_one_pass(tmp_path, seed):
    plant = Plant(tmp_path, seed)
    try:
        for _ in range(40):
            plant.act()
            time.sleep(0.001)
        plant.catch_up()
    except (SourceError, StreamPCAError) as refusal:
        assert plant.may_be_refused, (refusal, plant.history)
        assert any(cause in str(refusal) for cause in ("edited since", "is gone", "went away"))
    else:
        plant.check()
    finally:
        if plant.run:
            plant.run.__exit__()
