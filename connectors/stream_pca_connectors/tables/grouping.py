"""Noticing, in the first rows, a label that divides them into groups that should not be pooled."""

from __future__ import annotations

import logging
import random
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.cells import DATE, GapCodes
from stream_pca_connectors.protocol import Batch
from stream_pca_connectors.selection import LABELS, Selection
from stream_pca_connectors.wording import printable, quoted

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_PASSED, _MOST_LOOKS = 16_000, 50_000, 2000
"""It stops looking once it has gathered so many rows, or been shown so many rows or batches."""
_MOST_LABELS, _MOST_FEATURES = 8, 32
_RUN, _RUNS = 100, 40
"""Of a large batch, so many runs of so many rows are taken, since it may be sorted by the label."""
_FIRST_VERDICT, _FEWEST_ROWS, _FEWEST_EACH = 500, 100, 3


class Grouping:
    """Gathers some rows while it is `looking`, and suggests `--by` at most once."""

    def __init__(self, selection: Selection) -> None:
        # The tags of `--pivot`, which are the `texts`, explain long-form readings by design.
        settled = selection.by or selection.texts or selection.needs or selection.known
        self.looking: bool = selection.advise and not settled
        self._gaps = GapCodes(selection.na)
        self.forget()

    def forget(self) -> None:
        self._blocks: list[NDArray[np.float64]] = []
        self._labels: dict[str, list[Any]] = {}
        self._rows, self._passed, self._due = 0, 0, _FIRST_VERDICT

    def candidates(self, left_out: Mapping[str, str]) -> list[str]:
        labels = (name for name, why in left_out.items() if why in LABELS)
        return [*labels][:_MOST_LABELS] if self.looking else []

    def see(self, batch: Batch, columns: Mapping[str, Any]) -> None:
        """`columns` are the batch's `candidates`, as lists, arrays or series."""
        if not (self.looking and columns and len(batch)):
            return
        values, runs = batch.values, _runs(len(batch))
        places = list(range(0, values.shape[1], -(-values.shape[1] // _MOST_FEATURES) or 1))
        parts = (values[run, places] for run in runs)
        block = np.concatenate([p if isinstance(p, np.ndarray) else p.toarray() for p in parts])
        block = self._gaps.blank(block, batch.columns and [batch.columns[p] for p in places])
        if self._blocks and self._blocks[0].shape[1] != len(places):
            self.forget()
        self._blocks.append(block.astype(float))
        for name, column in columns.items():
            labels = self._labels.setdefault(name, [])
            labels += [None] * (self._rows - len(labels))
            for run in runs:
                labels += _listed(getattr(column, "iloc", column)[run])
        self._rows, self._passed = self._rows + len(block), self._passed + len(batch)
        enough = self._rows >= _MOST_ROWS or self._passed >= _MOST_PASSED
        if enough or len(self._blocks) >= _MOST_LOOKS:
            self.finish()
        elif self._rows >= self._due:
            self._due = 2 * self._rows
            self._judge()

    def finish(self) -> None:
        """No more rows will come."""
        if self.looking and self._rows >= _FEWEST_ROWS:
            self._judge()
        self.looking = False
        self.forget()

    def _judge(self) -> None:
        values = np.concatenate(self._blocks)
        shares = {name: _share(values, labels) for name, labels in self._labels.items()}
        if shares[name := max(shares, key=shares.__getitem__)] > 0.5 and values.shape[1] > 1:
            self.looking = False
            log.warning(
                "column %s explains most of the variance, so the components will mostly tell its "
                "values apart; --by %s keeps a model for each",
                quoted(name),
                printable(shlex.quote(name)),
            )


def _runs(rows: int) -> list[slice]:
    """One from each stretch, at an uneven pace, so as not to keep time with a round of devices."""
    if rows <= _RUN * _RUNS:
        return [slice(None)]
    stretch, chance = rows // _RUNS, random.Random(0)
    starts = (run * stretch + chance.randint(0, stretch - _RUN) for run in range(_RUNS))
    return [slice(start, start + _RUN) for start in starts]


def _listed(cells: Any) -> list[Any]:
    """The labels among some cells, and None for the others."""
    convert = getattr(cells, "to_pylist", None) or getattr(cells, "to_list", None)
    cells = convert() if convert else cells.tolist() if isinstance(cells, np.ndarray) else cells
    return [cell if type(cell) in (str, bool) and cell != "" else None for cell in cells]


def _share(values: NDArray[np.float64], labels: list[Any]) -> float:
    """Adjusted R², of the columns as they are or standardized, whichever is more.

    Rare labels are left out, or one wild row with a label of its own would explain everything.
    """
    codes = {label: code for code, label in enumerate(dict.fromkeys([None, *labels]))}
    if len(codes) < 3 or DATE.match(str([*codes][1])):
        return 0.0
    groups = np.fromiter(map(codes.__getitem__, labels), np.intp, len(labels))
    common = np.flatnonzero((groups > 0) & (np.bincount(groups)[groups] >= _FEWEST_EACH))
    if len(common) < max(_FEWEST_ROWS, len(values) / 2):
        return 0.0
    with np.errstate(all="ignore"):
        found = np.array([_variances(cells, groups[common]) for cells in values[common].T])
        within, total = found[np.isfinite(found).all(axis=1) & (found[:, 1] > 0)].T
        if not len(total):
            return 0.0
        return float(1 - min(np.mean(within / total), within.sum() / total.sum()))


def _variances(cells: NDArray[np.float64], groups: NDArray[np.intp]) -> tuple[float, float]:
    """Unbiased: within the groups, and overall."""
    cells, groups = cells[present := np.isfinite(cells)], groups[present]
    counts = np.bincount(groups)
    if (freedom := len(cells) - np.count_nonzero(counts)) < _FEWEST_ROWS // 2:
        return np.nan, np.nan
    cells = cells - cells[0]
    rest = cells - (np.bincount(groups, cells) / counts)[groups]
    return float(rest @ rest / freedom), float(cells.var(ddof=1))
