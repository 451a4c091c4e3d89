"""Options are fields of frozen dataclasses, and each is a keyword and a flag of the same name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import Field, field, fields
from typing import Any, TypeVar

from stream_pca_connectors.protocol import SourceError

T = TypeVar("T")


class CallError(SourceError, ValueError):
    """An option has a wrong value, or does not go with the source or the target."""


def option(default: Any, metavar: str | None, help: str, **more: Any) -> Any:
    """A field that users set. `more` may hold its `choices`, or say that it is `secret`."""
    metadata = {"help": help, "metavar": metavar, **more}
    return field(default=default, repr=not more.get("secret"), metadata=metadata)


def options_of(group: Any) -> dict[str, Field[Any]]:
    return {item.name: item for item in fields(group) if "help" in item.metadata}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def build(group: type[T], keywords: Mapping[str, Any]) -> T:
    """The group, with those of the keywords that are its options."""
    values: dict[str, Any] = {}
    for name, item in options_of(group).items():
        if (value := keywords.get(name)) is not None:
            if isinstance(item.default, tuple):  # a lone string must not be taken letter by letter
                value = tuple(map(str, [value] if isinstance(value, str | int | float) else value))
            values[name] = value
    try:
        return group(**values)
    except ValueError as error:
        raise CallError(str(error)) from error
