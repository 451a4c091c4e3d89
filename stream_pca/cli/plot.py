"""`stream-pca plot`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.running import INHERITED, check_output, drive, reading_for
from stream_pca.errors import OptionError
from stream_pca.service.options import RunOptions

if TYPE_CHECKING:
    from stream_pca.jobs.protocol import Job


@click.command("plot", cls=flags.Command)
@click.argument("model", type=Path)
@click.argument("sources", metavar="[SOURCE...]", nargs=-1)
@click.option(
    "-o", "--output", type=Path, required=True, metavar="FILE", help="A .png, .svg or .pdf."
)
@click.option(
    "--only",
    type=click.Choice(["scree", "loadings", "scores", "history"]),
    multiple=True,
    help="Draw just this; repeat for several. By default, all that apply.",
)
@click.option(
    "--episode",
    type=click.IntRange(1),
    metavar="NUMBER",
    help="Draw this episode of a saved monitor instead, from the SOURCE that it read.",
)
@flags.key_flag
@flags.reading_flags
def command(
    model: Path,
    sources: tuple[str, ...],
    output: Path,
    only: tuple[str, ...],
    episode: int | None,
    key: str | None,
    reading: Given,
) -> None:
    """Draw a model: the scree plot and the loadings.

    With a SOURCE, also the scores of its rows. Where MODEL is a folder of snapshots, also how the
    variances and the subspace moved.
    """
    if "scores" in only and not sources:
        raise OptionError("scores need rows; name a SOURCE after the model")
    if episode and (only or not sources):
        raise OptionError("--episode needs the SOURCE that the monitor read, and takes no --only")
    check_output(output, sources, model)

    from stream_pca.plot import canvas, loadings, over_time, scree, sheet
    from stream_pca.plot.model import Thinning, scatter
    from stream_pca.stored import load_model, single

    canvas.picture_format(output)
    found, history = load_model(model, key)
    pca = single(found, model)
    if episode:
        reading = reading_for(pca, history, reading, sources, *INHERITED)
        _draw_episode(model, key, episode, sources, reading, output)
        return
    kinds = only or ("scree", "loadings", "scores", "history")
    panels: list[sheet.Panel] = [
        partial(draw, pca.basis)
        for kind, draw in (("scree", scree), ("loadings", loadings))
        if kind in kinds
    ]
    if sources and "scores" in kinds:
        from stream_pca.jobs.scoring import Scoring

        sample = Thinning()
        job = Scoring(pca.basis, lambda _, scores: sample.add(scores))
        _read(sources, job, key, reading_for(pca, history, reading, sources, "by"))
        panels.append(partial(scatter, pca.basis, sample.points, sample.n_rows))
    if "history" in kinds:
        checkpoints = over_time.checkpoints_of(model, key) if model.is_dir() else []
        panels += sheet.history_panels(checkpoints, required=bool(only))
    canvas.save(sheet.sheet(panels), output)


def _read(sources: tuple[str, ...], job: Job, key: str | None, reading: Given) -> None:
    from stream_pca.jobs.keyed import OneKey
    from stream_pca.service.run import Run

    with Run(sources, job if key is None else OneKey(job, key), RunOptions(), reading) as run:
        drive(run)


def _draw_episode(
    model: Path,
    key: str | None,
    number: int,
    sources: tuple[str, ...],
    reading: Given,
    output: Path,
) -> None:
    from stream_pca.jobs.monitoring import Excerpting
    from stream_pca.keyed.fleet import Keyed
    from stream_pca.monitor.watching import Monitor
    from stream_pca.plot import canvas, traces

    monitor = Monitor.load(model) if key is None else Keyed.load(model)[key]
    if not isinstance(monitor, Monitor):
        raise OptionError(f"{model} holds models but no monitors")
    episode = next((e for e in monitor.episodes if e.number == number), None)
    if episode is None or monitor.pca.features is None:
        raise OptionError(f"{model} keeps no episode {number}; it has had {monitor.n_episodes:,}")
    rows = traces.rows_around(episode)
    job = Excerpting(monitor.pca.features, rows)
    _read(sources, job, key, reading)
    values, times = job.excerpt()
    canvas.save(traces.episode(monitor, episode, values, first_row=rows.start, times=times), output)
