"""`stream-pca show`."""

from __future__ import annotations

from pathlib import Path

import click

from stream_pca.cli import flags


@click.command("show")
@click.argument("model", type=Path)
@flags.key_flag
@flags.json_flag
def command(model: Path, key: str | None, as_json: bool) -> None:
    """Print the result that a model holds.

    MODEL is a snapshot, or a folder of them (the newest). Of many keys it gives a table, the most
    unusual first.
    """
    from stream_pca.cli.report import print_result
    from stream_pca.stored import load_model

    print_result(*load_model(model, key), json=as_json)
