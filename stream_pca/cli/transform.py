"""`stream-pca transform`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.live import drive
from stream_pca.cli.messages import say, say_unused
from stream_pca.cli.models import for_keys, reading_for
from stream_pca.cli.outputs import check_output, writing
from stream_pca.errors import OptionError
from stream_pca.history import History
from stream_pca.service.options import RunOptions
from stream_pca_connectors.opening import format_of
from stream_pca_connectors.protocol import Sink, Status


@click.command("transform", cls=flags.Command)
@click.argument("model", type=Path)
@flags.sources_argument
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="FILE|URL",
    help="A file or a kafka:// topic. By default, standard output.",
)
@flags.format_flag
@click.option("--inverse/--no-inverse", help="Read scores, and write the rows they stand for.")
@click.option(
    "--prune/--no-prune",
    help="From an output folder, delete what runs with these --snapshots wrote for inputs that are "
    "gone.",
)
@flags.key_flag
@flags.change_flags
@flags.run_flags("follow", "snapshots", "every", "keep", "append", "metrics_port", "metrics_host")
@flags.reading_flags
def command(
    model: Path,
    sources: tuple[str, ...],
    output: str,
    output_format: str | None,
    inverse: bool,
    prune: bool,
    key: str | None,
    changes: Given,
    running: Given,
    reading: Given,
) -> None:
    """Write the scores of each row.

    There is one row out for each row in, in order, with the columns that the model does not use
    carried along. MODEL is a snapshot, or a folder of them (the newest). An output that is a
    folder, as in -o scores/, gets one file for each input file.
    """
    options = RunOptions(**running)
    sharded = "://" not in output and (output.endswith(("/", os.sep)) or Path(output).is_dir())
    if prune and not (sharded and options.snapshots):
        raise OptionError("--prune needs an output folder, and --snapshots to tell what it wrote")
    if not sharded:
        output_format = format_of(output, output_format)
        check_output(output, sources, model, again=options.goes_on)

    from stream_pca import snapshot
    from stream_pca.jobs.projecting import KeyedProjection, Projection, Reconstruction
    from stream_pca.rows.features import columns_named
    from stream_pca.service.run import Run
    from stream_pca.stored import load_model, single

    pca, history = load_model(model, key, **changes)
    keyed = isinstance(pca, Mapping) and not inverse
    if "by" in reading and not (keyed or key):
        raise OptionError("--by needs a model of many keys, and does not go with --inverse")
    wanted = reading if inverse else reading_for(pca, history, reading, sources, *["by"] * keyed)
    kind = Reconstruction if inverse else Projection
    if keyed:
        kind = KeyedProjection
        for_keys(pca, wanted, {})  # refuses a run that could not tell them apart
    else:
        single(pca, model)
    start = History(notation={} if inverse else history.notation)
    newest = changes if model.is_dir() else None
    rows = incomplete = 0
    status = Status()
    lacking: dict[str, str] = {}

    def project(names: Sequence[str], sink: Sink, written: str, options: RunOptions) -> int:
        nonlocal rows, incomplete, status
        with sink:
            job = kind(pca, sink, written, newest=newest)
            with Run(names, job, options, wanted, start=start) as run:
                drive(run, prints_rows=output == "-")
                status = run.source.status()
        rows += run.tracker.progress.rows
        incomplete += run.tracker.progress.skipped_rows
        lacking.update(status.left_out if written == "npy" else {})
        return run.tracker.progress.rows

    if sharded:
        from stream_pca.cli.sharding import for_each_file

        work = snapshot.packed([pca.state(), history.notation, inverse])
        for_each_file(project, work, sources, Path(output), output_format, options, wanted, prune)
    else:
        sink = writing(output, sources, output_format, options, reading)
        project(sources, sink, format_of(output, output_format), options)
    if incomplete:
        why = "are incomplete" + " or of a key that has no result" * keyed
        say(f"{incomplete:,} of {rows:,} rows {why}, so their results are NaN")
    say_unused(status.set_aside, status.late)
    if lacking:
        say(f"a .npy file holds only the results, so it lacks {columns_named([*lacking])}")
