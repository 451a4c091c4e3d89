"""The `stream-pca` command. A module named in `COMMANDS` has a click `command`."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from functools import cache
from importlib import import_module
from typing import Any

import click

from stream_pca.cli.messages import SIGNALLED, failures_explained, show_logs

COMMANDS = (
    "fit",
    "show",
    "transform",
    "export",
    "merge",
    "compare",
    "monitor",
    "plot",
    "serve",
)


@cache
def command_named(name: str) -> click.Command:
    from stream_pca.cli.config import configurable

    command: click.Command = import_module(f"{__name__}.{name}").command
    configurable(command)
    return command


class Commands(click.Group):
    """Imports only the command that is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_named(cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        with show_logs(), failures_explained():
            return super().invoke(ctx)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stream-pca", prog_name="stream-pca")
def commands() -> None:
    """Streaming PCA that equals batch PCA, on files and Kafka topics.

    \b
      stream-pca fit readings.csv -k 3 --standardize -o model.npz
      stream-pca transform model.npz readings.csv -o scores.parquet
      stream-pca fit kafka://localhost:9092/sensors -k 5 --follow --snapshots models/
    """


def main() -> None:
    # After each product OpenBLAS's idle threads spin for 2**26 cycles or more, on the cores that
    # the parsers need. A short spin frees them and, unlike one thread, keeps a wide solve parallel.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Nearly all objects are those of imports, which live to the end: looking for garbage among
    # them, during the run or on exit, is wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Buffered even under PYTHONUNBUFFERED, where a write to a pipe may be partial without an error.
    # And a column's name must not fail on a narrow locale.
    sys.stdout = os.fdopen(
        sys.stdout.fileno(),
        "w",
        encoding=sys.stdout.encoding,
        errors="backslashreplace",
        closefd=False,
    )
    # By default SIGTERM runs no clean-up, and would leave a half-written file behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNALLED + number))
    commands(prog_name="stream-pca", max_content_width=100)
