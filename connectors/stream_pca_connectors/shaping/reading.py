"""A source's batches as numbers: each reading's key, time and cells. And back to labels."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl

from stream_pca_connectors.cells import DATE, GapCodes, is_text
from stream_pca_connectors.keys import Keys, key_text, looked_up
from stream_pca_connectors.names import find_name, places_of, unnamed
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Kind, Selection, is_clock, like_epochs, matching
from stream_pca_connectors.shaping.options import MICROSECONDS, Shaping
from stream_pca_connectors.shaping.state import Floats, Indices, Mask, Rows
from stream_pca_connectors.shaping.steps import Cells
from stream_pca_connectors.tables.series import factorized, to_times
from stream_pca_connectors.times import not_a_time, to_seconds
from stream_pca_connectors.wording import listed, quoted

MOST_TAGS = 4096
_UNWANTED, _UNTAGGED = -1, -2
_PLAIN_TIME = re.compile(
    r"(.*\.|_|@)?(event_?)?(time(_?stamp)?|date_?time|ts|t)(_?(s|ms|us|ns|utc))?", re.IGNORECASE
)
_DAY = re.compile(r"\d{4}-\d\d-\d\d( 00:00:00)?")
_SERIAL_DAYS = 32_874, 54_789
"""From 1990 to 2050, as spreadsheets count."""


class Numbering(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))

    def of(self, names: Iterable[str]) -> Indices:
        return looked_up(self, [*names])


class ReadingParser:
    def __init__(self, options: Shaping, selection: Selection) -> None:
        self._options, self._selection, self._gaps = options, selection, GapCodes(selection.na)
        self.keys, self.columns = Numbering(), Numbering()
        self.left_out: dict[str, str] = {}
        """The tags that are not wanted, and why."""
        self.time_column = selection.time_column
        """Empty if there is none, and None until that is known."""
        self.numeric = {*selection.needs, *selection.known}
        """The tags that have had a number."""
        self.named, self._counters = True, np.empty(0, bool)
        self._verbatim = options.of_source(selection).verbatim
        self._choice = Selection(selection.columns, selection.exclude, known=options.rate)

    def keys_of(self, batch: Batch) -> Indices:
        if (by := batch.by) is None:
            return np.full(len(batch), self.keys[""])
        numbers = np.bincount(by.codes, minlength=len(by.texts))
        present = np.flatnonzero(numbers)
        numbers[present] = self.keys.of(by.texts[present].tolist())
        return numbers.take(by.codes)

    def times_of(self, batch: Batch) -> Floats | None:
        """In seconds: by the column that is named or is plainly a time, or else the source's."""
        if self._selection.time_column:
            return batch.times
        carried = pl.DataFrame() if batch.carried is None else batch.carried
        if self.time_column is None:
            self.time_column = self._clock_among(carried, stamped=batch.times is not None)
        if self.time_column not in carried.columns:
            return np.full(len(batch), np.nan) if self.time_column else batch.times
        times, odd = to_times(cells := carried[self.time_column], ".", self._gaps)
        return times if odd is None else np.array([*map(to_seconds, cells)], float)

    def _clock_among(self, carried: pl.DataFrame, *, stamped: bool) -> str:
        others = [*self._verbatim, *matching(self._selection.exclude, carried.columns)]
        filled = (cells.drop_nulls() for cells in carried.drop(others, strict=False))
        firsts = {cells.name: cells[0] for cells in filled if len(cells)}
        found = [name for name, cell in firsts.items() if self._tells_time(name, cell)]
        if stamped:  # they are overruled only by what cannot be anything else
            plain = filter(_PLAIN_TIME.fullmatch, found)
            found = [name for name in plain if like_epochs([to_seconds(str(firsts[name])) or 0])]
        vague = all(_DAY.fullmatch(str(firsts[name])) for name in found)
        for name, cell in () if stamped else firsts.items():
            seconds, sought = to_seconds(str(cell)), self._options.regroups and not found
            rival = vague and (sought or is_clock(name, [1e9])) and not isinstance(cell, timedelta)
            if seconds is None and rival and DATE.match(str(cell)):
                raise SourceError(
                    f"column {quoted(name)}: {not_a_time(str(cell))}; write each reading's date "
                    "and time in one column, in either form"
                )
            if found == [name] and _SERIAL_DAYS[0] < (seconds or 0) < _SERIAL_DAYS[1]:
                raise SourceError(
                    f"column {quoted(name)}: {cell} may be a spreadsheet's days; write them as ISO "
                    "dates, or if they are seconds, name the column with --time-column"
                )
        if len(found) > 1 or (self._options.regroups and not (found or stamped)):
            choice = f", from {listed(map(quoted, found))}" if found else ""
            step = next(s for s in ("resample", "pivot", "rate") if getattr(self._options, s))
            raise SourceError(
                f"--{step} needs each reading's time; name it with --time-column{choice}"
            )
        return found[0] if found else ""

    def _tells_time(self, name: str, cell: object) -> bool:
        if _DAY.match(str(cell)):
            return to_seconds(str(cell)) is not None
        return bool((numbers := self._gaps.sample([cell])) and is_clock(name, numbers))

    def why_no_time(self, batch: Batch, reading: int) -> str:
        if batch.carried is None or (name := self.time_column or "") not in batch.carried.columns:
            return "no time"
        cell = batch.carried[name][reading]
        return (
            "no time"
            if to_seconds(cell) is not None
            else f"column {quoted(name)}: {not_a_time(cell)}"
        )

    def cells_of(self, batch: Batch) -> tuple[Cells, dict[int, str]]:
        """And what is wrong with any readings."""
        if not isinstance(batch.values, np.ndarray):
            raise SourceError("--pivot, --resample and --rate need dense rows in main memory")
        values = batch.values.astype(float, copy=False)
        if not self._options.pivot:
            self.named, columns = batch.columns is not None, self.columns.of(_names_of(batch))
            readings, places = np.nonzero(present := ~np.isnan(values))
            return Cells(readings, columns[places], values[present]), {}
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
        untagged = np.flatnonzero(present & (columns == _UNTAGGED)).tolist()
        faults = dict.fromkeys(untagged, f"column {quoted(self._options.tag)}: no tag")
        return cells, faults | self._texts_among(cells, columns, is_text(values) & (columns >= 0))

    def _texts_among(self, numbers: Cells, columns: Indices, texts: Mask) -> dict[int, str]:
        """Text from a tag that has had a number is a fault, or the number would be carried on."""
        if not texts.any() and self.numeric.issuperset(self.columns):
            return {}
        names = [*self.columns]
        since = np.array([-1 if name in self.numeric else len(texts) for name in names], np.intp)
        np.minimum.at(since, numbers.columns, numbers.readings)
        self.numeric.update(names[column] for column in np.flatnonzero(since < len(texts)))
        found = np.flatnonzero(texts)
        return {
            reading: f"tag {quoted(names[columns[reading]])} has text among its numbers; if that "
            "marks a gap, name it with --na, or leave the tag out with --exclude"
            for reading in found[found > since[columns[found]]].tolist()
        }

    def _tags_of(self, batch: Batch) -> Indices:
        name = batch.carried is not None and find_name(self._options.tag, batch.carried.columns)
        if not name or batch.carried is None:
            return np.full(len(batch), _UNTAGGED)
        written, places = factorized(batch.carried[name])
        return np.array([*map(self._column_of, map(key_text, written))], np.intp).take(places)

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

    def labelled(self, batch: Batch, rows: Rows) -> Batch:
        """The batch of these rows with their times and keys, in each form that is wanted."""
        wanted = self._selection
        moments = rows.starts.astype(np.int64).view("datetime64[us]")
        by = Keys(np.array([*self.keys], object), rows.keys) if wanted.by else None
        stamps = cache(lambda: np.datetime_as_string(moments).tolist())

        def locate(row: int) -> str:
            stamp = stamps()[row].removesuffix(".000000")
            return f"{stamp}Z" if by is None else f"{by.texts[by.codes[row]]} at {stamp}Z"

        batch = replace(batch, locate=locate, times=rows.starts / MICROSECONDS, by=by)
        if not wanted.carry:
            return batch
        carried = {self.time_column or "time": pl.Series(moments).dt.replace_time_zone("UTC")}
        if by is not None:
            parts = [by.tolist()] if len(wanted.by) == 1 else zip(*csv.reader(by), strict=True)
            for name, part in zip(wanted.by, parts, strict=True):
                if name in wanted.verbatim:
                    carried[name] = pl.Series(part, dtype=pl.String)
        return replace(batch, carried=pl.DataFrame(carried))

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
