"""A source's batches as numbers: each reading's key, time and cells."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import polars as pl

from stream_pca_connectors.cells import GapCodes
from stream_pca_connectors.keys import key_text, looked_up
from stream_pca_connectors.names import find_name, places_of, unnamed
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Kind, Selection, is_clock, matching
from stream_pca_connectors.shaping.options import Shaping
from stream_pca_connectors.shaping.state import Floats, Indices, Mask
from stream_pca_connectors.shaping.steps import Cells
from stream_pca_connectors.tables.series import to_times
from stream_pca_connectors.wording import listed, quoted

MOST_TAGS = 4096
_UNWANTED, _UNTAGGED = -1, -2


class Numbering(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))

    def of(self, names: Iterable[str]) -> Indices:
        return looked_up(self, names.tolist() if isinstance(names, np.ndarray) else [*names])


class Reader:
    def __init__(self, options: Shaping, selection: Selection) -> None:
        self._options, self._selection, self._gaps = options, selection, GapCodes(selection.na)
        self.keys, self.columns = Numbering(), Numbering()
        self.left_out: dict[str, str] = {}
        """The tags that are not wanted, and why."""
        self.time_column = selection.time_column
        """Empty if there is none, and None until that is known."""
        self.named, self._counters = True, np.empty(0, bool)
        self._verbatim = options.of_source(selection).verbatim
        self._choice = Selection(selection.columns, selection.exclude, known=options.rate)

    def keys_of(self, batch: Batch) -> Indices:
        return np.full(len(batch), self.keys[""]) if batch.by is None else self.keys.of(batch.by)

    def times_of(self, batch: Batch) -> Floats | None:
        """In seconds. Without the source's own, those of the one column that is plainly a time."""
        if batch.times is not None:
            return batch.times
        carried = pl.DataFrame() if batch.carried is None else batch.carried
        if self.time_column is None:
            others = carried.drop(self._verbatim, strict=False)
            found = [cells.name for cells in others if self._tells_time(cells)]
            if len(found) > 1 or (self._options.regroups and not found):
                choice = f", from {listed(map(quoted, found))}" if found else ""
                step = next(s for s in ("resample", "pivot", "rate") if getattr(self._options, s))
                raise SourceError(
                    f"--{step} needs each reading's time; name it with --time-column{choice}"
                )
            self.time_column = found[0] if found else ""
        if self.time_column not in carried.columns:
            return np.full(len(batch), np.nan) if self.time_column else None
        times, odd = to_times(carried[self.time_column], ".", self._gaps)
        return times if odd is None else np.where(np.arange(len(batch)) == odd, np.nan, times)

    def _tells_time(self, cells: pl.Series) -> bool:
        first = cells.drop_nulls()[:1]
        if cells.dtype == pl.String and first.str.contains(r"^\d{4}-\d\d-\d\d").any():
            return True
        numbers = self._gaps.sample(first)
        return cells.dtype in (pl.Date, pl.Datetime) or bool(
            numbers and is_clock(cells.name, numbers)
        )

    def cells_of(self, batch: Batch) -> tuple[Cells, Indices]:
        """And the readings that have a value but no tag."""
        if not isinstance(batch.values, np.ndarray):
            raise SourceError("--pivot, --resample and --rate need dense rows in main memory")
        values = batch.values.astype(float, copy=False)
        if not self._options.pivot:
            self.named, columns = batch.columns is not None, self.columns.of(_names_of(batch))
            readings, places = np.nonzero(present := ~np.isnan(values))
            return Cells(readings, columns[places], values[present]), places[:0]
        if len(batch.columns or ()) != 1 or not find_name(self._options.value, batch.columns or ()):
            raise SourceError(
                f"{batch.locate(0)}: --pivot finds no column {quoted(self._options.value)}"
            )
        columns, values = self._tags_of(batch), values[:, 0]
        present = ~np.isnan(values)
        for tag, code in self._gaps.numbers:
            if tag and tag in self.columns:
                present &= (columns != self.columns[tag]) | (values != code)
        cells = Cells(np.arange(len(batch)), columns, values)[present & (columns >= 0)]
        return cells, np.flatnonzero(present & (columns == _UNTAGGED))

    def _tags_of(self, batch: Batch) -> Indices:
        name = batch.carried is not None and find_name(self._options.tag, batch.carried.columns)
        if not name or batch.carried is None:
            return np.full(len(batch), _UNTAGGED)
        cells = batch.carried[name].fill_null("")
        written = cells.unique(maintain_order=True)
        columns = np.array([*map(self._column_of, map(key_text, written))], np.intp)
        return np.asarray(columns[cells.cast(pl.Enum(written)).to_physical().to_numpy()])

    def _column_of(self, tag: str | None) -> int:
        if tag is None or tag in self.left_out:
            return _UNTAGGED if tag is None else _UNWANTED
        if tag not in self.columns:
            # Beside a name that is a number, no term is taken for a position.
            pick = self._choice.pick(dict.fromkeys([tag, "0"], Kind.NUMBER), complete=False)
            if why := "not in the model" if self._selection.needs else pick.left_out.get(tag):
                if len(self.left_out) < MOST_TAGS:
                    self.left_out[tag] = why
                return _UNWANTED
            if len(self.columns) >= MOST_TAGS:
                raise SourceError(
                    f"--pivot takes at most {MOST_TAGS:,} tags, and {quoted(tag)} is one too many; "
                    "choose some with --columns"
                )
        return self.columns[tag]

    def places_in(self, batch: Batch) -> Indices:
        """Where each column is in a batch that needs no pivot."""
        return np.array(places_of(self.columns, _names_of(batch)))

    @property
    def counters(self) -> Mask:
        """Whether each column is one."""
        if len(self._counters) < len(self.columns):
            named = {*matching(self._options.rate, self.columns)}
            self._counters = np.array([name in named for name in self.columns])
        return self._counters

    def reasons(self, of_source: Mapping[str, str], shown: Collection[str]) -> dict[str, str]:
        """Why columns and tags are left out."""
        reasons = dict(of_source)
        if self._options.pivot:
            roles = [*self._verbatim, self.time_column or ""]
            reasons |= {n: "not part of --pivot" for n in reasons if not find_name(n, roles)}
        if self._options.regroups and shown and (unused := {*self.columns}.difference(shown)):
            reasons |= dict.fromkeys(sorted(unused), "no numbers")
        reasons |= self.left_out
        return reasons | ({self.time_column: "the time column"} if self.time_column else {})


def _names_of(batch: Batch) -> Iterable[str]:
    return batch.columns or map(unnamed, range(batch.values.shape[1]))
