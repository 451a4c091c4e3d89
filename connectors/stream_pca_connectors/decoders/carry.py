"""The fields that are left out, as a data frame to carry along."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from stream_pca_connectors.decoders.fields import BOOLEAN, NUMBER, Field, plain

if TYPE_CHECKING:
    import polars as pl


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
