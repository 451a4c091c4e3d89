"""Column names: the ones that are made up, and finding columns by them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence


def unnamed(place: int) -> str:
    return f"column_{place + 1}"


def element_names(vector: str, length: int) -> list[str]:
    return [f"{vector}[{index}]" for index in range(length)]


def vector_name(columns: Sequence[str] | None) -> str | None:
    """The name of the one vector that these columns are the elements of, if they are.

    >>> vector_name(["v[0]", "v[1]"]), vector_name(["v[0]", "w"])
    ('v', None)
    """
    name = columns[0].removesuffix("[0]") if columns else ""
    return name if columns and list(columns) == element_names(name, len(columns)) else None


def places_of(wanted: Iterable[Hashable], given: Iterable[Hashable]) -> list[int]:
    """Where each wanted column is among the given ones; -1 if it is absent.

    >>> places_of("cax", "abc")
    [2, 0, -1]
    """
    places = {name: place for place, name in enumerate(given)}
    return [places.get(name, -1) for name in wanted]


def find_name(term: str, names: Collection[str]) -> str | None:
    """The name that the user means: that very one, or the only one that differs just in case.

    >>> find_name("pump", ["Pump", "a"]), find_name("pump", ["Pump", "PUMP"])
    ('Pump', None)
    """
    if term in names:
        return term
    term = term.strip().casefold()
    alike = [name for name in names if name.casefold() == term]
    return alike[0] if len(alike) == 1 else None


def distinct(written: Iterable[str]) -> list[str]:
    """A table's names, with none empty or repeated.

    >>> distinct(["a", "", "a"])
    ['a', 'column_2', 'a_2']
    """
    names: dict[str, None] = {}
    copies: dict[str, int] = {}
    for place, text in enumerate(written):
        name = stem = " ".join(text.split()) or unnamed(place)
        while name in names:
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        names[name] = None
    return list(names)
