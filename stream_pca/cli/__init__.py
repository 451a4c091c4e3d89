"""The `stream-pca` command. A module named in `COMMANDS` has a click `command`."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import click

from stream_pca.cli.messages import failures_explained, show_logs

COMMANDS = (
    "fit",
    "show",
    "transform",
    "export",
    "merge",
)


class Commands(click.Group):
    """Imports only the command that is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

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
    if hasattr(sys.stdout, "reconfigure"):  # a column's name must not fail a narrow locale
        sys.stdout.reconfigure(errors="backslashreplace")
    commands(prog_name="stream-pca", max_content_width=100)
