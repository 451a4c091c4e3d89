"""`stream-pca merge`."""

from __future__ import annotations

from pathlib import Path

import click

from stream_pca.cli import flags
from stream_pca.cli.outputs import check_output, save


@click.command("merge")
@click.argument("models", metavar="MODEL...", type=Path, nargs=-1, required=True)
@click.option(
    "-o", "--output", type=Path, required=True, metavar="MODEL", help="Save the result here."
)
@flags.json_flag
def command(models: tuple[Path, ...], output: Path, as_json: bool) -> None:
    """Join models that have learned different rows.

    Each MODEL is a snapshot, or a folder of them (the newest). Models that share rows or differ
    in their options are refused.
    """
    from stream_pca.cli.report import print_result
    from stream_pca.service.merging import merge_snapshots

    check_output(output, (), *models)
    pca, history = merge_snapshots(models)
    save(pca.state(), history, output)
    print_result(pca, history, json=as_json)
