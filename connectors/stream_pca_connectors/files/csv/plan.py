"""Which columns of a text table or a sheet are read, and how its pieces become a batch."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.cells import is_number, to_boolean
from stream_pca_connectors.files.csv.decimals import by_name, find_decimals
from stream_pca_connectors.files.csv.dialect import LineError, Record
from stream_pca_connectors.files.csv.layout import Layout
from stream_pca_connectors.files.reader import Context
from stream_pca_connectors.names import element_names, places_of
from stream_pca_connectors.protocol import Batch, SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS, Kind
from stream_pca_connectors.tables.vectors import to_matrix
from stream_pca_connectors.wording import quoted

log = logging.getLogger(__name__)


@dataclass
class Piece:
    """Some rows of the columns that a plan asks for."""

    values: NDArray[np.float64]
    lines: Callable[[], Sequence[int] | NDArray[np.intp]]
    """For each row, the number of lines above it. Only messages need them."""
    times: NDArray[np.float64] | None = None
    texts: dict[int, Any] = field(default_factory=dict)
    """Place -> cells as written (None if empty), in a list or a polars series."""


class TextPlan:
    """By their places: the columns to read as `numbers`, as the `time`, and as `texts`."""

    def __init__(self, label: str, layout: Layout, context: Context, *, quiet: bool) -> None:
        self.layout, self.gaps = layout, context.columns.gaps
        self.selection = context.columns.selection
        self.gap_spellings: set[str] = set()
        """Those that the table has used so far."""
        self.repeats: list[int] = []
        """For each time that the header has come again, the number of lines above it."""
        self._label, self._context = label, context
        self._undated = 0
        self._admit(quiet)
        self.settle_decimals(())

    def settle_decimals(self, records: Sequence[Record]) -> None:
        """Find the marks in these rows if they are not yet known, and tell the source."""
        layout, context = self.layout, self._context
        marks = layout.decimals or find_decimals(records, layout.dialect, layout.names, context)
        if marks:
            layout.decimals = marks
            context.columns.note(decimals=by_name(layout.names, marks))

    def report_undated(self, label: str) -> None:
        self._undated += 1
        if self._undated <= 3:
            log.warning("%s: left out a row that has %s for a date", self._label, quoted(label))

    def _admit(self, quiet: bool) -> None:
        layout, context, choice = self.layout, self._context, self.selection
        places = {name: place for place, name in enumerate(layout.names)}
        context.header = layout.names
        context.columns.note(booleans=[n for n in places if layout.kinds[n] is Kind.BOOLEAN])
        self._booleans = set(context.columns.notation.get("booleans", ()))

        words = (n for n in places if layout.kinds[n] in (Kind.TEXT, Kind.MIXED, Kind.EMPTY))
        lengths = context.columns.text_vectors({n: layout.sample[places[n]] for n in words})
        kinds: dict[str, Kind] = {}
        for name, kind in layout.kinds.items():
            elements = element_names(name, lengths.get(name, 0))
            kinds |= dict.fromkeys(elements, Kind.NUMBER) or {name: kind}

        def sample(name: str) -> list[float]:
            if name not in places:
                return []
            values = map(self.converter(places[name]), layout.sample[places[name]][:SAMPLE_ROWS])
            return [value for value in values if value is not None and not math.isnan(value)]

        self._used = context.columns.admit(self._label, kinds, sample, quiet=quiet)
        taken = {name.rpartition("[")[0] for name in self._used if name not in places}
        self._vectors = {name: (places[name], n) for name, n in lengths.items() if name in taken}
        unused = (*context.columns.left_out, *(name for name in lengths if name not in taken))
        rest = {name: places[name] for name in unused if name in places}
        wanted = context.columns.wanted(places) if rest else set()
        # An empty column, or one that has only said "off", may yet turn to numbers.
        self._watched = [
            place
            for name, place in rest.items()
            if name in wanted
            and layout.kinds[name] in (Kind.EMPTY, Kind.TEXT, Kind.BOOLEAN)
            and (layout.kinds[name] is Kind.EMPTY or len(set(layout.sample[place])) < 3)
        ]
        self._verbatim = choice.verbatim_among(places)
        self._carried = [
            place
            for name, place in rest.items()
            if name in self._verbatim or (choice.carry and not layout.is_margin(place))
        ]
        self.numbers = [places[n] for n in (*self._used, choice.weight_column) if n in places]
        self.time = places[choice.time_column] if choice.time_column else None
        labels = context.columns.grouping.candidates(context.columns.left_out)
        self._labels = {name: places[name] for name in labels if name in places}

    @property
    def texts(self) -> list[int]:
        labels = self._labels.values() if self._context.columns.grouping.looking else ()
        vectors = (place for place, _ in self._vectors.values())
        return sorted({*self._watched, *self._carried, *labels, *vectors})

    def with_vectors(self, piece: Piece) -> Piece:
        """A piece of the `numbers` alone, with the elements of the vectors among them."""
        if not self._vectors:
            return piece
        names, blocks = [self.layout.names[place] for place in self.numbers], [piece.values]
        for name, (place, length) in self._vectors.items():
            matrix, fault = to_matrix(piece.texts[place], length, self.gaps)
            if fault:
                raise LineError(int(piece.lines()[fault[0]]), fault[1], name)
            names += element_names(name, length)
            blocks.append(matrix)
        wanted = filter(None, (*self._used, self.selection.weight_column))
        return replace(piece, values=np.hstack(blocks)[:, places_of(wanted, names)])

    def is_boolean(self, place: int) -> bool:
        return self.layout.names[place] in self._booleans

    def converter(self, place: int) -> Callable[[str], float | None]:
        """From a cell of this column to its number: NaN for a gap, and None for a fault."""
        number = partial(self.gaps.number, decimal=self.layout.decimal(place))
        if not self.is_boolean(place):
            return number
        return lambda cell: to_boolean(cell) if (value := number(cell)) is None else value

    def batch(
        self, parse: Callable[[], Iterable[Piece]], where: Callable[[int], str]
    ) -> Batch | None:
        """The rows that `parse` gives by this plan. It is called again if a column joins."""
        while (pieces := [p for p in parse() if len(p.values)]) and self._rejudged(pieces):
            self._admit(quiet=True)
        if not pieces:
            return None
        values, weights = _joined([piece.values for piece in pieces]), None
        if self.selection.weight_column:
            values, weights = values[:, :-1], values[:, -1]
        numberings = [piece.lines for piece in pieces]
        lines = cache(lambda: _joined([numbering() for numbering in numberings]))
        self._show_labels(pieces)
        return Batch(
            values,
            self._used,
            lambda row: where(int(lines()[row]) + 1),
            times=None if self.time is None else _joined([piece.times for piece in pieces]),
            weights=weights,
            carried=self._carried_frame(pieces) if self._carried else None,
        )

    def _show_labels(self, pieces: list[Piece]) -> None:
        for piece in pieces if self._labels else ():
            rows = Batch(piece.values[:, : len(self._used)], self._used)
            labels = {name: piece.texts.get(place) for name, place in self._labels.items()}
            self._context.columns.grouping.see(rows, labels)

    def _rejudged(self, pieces: list[Piece]) -> bool:
        """Whether a column that was left out as empty has begun to hold values."""
        layout = self.layout
        for place in self._watched:
            name = layout.names[place]
            cells = [cell for piece in pieces for cell in some_cells(piece.texts[place])]
            kind = layout.kind_of(place, cells)
            if layout.kinds[name] is Kind.EMPTY and kind is not Kind.EMPTY:
                layout.kinds[name], layout.sample[place] = kind, tuple(cells)
                return True
            if kind is Kind.NUMBER and len(set(filter(is_number, cells))) > 1:
                word = quoted(next(filter(None, layout.sample[place]), ""))
                raise SourceError(
                    f"{self._label}: column {quoted(name)} begins with {word} and turns to numbers "
                    f"later; if that means missing use --na {word}, or --exclude the column"
                )
        return False

    def _carried_frame(self, pieces: list[Piece]) -> Any:
        import polars as pl

        from stream_pca_connectors.tables.series import retyped

        columns = {}
        for place in self._carried:
            name = self.layout.names[place]
            cells = pl.concat(pl.Series(piece.texts[place], dtype=pl.String) for piece in pieces)
            typed = self.selection.typed and self.layout.kinds[name] is Kind.NUMBER
            columns[name] = retyped(cells) if typed and name not in self._verbatim else cells
        return pl.DataFrame(columns)


def _joined(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def some_cells(cells: Any) -> list[str]:
    """A few distinct cells of a list or a series."""
    distinct = cells if isinstance(cells, list) else cells.unique(maintain_order=True).head(200)
    return [cell for cell in dict.fromkeys(distinct) if cell][:200]
