"""`stream-pca show`."""

from __future__ import annotations

from pathlib import Path

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.messages import say


@click.command("show", cls=flags.Command)
@click.argument("model", type=Path)
@flags.key_flag
@flags.json_flag
@flags.change_flags
def command(model: Path, key: str | None, as_json: bool, changes: Given) -> None:
    """Print the result that a model holds.

    MODEL is a snapshot, or a folder of them (the newest). Of many keys it gives a table, the most
    unusual first.
    """
    from stream_pca.basis.solving import wild_rows_warning
    from stream_pca.cli.report import print_result
    from stream_pca.estimator import StreamingPCA
    from stream_pca.stored import load_model

    pca, history = load_model(model, key, **changes)
    # A model warns as it solves, and a saved one has solved already.
    if isinstance(pca, StreamingPCA) and (wild := wild_rows_warning(pca.basis, pca.options)):
        say(f"warning: {wild}")
    print_result(pca, history, json=as_json)
