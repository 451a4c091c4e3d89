"""A record's fields by dotted name, and what each holds."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

import msgspec

from stream_pca_connectors.cells import GapCodes, to_boolean
from stream_pca_connectors.decoders.decoded import BadMessageError, position_names
from stream_pca_connectors.names import element_names
from stream_pca_connectors.selection import Kind
from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:
    import polars as pl

MAX_DEPTH = 32
MAX_FIELDS = 100_000
MAX_VECTOR = 1_000_000
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"

NUMBER, TEXT, BOOLEAN, EMPTY = Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN, Kind.EMPTY
FieldKind = Kind | int
"""One of the above, or the length of a vector."""
KeyPath = tuple[str | int, ...]
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NUMERIC = {int, float, type(None)}
_MAY_BE_BOOLEAN = (BOOLEAN, EMPTY)
"""A field that was asked for by name may become a column before it has had a value."""


@dataclass(frozen=True)
class Row:
    cells: dict[str, tuple[KeyPath, Any]]
    width: int | None
    """The number of values in a row that is an array; None for an object."""


@dataclass
class Field:
    name: str
    path: KeyPath
    kind: FieldKind = EMPTY
    whole: bool = True
    """Whether its numbers have all been integers."""
    votes: Counter[FieldKind] = field(default_factory=Counter)
    elements: list[int] = field(default_factory=list)
    """Which of its values are learned: [0] for a scalar that is."""
    places: list[int] = field(default_factory=list)
    """The columns that they go to."""
    spelled: bool = False
    """Whether it has had a gap or a number spelled as only `cells` can read it, such as "NA"."""

    @property
    def is_vector(self) -> bool:
        return isinstance(self.kind, int)

    def names(self) -> list[str]:
        if isinstance(self.kind, int):
            return element_names(self.name, self.kind)
        return [self.name]

    def numbers(self, value: Any, gaps: GapCodes) -> list[float]:
        """What a record's `value` puts in this field's columns."""
        if not self.is_vector:
            return [self._number(value, gaps)]
        if not isinstance(value, list):
            if math.isnan(self._number(value, gaps)):
                return [math.nan] * len(self.elements)
            value = [value]
        if len(value) != self.kind:
            raise BadMessageError(
                f"{quoted(self.name)} has {len(value):,} values where others have {self.kind:,}; "
                "if it is no vector, --exclude it"
            )
        return [self._number(value[i], gaps) for i in self.elements]

    def _number(self, value: Any, gaps: GapCodes) -> float:
        number, advice = None, ""
        if value is None:
            return math.nan
        if isinstance(value, str):
            number, advice = gaps.number(value), "; if it marks a gap, name it with --na"
            if number is None and self.kind in _MAY_BE_BOOLEAN:
                number = to_boolean(value)
            elif number is not None and not self.is_vector and not _JSON_NUMBER.fullmatch(value):
                self.spelled = True
        elif isinstance(value, bool):
            number = float(value) if self.kind in _MAY_BE_BOOLEAN or gaps.lenient else None
        elif isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1024):
            number = float(value)
        if number is None:
            raise BadMessageError(
                f"column {quoted(self.name)}: {quoted(value)} is not a number{advice}"
            )
        return number


def value_kind(value: Any, gaps: GapCodes) -> FieldKind:
    if type(value) is float and value == value:
        return NUMBER
    if isinstance(value, list):
        texts = sum(
            value_kind(v, gaps) in (TEXT, BOOLEAN) for v in value if type(v) not in _NUMERIC
        )
        return len(value) if 2 * texts < len(value) else TEXT
    if isinstance(value, bool):
        return BOOLEAN
    if isinstance(text := value, str) and (value := gaps.number(text)) is None:
        return TEXT if to_boolean(text) is None else BOOLEAN
    return EMPTY if value is None or value != value else NUMBER


def plain(value: Any) -> Any:
    """What NumPy and pandas put in a dict."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if hasattr(value, "__float__") else str(value)


