"""The groups of flags that commands share.

Each group is a decorator. It hands the command one dict, of the flags that were given.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import click
from click.core import ParameterSource

from stream_pca.errors import OptionError
from stream_pca.keyed.options import KeyOptions
from stream_pca.methods import METHODS
from stream_pca.service.options import HttpOptions, RunOptions
from stream_pca_connectors.opening import OUTPUT_FORMATS
from stream_pca_connectors.options import flag, options_of
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.shaping.options import Shaping
from stream_pca_connectors.sources import source_modules

F = TypeVar("F", bound=Callable[..., Any])
Given = dict[str, Any]


class Flag(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)


class ListFlag(Flag):
    """Takes commas or repeats. An item that holds a comma goes in double quotes, as in CSV."""

    def value_from_envvar(self, ctx: click.Context) -> Any:
        """Click would split it at each space, which a column's name may hold."""
        value = self.resolve_envvar_value(ctx)
        return value and [value]

    @staticmethod
    def whole(item: str) -> str:
        return '"' + item.replace('"', '""') + '"'

    def split(self, texts: Iterable[str]) -> tuple[str, ...]:
        items: list[str] = []
        for text in texts:
            if self.name == "na" and re.fullmatch(r"-?\d+,\d\d?", text):
                raise click.BadParameter(
                    f"{text} could be one code or two; write {text.replace(',', '.')}, "
                    "or repeat --na"
                )
            try:
                items += next(csv.reader([text], skipinitialspace=True)) or [text]
            except csv.Error:  # a line break, which only a whole name can hold
                items.append(text)
        return tuple(items)


def _group(key: str, heading: str, flags: dict[str, dict[str, Any]]) -> Callable[[F], F]:
    def collect(ctx: click.Context, param: click.Parameter, value: Any) -> None:
        given, name = ctx.params.setdefault(key, {}), str(param.name)
        if ctx.get_parameter_source(name) is not ParameterSource.DEFAULT:
            given[name] = param.split(value) if isinstance(param, ListFlag) else value

    def decorate(command: F) -> F:
        for names, settings in reversed(flags.items()):
            command = click.option(
                *names.split(),
                cls=ListFlag if settings.get("multiple") else Flag,
                heading=heading,
                callback=collect,
                expose_value=False,
                **settings,
            )(command)
        return command

    return decorate


def _declare(item: Field[Any], hint: Any) -> tuple[str, dict[str, Any]]:
    name = flag(item.name)
    kind = get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
    settings = {"help": item.metadata["help"], "metavar": item.metadata.get("metavar")}
    if kind is bool:
        return f"{name}/--no-{name[2:]}", settings
    if get_origin(kind) is tuple:
        return name, settings | {"multiple": True}
    choices = item.metadata.get("choices")
    plain = kind if kind in (int, float) else str
    settings["type"] = click.Choice(choices) if choices else plain
    return name, settings | {"default": item.default, "show_default": item.default is not None}


def flags_of(
    options: Any, key: str, heading: str, only: Collection[str] | None = None
) -> Callable[[F], F]:
    """A flag for each `option` of a dataclass."""
    chosen = (item for name, item in options_of(options).items() if only is None or name in only)
    hints = get_type_hints(options)
    return _group(key, heading, dict(_declare(item, hints[item.name]) for item in chosen))


def _components(text: str) -> int | float | str | None:
    try:
        if text in ("all", "mle"):
            return None if text == "all" else text
        if text.endswith("%"):
            return None if float(text[:-1]) == 100 else float(text[:-1]) / 100
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        why = f"{text!r} is not a count, a share such as 0.95 or 95%, mle, or all"
        raise click.BadParameter(why) from None


_OF_A_RESULT: dict[str, dict[str, Any]] = {
    "-k --n-components": {
        "type": _components,
        "metavar": "K",
        "help": "Components to keep: a count, a share of the variance such as 0.95, mle to choose "
        "by Minka's evidence, or all, as a new model does.",
    },
    "--center/--no-center": {"help": "Subtract the mean, as a new model does."},
    "--standardize/--no-standardize": {"help": "Divide each column by its standard deviation."},
    "--whiten/--no-whiten": {"help": "Give the scores unit variance."},
}
CHANGES = "In place of the model's own"
change_flags = _group("changes", CHANGES, _OF_A_RESULT)
"""Gives `changes`, for `stored.load_model`."""

model_flags = _group(
    "model",
    "The model",
    {
        **_OF_A_RESULT,
        "--method": {
            "type": click.Choice(["auto", *METHODS]),
            "help": "auto, the default, is exact up to 4,096 features or rows, and svd beyond.",
        },
        "--half-life": {
            "metavar": "ROWS|TIME",
            "help": "Forget gradually: a row's weight halves after this long.",
        },
        "--window": {"metavar": "ROWS|TIME", "help": "Use exactly the last rows: 10000, or 1h."},
        "--missing": {
            "type": click.Choice(["skip", "impute", "zero", "raise"]),
            "help": "What to do about gaps. By default incomplete rows are skipped, unless they "
            "are most of the rows.",
        },
        "--outliers": {
            "type": click.Choice(["keep", "skip"]),
            "help": "skip leaves wild rows out, and counts them. By default they are kept.",
        },
        "--align": {
            "type": click.Choice(["sign", "rotate", "none"]),
            "help": "How each basis is matched to the one before. By default, by sign.",
        },
        "--random-state": {"type": int, "metavar": "SEED", "help": "Seeds the wide methods."},
    },
)
"""Gives `model`: arguments of `StreamingPCA`. See `models.build_model`."""

effort_flags = _group(
    "model",
    "The model",
    {
        "--refresh": {
            "type": float,
            "metavar": "SHARE",
            "help": "--scores may use the last basis until this share of the rows is new. "
            "By default 0.02; 0 solves for every batch.",
        },
        "--passes": {
            "type": int,
            "metavar": "N",
            "help": "Read wide files at most N times. By default, until the result has converged.",
        },
    },
)
"""Adds to `model` the options that may differ from those of a snapshot."""


def reading_flags(command: F) -> F:
    """Gives `reading`: the options of `open_source`."""
    for module in reversed(source_modules().values()):
        heading = module.TITLE[0].upper() + module.TITLE[1:]
        command = flags_of(module.Options, "reading", heading)(command)
    command = flags_of(Shaping, "reading", "Shaping")(command)
    return flags_of(Selection, "reading", "Columns")(command)


def run_flags(*only: str) -> Callable[[F], F]:
    """Gives `running`: fields of `RunOptions`, all of them unless some are named."""
    names, http = only or options_of(RunOptions).keys(), options_of(HttpOptions).keys()
    running = flags_of(RunOptions, "running", "Running", {*names} - http)
    serving = flags_of(RunOptions, "running", "Serving", {*names} & http)
    return lambda command: running(serving(command))


def refuse_clashes(subject: str, clashes: Mapping[str, object]) -> None:
    """`clashes` says of each thing that `subject` rules out whether it was asked for."""
    for clash, asked in clashes.items():
        if asked:
            raise OptionError(f"{subject} does not go with {clash}")


def from_flag(text: str) -> Callable[[F], F]:
    return click.option("--from", "start_from", type=Path, metavar="MODEL", help=text)


sources_argument = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
limit_flags = flags_of(KeyOptions, "limits", "With --by")
key_flag = click.option("--key", metavar="KEY", help="Of a model of many keys, use this one's.")
json_flag = click.option("--json/--no-json", "as_json", help="Print the result as JSON.")
format_flag = click.option(
    "--output-format",
    type=click.Choice(OUTPUT_FORMATS),
    help="By default, the file's ending, or csv.",
)
