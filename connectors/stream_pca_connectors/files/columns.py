"""The columns of a source: chosen in its first file, and found by name in the others."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_pca_connectors.cells import Gaps, epoch_seconds, quoted
from stream_pca_connectors.files.limits import MAX_COLUMNS
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import Sample, Selection, counts_up, like_epochs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from stream_pca_connectors.decoders.json import JsonDecoder

log = logging.getLogger(__name__)

EMPTY = "empty"
ROW_NAMES = "row names or an index"
_STOPGAPS = {-99, -200, -999, -9999, -99999, -9.99, -99.9, -99.99, -999.9, -999.25, -9999.9, -32768}


def unnamed(place: int) -> str:
    return f"column_{place + 1}"


def check_width(label: str, width: int, most: int = MAX_COLUMNS) -> None:
    if width > most:
        raise SourceError(f"{label}: {width:,} columns are more than the limit of {most:,}")


def listed(names: Iterable[str], most: int = 6) -> str:
    shown = list(islice(names, most + 1))
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


class Columns:
    def __init__(self, selection: Selection) -> None:
        self.selection, self.gaps = selection, Gaps(selection.na)
        self.used: tuple[str, ...] = ()
        self.left_out: dict[str, str] = {}
        self.header: list[str] = []
        """The names of the latest text table, for a sequel that has no header of its own."""
        self.width: int | None = None
        """The length of the rows, where they have no names."""
        self.first_index: int | None = None
        """Whether LIBSVM input counts its features from 0 or from 1."""
        self._decoder: JsonDecoder | None = None
        self._decoder_state: Any = None

    def state(self) -> dict[str, Any]:
        return {
            "used": list(self.used),
            "left_out": dict(self.left_out),
            "header": self.header,
            "width": self.width,
            "first_index": self.first_index,
            "json": self._decoder.state() if self._decoder else self._decoder_state,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.used, self.left_out = tuple(state["used"]), dict(state["left_out"])
        self.header, self.width = state["header"], state["width"]
        self.first_index, self._decoder_state = state["first_index"], state["json"]

    @property
    def decoder(self) -> JsonDecoder:
        """One decoder for all JSON files, so that they agree on the columns."""
        if self._decoder is None:
            from stream_pca_connectors.decoders.json import JsonDecoder

            self._decoder = JsonDecoder(self.selection, grow=True)
            if self._decoder_state is not None:
                self._decoder.restore(self._decoder_state)
        return self._decoder

    def wanted(self, names: Iterable[str]) -> set[str]:
        """Those that would be used if they held numbers."""
        return set(self.selection.pick(dict.fromkeys(names), complete=False).used)

    def check_names(self) -> None:
        """At the end of the source: a JSON key that was asked for can no longer come."""
        if self._decoder:
            self._decoder.check_names()

    def admit(
        self, label: str, kinds: Mapping[str, str | None], sample: Sample, *, quiet: bool = False
    ) -> tuple[str, ...]:
        """Hear of a table's columns (see `Selection.pick`), and say which of them to read."""
        check_width(label, len(kinds))
        first = not self.used
        roles = filter(None, (self.selection.time_column, self.selection.weight_column))
        if not first and (lost := [name for name in roles if name not in kinds]):
            raise SourceError(f"{label}: it has no column {quoted(lost[0])}")
        try:
            pick = self.selection.pick(kinds, sample, complete=first)
        except SourceError as error:
            raise SourceError(f"{label}: {error}") from None
        if first and not pick.used:
            why = listed(f"{quoted(name)} ({why})" for name, why in pick.left_out.items())
            raise SourceError(
                f"{label}: no numeric column to use; left out: {why}. If it is misread, see "
                "--separator, --skip-lines and --format; --columns takes a column by name"
            )
        if absent := [name for name in self.used if name not in kinds]:
            names = listed(map(quoted, absent))
            if len(absent) == len(self.used):
                raise SourceError(f"{label}: it has none of the earlier files' columns ({names})")
            if not quiet:
                log.warning("%s has no column %s, so its rows have gaps there", label, names)
        self.join(
            label, [n for n in pick.used if self.left_out.get(n, EMPTY) == EMPTY], pick.left_out
        )
        if first:
            self.point_out(label, sample)
        return tuple(name for name in self.used if name in kinds) if absent else self.used

    def join(self, label: str, names: Iterable[str], left_out: Mapping[str, str]) -> None:
        if self.width is not None:
            raise SourceError(f"{label}: it has named columns, but the earlier files have none")
        known = dict.fromkeys((*self.used, *names))
        if len(known) > len(self.used):
            self.used = tuple(known)
        reasons = {
            **self.left_out,
            **left_out,
            **{n: w for n, w in self.left_out.items() if w != EMPTY},
        }
        self.left_out = {name: why for name, why in reasons.items() if name not in known}

    def point_out(self, label: str, sample: Sample) -> None:
        """Say which columns are used although they may well spoil the result."""
        if len(self.used) > 500 or self.selection.features:
            return
        rising, codes = [], {}
        for name in self.used:
            if len(values := sample(name)) < 10:
                continue
            if counts_up(values) or (like_epochs(values) and list(values) == sorted(values)):
                rising += [] if name in self.selection.columns else [quoted(name)]
            low = min(values)
            if low in _STOPGAPS and all(low != code for _, code in self.gaps.numbers):
                rest = [value for value in values if value != low]
                if len(rest) < len(values) - 1 and min(rest, default=0) > low / 2:
                    codes[low] = quoted(name)
        for name in rising[:3]:
            log.warning(
                "%s: %s rises like a counter or a clock; --exclude leaves it out", label, name
            )
        for code, name in codes.items():
            log.warning(
                "%s: %s often holds %g; if that means missing, use --na %g", label, name, code, code
            )

    def bare(self, label: str, width: int) -> None:
        """Hear of rows that have no names."""
        if self.used:
            raise SourceError(f"{label}: its columns have no names, but the earlier files' have")
        if self.width not in (None, width):
            raise SourceError(
                f"{label}: its rows have {width:,} values, but the earlier ones have {self.width:,}"
            )
        self.width = width

    def vectors(self, label: str, values: Any, locate: Callable[[int], str]) -> Batch:
        """A batch of a matrix, dense or sparse. Choosing among its columns gives them names."""
        choice, width = self.selection, values.shape[1]
        if not (self.used or choice.columns or choice.exclude or choice.time_column) and not (
            choice.weight_column or (choice.features and choice.features[0].startswith("column_"))
        ):
            self.bare(label, width)
            return Batch(values, None, locate)
        check_width(label, width)
        places = {unnamed(place): place for place in range(width)}
        if self.used and places.keys() != {*self.used, *self.left_out} - {"label"}:
            raise SourceError(f"{label}: its {width:,} unnamed columns are not the earlier files'")
        used = self.used or self.admit(label, dict.fromkeys(places), lambda _: ())

        def column(name: str) -> NDArray[np.float64]:
            cells = values[:, [places[name]]]
            return np.ravel(cells if isinstance(cells, np.ndarray) else cells.toarray()).astype(
                float
            )

        carried = None
        if choice.carry and isinstance(values, np.ndarray):
            import polars as pl

            carried = pl.DataFrame({name: values[:, places[name]] for name in self.left_out})
        return Batch(
            values[:, [places[name] for name in used]],
            used,
            locate,
            times=epoch_seconds(column(choice.time_column)) if choice.time_column else None,
            weights=column(choice.weight_column) if choice.weight_column else None,
            carried=carried if self.left_out else None,
        )

    def align(self, batch: Batch) -> Batch:
        """A reader's batch in the source's columns, with the user's codes as gaps."""
        values, names = batch.values, batch.columns
        if not isinstance(values, np.ndarray):
            if self.gaps.numbers:
                values.data = self.gaps.blank(values.data[:, None], None).ravel()
            return batch
        values = self.gaps.blank(values, names)
        if names is None:
            return replace(batch, values=values)
        if names is not self.used and names != self.used:
            values = _spread(values, names, self.used)
        return replace(batch, values=values, columns=self.used)


def _spread(values: NDArray[Any], names: Sequence[str], wanted: Sequence[str]) -> NDArray[Any]:
    places = {name: place for place, name in enumerate(wanted)}
    spread = np.full((len(values), len(wanted)), np.nan, values.dtype, order="F")
    spread[:, [places[name] for name in names]] = values
    return spread
