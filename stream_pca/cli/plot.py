"""`stream-pca plot`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.live import drive
from stream_pca.cli.models import INHERITED, reading_for
from stream_pca.cli.outputs import check_output
from stream_pca.errors import OptionError
from stream_pca.service.options import RunOptions

if TYPE_CHECKING:
    from stream_pca.jobs.protocol import Job


def _pair(text: str) -> tuple[int, ...]:
    if not (numbers := re.fullmatch(r"(?:pc)?([0-9]+), ?(?:pc)?([0-9]+)", text.lower())):
        raise click.BadParameter(f"{text!r} is not two numbers, such as 2,3")
    return tuple(map(int, numbers.groups()))


@click.command("plot", cls=flags.Command)
@click.argument("model", type=Path)
@click.argument("sources", metavar="[SOURCE...]", nargs=-1)
@click.option(
    "-o", "--output", type=Path, required=True, metavar="FILE", help="A .png, .svg or .pdf."
)
@click.option(
    "--only",
    type=click.Choice(["scree", "loadings", "scores", "biplot", "circle", "history"]),
    multiple=True,
    help="Draw just this; repeat for several. By default, all that apply but biplot and circle.",
)
@click.option("--color", metavar="COLUMN", help="Colour the rows by this column of the SOURCE.")
@click.option(
    "--label",
    metavar="COLUMN",
    help='Name the rows by this column. By default, a small table\'s row names; "" for none.',
)
@click.option(
    "--components", type=_pair, metavar="X,Y", help="Those along the axes. By default, 1,2."
)
@click.option(
    "--episode",
    type=click.IntRange(1),
    metavar="NUMBER",
    help="Draw this episode of a saved monitor instead, from the SOURCE that it read.",
)
@flags.key_flag
@flags.change_flags
@flags.reading_flags
def command(
    model: Path,
    sources: tuple[str, ...],
    output: Path,
    only: tuple[str, ...],
    color: str | None,
    label: str | None,
    components: tuple[int, ...] | None,
    episode: int | None,
    key: str | None,
    changes: Given,
    reading: Given,
) -> None:
    """Draw a model: the scree plot and the loadings.

    With a SOURCE, also the scores of its rows. Where MODEL is a folder of snapshots, also how the
    variances and the components moved.
    """
    kinds = only or ("scree", "loadings", "history", *["scores"] * bool(sources))
    shows_rows = not episode and bool({"scores", "biplot"} & {*kinds})
    if shows_rows and not sources:
        raise OptionError("scores and a biplot need rows; name a SOURCE after the model")
    if (color or label) and not shows_rows:
        raise OptionError("--color and --label are for the scores or the biplot of a SOURCE")
    if components and not (shows_rows or "circle" in kinds):
        raise OptionError("--components is for the scores of a SOURCE, the biplot or the circle")
    if episode and (only or changes or not sources):
        raise OptionError(
            "--episode needs the SOURCE that the monitor read, and takes no --only, -k or scaling"
        )
    check_output(output, sources, model)

    from stream_pca.jobs.scoring import Scoring
    from stream_pca.plot import canvas, over_time, sheet
    from stream_pca.plot.model import Plane
    from stream_pca.plot.sample import Sample
    from stream_pca.stored import key_in, load_model, single
    from stream_pca_connectors.cells import GapCodes

    canvas.picture_format(output)
    if key is not None:
        key = key_in(*load_model(model), key, model)
    found, history = load_model(model, key, **changes)
    pca = single(found, model)
    if episode:
        reading = reading_for(pca, history, reading, sources, *INHERITED)
        _draw_episode(model, key, episode, sources, reading, output)
        return
    reading = reading_for(pca, history, reading, sources, "by") if sources else reading
    sample = Sample(Plane(pca, components), color, label, GapCodes(reading.get("na", ())))
    if shows_rows:
        _read(sources, Scoring(sample.plane.basis, sample.add, carry=True), key, reading)
        sample.check_columns()
    panels = sheet.model_panels(kinds, pca, sample)
    if "history" in kinds:
        checkpoints = over_time.checkpoints_of(model, key, **changes) if model.is_dir() else []
        panels += sheet.history_panels(checkpoints, required=bool(only))
    canvas.save(sheet.sheet(panels), output)


def _read(sources: tuple[str, ...], job: Job, key: str | None, reading: Given) -> None:
    from stream_pca.jobs.excerpting import OneKey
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
    from stream_pca.jobs.excerpting import Excerpting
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
