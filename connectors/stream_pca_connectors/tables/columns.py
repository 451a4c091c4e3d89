"""The columns of a source: chosen in its first table, and found by name in the others."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.cells import GapCodes
from stream_pca_connectors.names import find_name, places_of, unnamed
from stream_pca_connectors.protocol import Batch, Locate, SourceError
from stream_pca_connectors.selection import (
    NOT_NUMBERS,
    SAMPLE_ROWS,
    Kind,
    Pick,
    Sample,
    Selection,
    counts_up,
    like_epochs,
    vector_lengths,
)
from stream_pca_connectors.tables.grouping import Grouping
from stream_pca_connectors.tables.notation import joined
from stream_pca_connectors.tables.vectors import usual_length
from stream_pca_connectors.times import epoch_seconds
from stream_pca_connectors.wording import listed, quoted

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.decoded import Decoded
    from stream_pca_connectors.decoders.records import RecordDecoder

log = logging.getLogger(__name__)

MAX_COLUMNS = 1_000_000
"""Of a dense table."""
_USUAL_CODES = {
    -99,
    -200,
    -999,
    -9999,
    -99999,
    -32768,
    -9.99,
    -99.9,
    -99.99,
    -999.9,
    -999.25,
    -9999.9,
}


def check_width(label: str, width: int, most: int = MAX_COLUMNS) -> None:
    if width > most:
        raise SourceError(f"{label}: {width:,} columns are more than the limit of {most:,}")


class Columns:
    """Every table of a source is announced here, and each of its batches ends in `align`.

    `new_decoder` makes the one decoder of all the source's records, should it have any.
    """

    def __init__(
        self, selection: Selection, new_decoder: Callable[[Selection], RecordDecoder] | None = None
    ) -> None:
        self.selection, self.gaps = selection, GapCodes(selection.na, lenient=selection.lenient)
        self.grouping = Grouping(selection)
        self.used: tuple[str, ...] = ()
        self.left_out: dict[str, str] = {}
        """Name -> why, for people."""
        self.empty: frozenset[str] = frozenset()
        """Those left out only until they show a number."""
        self.width: int | None = None
        """The length of the rows, where they have no names."""
        self.notation = selection.notation
        """What the model and the tables so far have settled."""
        self._matrix_names: tuple[str, ...] = ()
        self._matrix_used: tuple[str, ...] = ()
        self._new_decoder = new_decoder
        self._decoder: RecordDecoder | None = None
        self._decoder_state: Any = None

    @property
    def settled(self) -> bool:
        return bool(self.used) or self.width is not None

    def state(self) -> dict[str, Any]:
        return {
            "used": list(self.used),
            "left_out": dict(self.left_out),
            "empty": sorted(self.empty),
            "width": self.width,
            "notation": dict(self.notation),
            "json": self._decoder.state() if self._decoder else self._decoder_state,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.used, self.left_out = tuple(state["used"]), dict(state["left_out"])
        self.width, self._decoder_state = state["width"], state["json"]
        self.grouping.looking &= not self.settled
        in_version_1 = (name for name, why in self.left_out.items() if why == "empty")
        self.empty = frozenset(state.get("empty", in_version_1))
        apart = {key: state[key] for key in ("booleans", "first_index") if key in state}
        self.note(**state.get("notation", apart))

    def note(self, **settled: Any) -> None:
        """Add to the `notation`."""
        told = {key: value for key, value in settled.items() if value not in (None, [], {})}
        self.notation = joined(self.notation, told)

    def open_decoder(self) -> RecordDecoder:
        """The first call fixes its selection by the tables so far."""
        if self._decoder is None:
            assert self._new_decoder
            # A field that most of the first records lack is a column with gaps, as in any table.
            selection = self.selection if self._decoder_state else self._chosen_so_far()
            self._decoder = self._new_decoder(replace(selection, grow=True))
            self._decoder.grouping = self.grouping
            self._decoder.restore(self._decoder_state)
        return self._decoder

    def _chosen_so_far(self) -> Selection:
        declined = {name: why for name, why in self.left_out.items() if name not in self.empty}
        if not (self.selection.columns or self.selection.needs):
            declined = self.selection.notation.get("texts", {}) | declined
        declined |= self.selection.declined
        return replace(self.selection, known=self.selection.known + self.used, declined=declined)

    def take_as_features(self, names: tuple[str, ...]) -> None:
        """Before the first table: whatever these seem to be. CLOCK is a gene, not a clock."""
        if not self.used:
            self.selection = replace(self.selection, known=self.selection.known + names)

    def wanted(self, names: Iterable[str]) -> set[str]:
        """Those that would be used if they held numbers."""
        return set(self.selection.pick(dict.fromkeys(names, Kind.NUMBER), complete=False).used)

    def text_vectors(self, samples: Mapping[str, Sequence[str]]) -> dict[str, int]:
        """From the first cells of a table's text columns: those to read as vectors, how long."""
        choice, lengths = self.selection, {}
        known = vector_lengths(choice.needs or self.used or choice.known) if samples else {}
        named = {term.partition("[")[0].strip().casefold() for term in choice.columns}
        passed = {*choice.verbatim_among(samples), *choice.roles, *choice.exclude, *self.left_out}
        for name, cells in samples.items():
            asked = name in known or name.casefold() in named
            if asked or not (choice.needs or choice.columns or name in passed):
                length = usual_length(cells[:SAMPLE_ROWS], self.gaps, asked=asked)
                lengths[name] = length or known.get(name, 0)
        return {name: length for name, length in lengths.items() if length}

    def check_names(self) -> None:
        """At the end of the source: neither more rows nor a field that was asked for can come."""
        self.grouping.finish()
        if self._decoder:
            self._decoder.check_names()

    def admit(
        self, label: str, kinds: Mapping[str, Kind], sample: Sample, *, quiet: bool = False
    ) -> tuple[str, ...]:
        """Hear of a table's columns (see `Selection.pick`), and say which of them to read."""
        check_width(label, len(kinds))
        first = not self.used
        lost = [name for name in self.selection.roles if name not in kinds]
        lost += [term for term in self.selection.verbatim if find_name(term, kinds) is None]
        if lost and not first:
            raise SourceError(f"{label}: it has no column {quoted(lost[0])}")
        try:
            pick = self._chosen_so_far().pick(kinds, sample, complete=first)
        except SourceError as error:
            raise SourceError(f"{label}: {error}") from None
        if first and not pick.used:
            why = listed(f"{quoted(name)} ({why})" for name, why in pick.left_out.items())
            raise SourceError(
                f"{label}: no numeric column to use; left out: {why}. If a file is misread, see "
                "--separator, --skip-lines and --format; --columns takes a column by name"
            )
        if absent := [name for name in self.used if name not in kinds]:
            names = listed(map(quoted, absent))
            if len(absent) == len(self.used):
                raise SourceError(f"{label}: it has none of the earlier columns ({names})")
            if not quiet:
                log.warning("%s has no column %s, so its rows have gaps there", label, names)
        self._join(label, pick)
        if first:
            self._point_out(label, sample)
        return tuple(name for name in self.used if name in kinds) if absent else self.used

    def records(self, label: str, rows: Decoded) -> None:
        """Hear of rows that the decoder has made."""
        if (names := rows.columns) is None:
            return self._admit_unnamed(label, rows.values.shape[1])
        decoder = self.open_decoder()
        first, state = not self.used, decoder.state()
        if state is not self._decoder_state:  # it is renewed when any field changes
            self._join(label, Pick(names, dict(decoder.left_out), decoder.empty))
            self._decoder_state = state
        if first:
            self._point_out(label, _sample_of(rows.values, names))
        return None

    def matrix(
        self,
        label: str,
        values: Any,
        locate: Locate,
        names: Sequence[str] = (),
        labels: Mapping[str, Any] | None = None,
    ) -> Batch:
        """A batch of an array, dense or sparse. Choosing among its columns gives them names.

        The `labels` beside it, such as its rows' names, are carried and never learned.
        """
        choice, width, labels = self.selection, values.shape[1], labels or {}
        by_name = names or self.used or choice.columns or choice.exclude or choice.roles
        by_name = by_name or choice.verbatim
        if not by_name and not any(name.startswith("column_") for name in choice.needs[:1]):
            self._admit_unnamed(label, width)
            return Batch(values, None, locate, carried=_carried(labels, ()))
        check_width(label, width)
        if not names:
            names = [unnamed(place) for place in range(width)]
            if self.used and {*names} != {*self.used, *self.left_out} - {"label", *labels}:
                raise SourceError(
                    f"{label}: its {width:,} unnamed columns are not the earlier ones"
                )
        names, dense = tuple(names), isinstance(values, np.ndarray)
        if names != self._matrix_names:
            kinds = dict.fromkeys(labels, Kind.ROW_NAMES) | dict.fromkeys(names, Kind.NUMBER)
            self._matrix_used = self.admit(label, kinds, _sample_of(values, names), quiet=not dense)
            self._matrix_names = names
        used = self._matrix_used
        if not dense and len(used) < len(self.used):
            absent = listed(map(quoted, sorted({*self.used} - {*used})))
            raise SourceError(f"{label}: it has no column {absent}; --exclude what files differ in")
        if asked := [name for name in labels if name in used]:
            raise SourceError(f"{label}: {quoted(asked[0])} labels its rows, and cannot be learned")

        def column(name: str) -> NDArray[np.float64]:
            cells = labels[name] if name in labels else _dense(values[:, [names.index(name)]])
            return np.ravel(cells).astype(float)

        verbatim = choice.verbatim_among([*labels, *names]) if choice.verbatim else {}
        others = [name for name in self.left_out if (choice.carry and dense) or name in verbatim]
        carried = {name: labels[name] for name in labels if choice.carry or name in verbatim}
        if others := others and [*filter({*names}.__contains__, others)]:
            carried |= zip(others, _dense(values[:, places_of(others, names)]).T, strict=True)
        return Batch(
            values if used == names else values[:, places_of(used, names)],
            used,
            locate,
            times=epoch_seconds(column(choice.time_column)) if choice.time_column else None,
            weights=column(choice.weight_column) if choice.weight_column else None,
            carried=_carried(carried, verbatim),
        )

    def align(self, batch: Batch) -> Batch:
        """A table's batch in the source's columns, with the user's codes as gaps."""
        values, names = self.gaps.blank(batch.values, batch.columns), batch.columns
        if names is not None and names is not self.used and names != self.used:
            dtype = np.result_type(values.dtype, np.float32)
            spread = np.full((len(values), len(self.used)), np.nan, dtype, order="F")
            spread[:, places_of(names, self.used)] = values
            values = spread
        if values is batch.values and (names is None or names is self.used):
            return batch
        return replace(batch, values=values, columns=names and self.used)

    def _admit_unnamed(self, label: str, width: int) -> None:
        if self.used:
            raise SourceError(f"{label}: its columns have no names, but the earlier ones have")
        if self.width not in (None, width):
            raise SourceError(
                f"{label}: its rows have {width:,} values, but the earlier ones have {self.width:,}"
            )
        self.width = width

    def _join(self, label: str, pick: Pick) -> None:
        if self.width is not None:
            raise SourceError(f"{label}: it has named columns, but the earlier rows have none")
        known = dict.fromkeys((*self.used, *pick.used))
        if len(known) > len(self.used):
            self.used = tuple(known)
        reasons = self.left_out | pick.left_out
        self.left_out = {name: why for name, why in reasons.items() if name not in known}
        self.empty = (self.empty.difference(pick.left_out) | pick.empty).intersection(self.left_out)
        self.note(texts={name: why for name, why in self.left_out.items() if why in NOT_NUMBERS})

    def _point_out(self, label: str, sample: Sample) -> None:
        """Say which columns are used although they may well spoil the result."""
        if len(self.used) > 500 or self.selection.needs:
            return
        rising, codes, asked = [], {}, {*self.selection.columns, *self.selection.known}
        for name in self.used:
            if len(values := sample(name)) < 10:
                continue
            rises = counts_up(values) or (like_epochs(values) and list(values) == sorted(values))
            if rises and name not in asked:
                rising.append(quoted(name))
            low = min(values)
            if low in _USUAL_CODES and all(low != code for _, code in self.gaps.numbers):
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


def _carried(columns: Mapping[str, Any], verbatim: Collection[str]) -> Any:
    if not columns:
        return None
    from stream_pca_connectors.tables.series import frame_of

    return frame_of(columns, verbatim)


def _dense(values: Any) -> NDArray[Any]:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def _sample_of(values: Any, names: Sequence[str]) -> Sample:
    def sample(name: str) -> list[float]:
        cells = _dense(values[:SAMPLE_ROWS, [names.index(name)]]).ravel().tolist()
        return [cell for cell in cells if cell == cell]

    return sample
