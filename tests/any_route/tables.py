"""Generated tables as people have them, each with the rows that it should be read as."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from hypothesis import strategies as st

from stream_pca import Keyed, StreamingPCA

START = 1_000_000_000
"""In 2001, where seconds, milliseconds and the finer units are easily taken for each other."""
STAMPS = {
    "seconds": lambda seconds: seconds,
    "milliseconds": lambda seconds: seconds * 1000,
    "nanoseconds": lambda seconds: seconds * 10**9,
    "text": lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(),
    "dates": lambda seconds: datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None),
}
GAPS = {"nulls": None, "decimal code": -99.875, "whole code": -1, "word": "off"}


@dataclass(repr=False)
class Case:
    cells: dict
    """Name -> a list of plain values."""
    reading: dict
    options: dict
    features: list
    rows: np.ndarray
    weights: np.ndarray | None
    times: np.ndarray | None
    cuts: list
    """Where routes that take pieces cut the rows."""

    def __repr__(self):
        first = {name: column[:3] for name, column in self.cells.items()}
        return f"Case({len(self.rows)} rows, {first}, {self.reading}, {self.options}, {self.cuts})"

    def model(self):
        pca = StreamingPCA(**self.options)
        return Keyed(pca) if "by" in self.reading else pca

    def expected(self, own=slice(None)):
        weights, times = (None if a is None else a[own] for a in (self.weights, self.times))
        keywords = {"sample_weight": weights, "times": times, "columns": self.features}
        return StreamingPCA(**self.options).fit(self.rows[own], **keywords)

    def records(self):
        rows = zip(*self.cells.values(), strict=True)
        return [dict(zip(self.cells, row, strict=True)) for row in rows]

    def pieces(self):
        return list(map(slice, [0, *self.cuts], [*self.cuts, len(self.rows)]))


@st.composite
def cases(draw):
    rng, size = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(40, 260))
    maybe = lambda: draw(st.booleans())  # noqa: E731

    # Eighths are exact in every format. `time`, `n` and `index` only sound like bookkeeping.
    factors = rng.normal(size=(size, 2))
    signal = lambda: factors @ rng.normal(size=2) + rng.normal(size=size)  # noqa: E731
    numbers = {"a": (40 * signal()).round() / 8, "level": (5 * signal()).round().astype(int) - 95}
    for name in draw(st.sets(st.sampled_from(["time", "index", "flow [m/s]"]))):
        numbers[name] = 60 + (16 * signal()).round() / 8
    numbers = dict(sorted(numbers.items()))
    if maybe():
        numbers["n"] = rng.integers(0, 256, size)
    measures = list(numbers)
    others = {
        "id": rng.permutation(size),
        "step": np.arange(size),
        "timestamp": START + np.arange(size),
        "ok": rng.random(size) < 0.5,
        "site": rng.choice(["north", "south, east", "west"], size),
        "junk": rng.integers(0, 99, size) / 8,
    }
    numbers |= {name: column for name, column in others.items() if maybe()}
    cells = {name: column.tolist() for name, column in numbers.items()}
    reading = {"exclude": ["junk"]} if "junk" in cells else {}

    options = {"standardize": maybe(), "center": maybe()}
    options |= draw(st.sampled_from([{}, {"n_components": 2, "method": "svd", "random_state": 0}]))
    spans = [{"half_life": 50}, {"window": 30}, {"half_life": "10m"}, {"window": "20m"}]
    options |= draw(st.sampled_from([{}, *spans]))
    options["missing"] = draw(st.sampled_from(["raise", "skip", "zero", "impute"]))
    if options["missing"] != "raise":
        gap, name = GAPS[draw(st.sampled_from(list(GAPS)))], draw(st.sampled_from(measures))
        for row in rng.choice(size, size // 8, replace=False):
            cells[name][row] = gap
        numbers[name] = np.where([cell == gap for cell in cells[name]], np.nan, numbers[name])
        if gap is not None:
            reading["na"] = [gap if gap == "off" else f"{name}={gap}"]
            if gap == -99.875 and maybe():
                reading["na"] = [gap]

    times = weights = None
    if StreamingPCA(**options).options.timed or maybe():
        times = START + np.cumsum(rng.integers(0, 30, size))
        cells["when"] = list(map(STAMPS[draw(st.sampled_from(list(STAMPS)))], times.tolist()))
        reading["time_column"] = "when"
    if maybe():
        weights = rng.integers(0, 4, size)
        cells["w"], reading["weight_column"] = weights.tolist(), "w"

    cells = {name: cells[name] for name in draw(st.permutations(list(cells)))}
    features = [name for name in cells if name in measures]
    if maybe():  # by its own name, a column is taken whatever it seems to be
        features = [*reversed(features), *(name for name in ("ok", "id") if name in cells)]
        reading["columns"] = features
    rows = np.column_stack([numbers[name].astype(float) for name in features])
    cuts = sorted(draw(st.sets(st.sampled_from([1, 2, 3, 7, 20, 39]), min_size=1)))
    return Case(cells, reading, options, features, rows, weights, times, cuts)
