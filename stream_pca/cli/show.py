"""`stream-pca show`."""

from __future__ import annotations

from pathlib import Path

import click

from stream_pca.cli import flags
from stream_pca.history import load_model


@click.command("show")
@click.argument("model", type=Path)
@flags.json_flag
def command(model: Path, as_json: bool) -> None:
    """Print the result that a model holds.

    MODEL is a snapshot, or a folder of them (the newest).
    """
    from stream_pca.cli.report import print_result

    print_result(*load_model(model), as_json=as_json)
