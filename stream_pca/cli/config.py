"""Flags from a TOML file and from the environment. Flags win, and then the environment."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from stream_pca.cli import COMMANDS, command_named
from stream_pca.cli.flags import CHANGES, ListFlag
from stream_pca_connectors.wording import quoted

log = logging.getLogger("stream_pca")

PREFIX = "STREAM_PCA_"


def configurable(command: click.Command) -> None:
    """Give it `--config`, and each of its parameters a variable."""
    command.params.append(
        click.Option(
            ["--config"],
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            metavar="FILE",
            is_eager=True,
            expose_value=False,
            callback=_configure,
            help=f"Take flags from this TOML file. Variables such as {PREFIX}EVERY also set them.",
        )
    )
    for param in filter(_is_shared, command.params):
        param.envvar = PREFIX + max(_keys(param), key=len).upper().replace("-", "_")


def _is_shared(param: click.Parameter) -> bool:
    """Whether a value that is set for several commands reaches it.

    There `-k` is for the model to fit, and must not change every saved model that is opened.
    """
    return getattr(param, "heading", None) != CHANGES


def _keys(param: click.Parameter) -> list[str]:
    """As they are spelled in the usage, without dashes."""
    if isinstance(param, click.Argument):
        return [(param.metavar or str(param.name)).lower().rstrip(".")]
    return [name.lstrip("-") for name in param.opts]


def _spellings(param: click.Parameter) -> list[str]:
    return [*_keys(param), *map(_plain, param.secondary_opts)]


def _shared_keys(command: click.Command) -> set[str]:
    return {key for param in filter(_is_shared, command.params) for key in _spellings(param)}


def _plain(written: str) -> str:
    return written.lower().replace("_", "-").lstrip("-")


def _configure(ctx: click.Context, config: click.Parameter, path: Path | None) -> None:
    _check_variables({str(param.envvar) for param in ctx.command.params})
    if path is None:
        return
    import tomllib

    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path} is not TOML in UTF-8: {error}") from None
    tables = {name: document.pop(name) for name in COMMANDS if type(document.get(name)) is dict}
    params = [param for param in ctx.command.params if param is not config]
    # At the top, a key may be for the other commands that have a table.
    theirs = {key for name in tables for key in _shared_keys(command_named(name))}
    theirs -= _shared_keys(ctx.command)
    document = {key: value for key, value in document.items() if _plain(key) not in theirs}
    ctx.default_map = {}
    for table in (document, tables.get(str(ctx.command.name), {})):
        ctx.default_map |= _defaults(table, params, f"{path}: ", str(ctx.command.name))


def _defaults(
    table: Mapping[str, Any], params: list[click.Parameter], where: str, command: str
) -> dict[str, Any]:
    known = {key: param for param in params for key in _spellings(param)}
    found: dict[str, Any] = {}
    for written, value in table.items():
        if (param := known.get(key := _plain(written))) is None:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(key, known, 1))
            raise click.BadParameter(f"{where}{command} has no flag {quoted(written)}{hint}")
        if param.name in found:
            raise click.BadParameter(f"{where}{quoted(written)} is given twice")
        try:
            value = _as_typed(param, value)
        except ValueError as error:
            raise click.BadParameter(f"{where}{quoted(written)}: {error}") from None
        found[str(param.name)] = value if key in _keys(param) else not value
    return found


def _as_typed(param: click.Parameter, value: Any) -> Any:
    """What would have been typed, so that a value is checked as a flag's is."""
    if getattr(param, "is_flag", False):
        if not isinstance(value, bool):
            raise ValueError("give true or false")
        return value
    many, items = param.multiple or param.nargs < 0, value if isinstance(value, list) else [value]
    if (items is value and not many) or any(isinstance(i, bool | list | dict) for i in items):
        raise ValueError("give text or a number" + ", or an array of those" * many)
    texts = [item.isoformat() if hasattr(item, "isoformat") else str(item) for item in items]
    if "\0" in "".join(texts):
        raise ValueError("no flag can hold a NUL character")
    if items is value and isinstance(param, ListFlag):
        texts = [*map(param.whole, texts)]
    return texts if many else texts[0]


def _check_variables(known: Collection[str]) -> None:
    """Another name may be meant for another command, or be set by Kubernetes for a service."""
    for name in (name for name in os.environ if name.startswith(PREFIX) and name not in known):
        keys = (each.removeprefix(PREFIX) for each in known)
        for near in get_close_matches(name.removeprefix(PREFIX), [*keys], 1, 0.85):
            log.warning("%s sets no flag; did you mean %s%s?", name, PREFIX, near)
