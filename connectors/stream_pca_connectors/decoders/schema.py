"""Which fields of a stream of records are its columns.

No single record decides: a field holds what most of its values hold, and the first columns are
the fields that most of the first rows have.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from stream_pca_connectors.cells import GapCodes
from stream_pca_connectors.decoders.decoded import FIRST_ROWS, BadMessageError
from stream_pca_connectors.decoders.fields import (
    EMPTY,
    MAX_VECTOR,
    NUMBER,
    TEXT,
    Field,
    FieldKind,
    Row,
    value_kind,
)
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import SAMPLE_ROWS, Kind, Selection
from stream_pca_connectors.wording import quoted

log = logging.getLogger(__name__)

MAX_LATE_FIELDS = 5000
"""Numeric fields that join after the first rows. Past this, keys are data rather than names."""
MAX_LATE_LEFT_OUT = 500
"""Later fields that are left out are listed, and carried, up to this many."""
MAX_ANNOUNCED = 10
LATE = "absent from the first messages"


class Schema:
    """The fields seen so far. If the selection may `grow`, a new numeric field becomes a column."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self._grow = selection, selection.grow
        self.gaps = GapCodes(selection.na, lenient=selection.lenient)
        self.settled = False
        self.width: int | None = None
        self.fields: dict[str, Field] = {}
        self.columns: tuple[str, ...] = ()
        self.left_out: dict[str, str] = {}
        self._room, self._listed = MAX_LATE_FIELDS, MAX_LATE_LEFT_OUT
        """How many more late fields may join, and may be listed as left out."""
        self._announced = 0

    def settle(self, rows: Sequence[Row], head: Callable[[], Sequence[Row]]) -> None:
        """Take some first rows, followed by a spread of those that came with them.

        `head` gives the very first rows in order, should a column's name call for a look at them.
        """
        self.width = Counter(row.width for row in rows).most_common(1)[0][0]
        rows = [row for row in rows if row.width == self.width]
        self._vote(rows)
        first = rows[:FIRST_ROWS]
        early = Counter(name for row in first for name in row.cells)
        overall = Counter(name for row in rows for name in row.cells)
        usual = {n for n in early if 2 * early[n] > len(first) and 10 * overall[n] > len(rows)}
        if not any(self.fields[n].kind == NUMBER or self.fields[n].is_vector for n in usual):
            numeric = [n for n, f in self.fields.items() if f.kind == NUMBER or f.is_vector]
            most = max((overall[name] for name in numeric), default=0)
            usual = {name for name in overall if 2 * overall[name] > most}
        late = () if self._grow else self.fields.keys() - usual
        self._choose(list(self.fields.values()), head, set(late), final=len(first) > 1)
        # Messages with no numbers, such as a greeting, leave the choice to those that follow.
        self.settled = bool(self.columns) or self._grow
        if not self.settled:
            self.fields = {}

    def notice(self, rows: Sequence[Row]) -> bool:
        """Take later rows into account, and say whether any field has changed."""
        known = len(self.fields)
        changed = self._vote([row for row in rows if self._may_change_fields(row)])
        if not changed:
            return False
        late = set() if self._grow else {each.name for each in changed}
        self._choose(changed, lambda: rows, late, final=False)
        for each in list(self.fields.values())[known:]:
            if each.places:
                self._room -= 1
            elif self._listed:
                self._listed -= 1
            else:
                del self.fields[each.name]
                self.left_out.pop(each.name, None)
                self.left_out["..."] = "more fields than can be listed"
        if self._room < 0:
            raise SourceError(
                f"more than {MAX_LATE_FIELDS:,} new fields have appeared, such as "
                f"{quoted(self.columns[-1])}; leave such keys out with --columns or --exclude"
            )
        return any(each.name in self.fields for each in changed)

    def _may_change_fields(self, row: Row) -> bool:
        fields = self.fields
        for name, (_, value) in row.cells.items():
            each = fields.get(name)
            if each is None or (each.kind in (TEXT, EMPTY) and not each.places and value != ""):
                try:
                    self.numbers(row)
                except BadMessageError:
                    return False
                return True
        return False

    def numbers(self, row: Row) -> tuple[list[int], list[float]]:
        """The columns that a row has values for, and the values."""
        if row.width != self.width:
            this, others = (
                "an object" if width is None else f"{width:,} values"
                for width in (row.width, self.width)
            )
            raise BadMessageError(f"it holds {this} where others hold {others}")
        places: list[int] = []
        values: list[float] = []
        fields = self.fields
        if len(row.cells) > MAX_LATE_FIELDS < len(row.cells.keys() - fields.keys()):
            raise BadMessageError(f"it has more than {MAX_LATE_FIELDS:,} new fields")
        for name, (_, value) in row.cells.items():
            each = fields.get(name)
            if each is not None and each.places:
                places += each.places
                values += each.numbers(value, self.gaps)
        return places, values

    def _vote(self, rows: Sequence[Row]) -> list[Field]:
        """Count what the fields not yet learned hold. Returns the new and the changed ones."""
        before: dict[str, FieldKind | None] = {}
        for row in rows:
            for name, (path, value) in row.cells.items():
                if (each := self.fields.get(name)) is None:
                    each = self.fields[name] = Field(name, path)
                    before[name] = None
                if each.kind in (TEXT, EMPTY) and not each.places:
                    before.setdefault(name, each.kind)
                    if (kind := value_kind(value, self.gaps)) != EMPTY:
                        each.votes[kind] += 1
                        each.whole &= not isinstance(value, float)
        touched = [self.fields[name] for name in before]
        for each in touched:
            if each.votes:
                each.kind = max(each.votes, key=lambda k: (each.votes[k], k != TEXT, k == NUMBER))
        return [each for each in touched if each.kind != before[each.name]]

    def _choose(
        self,
        fields: Sequence[Field],
        head: Callable[[], Sequence[Row]],
        late: set[str],
        *,
        final: bool,
    ) -> None:
        """Make columns of those `fields` that the selection picks, but for the `late` ones."""

        def sample(name: str) -> list[float]:
            cells = (row.cells[name][1] for row in head()[:SAMPLE_ROWS] if name in row.cells)
            return self.gaps.sample(cells)

        kinds = self._kinds()
        # Where no field can join later, a name that matches none is an error at once.
        final = final and not self._grow and NUMBER in kinds.values()
        pick = self.selection.pick(kinds, sample, complete=final)
        owners = {name: (each, i) for each in fields for i, name in enumerate(each.names())}
        for each in fields:
            self.left_out.pop(each.name, None)
        columns = dict.fromkeys(self.columns)
        asked = {*self.selection.columns, *self.selection.needs, *self.selection.known}
        for name in pick.used:
            if name not in owners or name in columns:
                continue
            each, element = owners[name]
            if each.name in late and (self.settled or name not in asked):
                self._pass_over(each)
            elif len(columns) < MAX_VECTOR:
                each.elements.append(element)
                each.places.append(len(columns))
                columns[name] = None
            else:
                self.left_out[each.name] = f"past the limit of {MAX_VECTOR:,} columns"
        for name, why in pick.left_out.items():
            if name in owners:
                each = owners[name][0]
                self.left_out[name if each.places else each.name] = why
        if len(columns) > len(self.columns):
            self.columns = tuple(columns)

    def _kinds(self) -> dict[str, Kind]:
        return {
            name: each.kind if isinstance(each.kind, Kind) else NUMBER
            for each in self.fields.values()
            for name in each.names()
        }

    def check_names(self) -> None:
        self.selection.pick(self._kinds())

    def _pass_over(self, late: Field) -> None:
        if late.name not in self.left_out and self._announced < MAX_ANNOUNCED:
            self._announced += 1
            log.warning(
                "the new field %s is not being learned, since most of the first messages lack it; "
                "--missing impute or --missing zero lets new fields join",
                quoted(late.name),
            )
        self.left_out[late.name] = LATE

    def state(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "fields": [[f.name, list(f.path), f.kind, f.whole] for f in self.fields.values()],
            "columns": list(self.columns),
            "left_out": dict(self.left_out),
            "room": [self._room, self._listed],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.settled, self.width, (self._room, self._listed) = True, state["width"], state["room"]
        self.columns, self.left_out = tuple(state["columns"]), dict(state["left_out"])
        places = {name: place for place, name in enumerate(self.columns)}
        self.fields = {}
        for name, path, kind, whole in state["fields"]:
            kind = Kind(kind) if isinstance(kind, str) else kind
            each = self.fields[name] = Field(name, tuple(path), kind, whole)
            if kind == TEXT:
                each.votes[TEXT] = FIRST_ROWS
            for element, column in enumerate(each.names()):
                if column in places:
                    each.elements.append(element)
                    each.places.append(places.pop(column))
