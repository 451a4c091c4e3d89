"""Reading a source to its end, for the tests of this folder."""

import time
from dataclasses import dataclass, fields

import msgspec
import numpy as np
from scipy import sparse

from stream_pca_connectors.files import FileOptions, open_files
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.sources import seek


def source(*specs, follow=False, resumable=False, position=None, **choices):
    names = {field.name for field in fields(FileOptions)}
    options = FileOptions(**{key: choices.pop(key) for key in names & choices.keys()})
    opened = open_files(
        [str(spec) for spec in specs],
        Selection(**choices),
        options,
        follow=follow,
        resumable=resumable,
    )
    if position:
        seek(opened, msgspec.msgpack.decode(msgspec.msgpack.encode(position)))
    return opened


def stacked(batches):
    """The batches' rows as one array. Columns that joined late begin with gaps."""
    blocks = [b.values.toarray() if sparse.issparse(b.values) else b.values for b in batches if b]
    width = max((block.shape[1] for block in blocks), default=0)
    padded = [np.pad(b, [(0, 0), (0, width - b.shape[1])], constant_values=np.nan) for b in blocks]
    return np.vstack(padded) if blocks else np.empty((0, 0))


@dataclass
class Table:
    batches: list
    left_out: dict
    position: dict

    @property
    def values(self):
        return stacked(self.batches)

    @property
    def columns(self):
        return self.batches[-1].columns

    def joined(self, part):
        return np.concatenate([[*getattr(batch, part)] for batch in self.batches])

    def carried(self):
        return [row for batch in self.batches for row in batch.carried.rows()]

    def places(self):
        return [batch.locate(row) for batch in self.batches for row in range(len(batch))]


def drain(opened):
    try:
        batches = [batch for batch in iter(opened.read, None) if len(batch)]
        return Table(batches, dict(opened.status().left_out), opened.position())
    finally:
        opened.close()


def read(*specs, **choices):
    return drain(source(*specs, **choices))


def await_rows(opened, count):
    """The next rows of a source that has no end, once there are at least `count`."""
    batches, deadline = [], time.monotonic() + 60
    while sum(map(len, batches)) < count:
        assert time.monotonic() < deadline
        batches.append(opened.read())
    return stacked(batches).tolist()


def matrix(rows=40, columns=3, seed=0):
    return np.random.default_rng(seed).normal(50, 20, (rows, columns)).round(2)


def lines(values, separator=",", cell=repr):
    return [separator.join(map(cell, row)) for row in np.asarray(values).tolist()]


def text(*parts):
    """Lines, and lists of lines, as a file's content."""
    return "".join(
        f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part)
    )