def records_of(document: Any) -> list[Any]:
    """An object or an array is a record, and an array of those is many."""
    many = isinstance(document, list) and (not document or isinstance(document[0], dict | list))
    return document if many else [document]


def row_of(record: Any, names: Sequence[str]) -> Row:
    """`names` are for the values of an array."""
    cells: dict[str, tuple[KeyPath, Any]] = {}
    if isinstance(record, dict):
        _flatten(((key, key, value) for key, value in record.items()), (), cells)
        return Row(cells, None)
    if not isinstance(record, list):
        raise BadMessageError("it is neither an object nor an array")
    if len(record) > MAX_FIELDS:
        raise BadMessageError(f"it has more than {MAX_FIELDS:,} values")
    if names and len(record) != len(names):
        raise BadMessageError(f"it has {len(record)} values for {len(names)} --message-fields")
    places = range(len(record))
    _flatten(zip(position_names(len(record), names), places, record, strict=True), (), cells)
    return Row(cells, len(record))


def _flatten(
    items: Iterable[tuple[str, str | int, Any]],
    above: KeyPath,
    cells: dict[str, tuple[KeyPath, Any]],
) -> None:
    if len(above) >= MAX_DEPTH:
        raise BadMessageError(TOO_DEEP)
    for name, key, value in items:
        path, kind = (*above, key), type(value)
        if kind is dict or kind is list:
            if not value:
                value = None
            elif kind is dict:
                _flatten(((f"{name}.{k}", k, v) for k, v in value.items()), path, cells)
                continue
            elif not {dict, list}.isdisjoint(map(type, value)):
                _flatten(((f"{name}[{i}]", i, v) for i, v in enumerate(value)), path, cells)
                continue
            elif len(value) > MAX_VECTOR:
                raise BadMessageError(f"{quoted(name)} has more than {MAX_VECTOR:,} values")
        if name in cells:
            raise BadMessageError(f"two of its fields have the name {quoted(name)}")
        cells[name] = path, value
        if len(cells) > MAX_FIELDS:
            raise BadMessageError(f"it has more than {MAX_FIELDS:,} fields")


def carried_frame(
    fields: Sequence[Field], cells: Mapping[str, list[Any]], verbatim: Collection[str]
) -> pl.DataFrame | None:
    """Each field in the type that it has held so far, or as text where a value does not fit."""
    import polars as pl

    def series(each: Field) -> pl.Series:
        column = cells[each.name]
        types = set(map(type, column)) - {type(None)}
        if each.name in verbatim:
            if types == {int}:
                with contextlib.suppress(TypeError, OverflowError):
                    return pl.Series(column, dtype=pl.Int64).cast(pl.String)
            return pl.Series(column if types <= {str} else [*map(_text, column)], dtype=pl.String)
        with contextlib.suppress(TypeError, OverflowError, msgspec.ValidationError):
            if each.kind == BOOLEAN and types <= {bool}:
                return pl.Series(column, dtype=pl.Boolean)
            if each.kind == NUMBER and types <= {int, float}:
                whole = each.whole and float not in types
                return pl.Series(column, dtype=pl.Int64 if whole else pl.Float64)
            if each.is_vector and types <= {list}:
                vectors = msgspec.convert(column, list[list[float | None] | None])
                return pl.Series(vectors, dtype=pl.List(pl.Float64))
        if types - {str}:
            column = [
                cell if cell is None or type(cell) is str else msgspec.json.encode(cell).decode()
                for cell in column
            ]
        return pl.Series(column, dtype=pl.String)

    return pl.DataFrame({each.name: series(each) for each in fields}) if fields else None


def _text(cell: Any) -> str | None:
    if isinstance(cell, int | str):
        return str(cell).lower() if type(cell) is bool else str(cell)
    if cell is None or isinstance(cell, float):
        return None if cell is None or cell != cell else str(cell)
    cell = msgspec.to_builtins(cell, str_keys=True, enc_hook=plain)
    return msgspec.json.encode(cell).decode() if isinstance(cell, list | dict) else _text(cell)
