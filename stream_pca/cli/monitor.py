"""`stream-pca monitor`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.messages import say
from stream_pca.cli.running import (
    INHERITED,
    build_model,
    check_output,
    drive,
    reading_for,
    save,
    writing,
)
from stream_pca.errors import OptionError
from stream_pca.history import History
from stream_pca.monitor.options import MonitorOptions
from stream_pca.service.options import RunOptions
from stream_pca.service.ticks import Budget
from stream_pca_connectors.opening import OUTPUT_FORMATS, format_of
from stream_pca_connectors.wording import listed

if TYPE_CHECKING:
    from stream_pca.estimator import StreamingPCA
    from stream_pca.jobs.monitoring import Monitoring
    from stream_pca.monitor.watching import Monitor

EPISODES_TOLD = 5


@click.command("monitor", cls=flags.Command)
@flags.sources_argument
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    default=["-"],
    metavar="FILE|URL",
    help="A file or a kafka:// topic. By default, standard output. Give one for each --emit.",
)
@click.option(
    "--output-format",
    type=click.Choice(OUTPUT_FORMATS),
    help="By default, each file's ending, or csv.",
)
@click.option(
    "--emit",
    "emits",
    type=click.Choice(["rows", "alarms", "episodes", "drift"]),
    multiple=True,
    default=["rows"],
    show_default=True,
    help="What gets a record. Repeat it with -o for several outputs.",
)
@click.option("--chart", type=Path, metavar="FILE", help="Draw the control chart: PNG, SVG or PDF.")
@flags.from_flag("Start from this model, or from this monitor with its limit.")
@click.option(
    "--save", "save_to", type=Path, metavar="MODEL", help="Save the monitor at the end, for --from."
)
@flags.flags_of(MonitorOptions, "watching", "The monitor")
@flags.model_flags
@flags.run_flags()
@flags.reading_flags
def command(
    sources: tuple[str, ...],
    outputs: tuple[str, ...],
    output_format: str | None,
    emits: tuple[str, ...],
    chart: Path | None,
    start_from: Path | None,
    save_to: Path | None,
    watching: Given,
    model: Given,
    running: Given,
    reading: Given,
) -> None:
    """Raise alarms where a stream leaves its normal behaviour, and name the column at fault.

    The first rows are taken as normal. After that, slow drift is followed and reported, and a
    sudden change alarms for as long as it lasts. Gaps are imputed by default. SOURCE is as for fit.
    """
    options, formats = RunOptions(**running), [format_of(path, output_format) for path in outputs]
    if len(emits) != len(outputs):
        raise OptionError("give each --emit its own -o, in the same order; - is standard output")
    if MonitorOptions(**watching).frozen and start_from is None:
        raise OptionError("--frozen needs a model to score against; name it with --from")
    if "npy" in formats:
        raise OptionError("a .npy file cannot hold the records' text; use csv, jsonl or parquet")
    for output in outputs:
        check_output(output, sources, *filter(None, [start_from]), again=options.goes_on)
    extras = [path for path in (chart, save_to) if path]
    for path in extras:
        check_output(path, sources)
    if len({Path(path).resolve() for path in [*outputs, *map(str, extras)]}) < len(outputs) + len(
        extras
    ):
        raise OptionError("give each of -o, --chart and --save its own file")
    if chart:
        from stream_pca.plot.canvas import picture_format

        picture_format(chart)
    pca, start, extra = build_model(
        model if start_from else {"missing": "impute", **model}, start_from
    )

    from stream_pca.jobs.monitoring import Monitoring, Output
    from stream_pca.service.run import Run

    monitor = _build_monitor(pca, extra, watching)
    wanted = reading_for(pca, start, reading, sources, *INHERITED)
    if monitor.options.frozen:  # it learns no row twice, so it may score those that it knows
        start = replace(start, position=None, earlier=[])
    with ExitStack() as exits:
        sinks = [
            exits.enter_context(
                writing(path, sources, output_format, options, reading, complete=False)
            )
            for path in outputs
        ]
        job = Monitoring(
            monitor, [*map(Output, emits, sinks, formats)], protective="missing" not in model
        )
        with Run(sources, job, options, wanted, start=start) as run:
            if chart and run.endless:
                job.after_tick = partial(Budget().spend, partial(_draw, job, chart))
            drive(run, prints_rows="-" in outputs)
            history = run.history()
    if save_to:
        save(job.state(), history, save_to)
    if chart:
        _draw(job, chart)
    _sum_up(job.monitor, history)


def _build_monitor(pca: StreamingPCA, extra: Any, watching: Given) -> Monitor:
    from stream_pca.monitor.watching import Monitor

    if (earlier := Monitor.saved_with(pca, extra)) is not None:
        for_one_run = {"warm_up": None, "frozen": False, "accept_after": None}
        return earlier.with_options(afresh=True, **for_one_run | watching)
    if watching.get("frozen") and not watching.get("warm_up"):
        say(
            "the model has no limit, so a cautious one is assumed. For a measured one, run monitor "
            "on normal rows with --save"
        )
    return Monitor(pca, **watching)


def _draw(job: Monitoring, path: Path) -> None:
    from stream_pca.plot import canvas, control

    canvas.save(control.draw_chart(job.trace, job.monitor), path)


def _sum_up(monitor: Monitor, history: History) -> None:
    from stream_pca.monitor.episodes import foremost
    from stream_pca.rows.features import columns_named
    from stream_pca_connectors.sinks.text import escaped

    rows, alarms = monitor.n_rows_seen, monitor.n_alarms
    say(
        f"rows: {rows:,}; alarms: {alarms:,} ({alarms / (rows or 1):.1%}); "
        f"episodes: {monitor.n_episodes:,}"
    )
    told = foremost(monitor.episodes, EPISODES_TOLD)
    if told:
        say(
            f"false alarms allowed: {100 * monitor.options.false_alarm_rate:g}%; foremost episodes:"
        )
    for episode in told:
        still = " and going on" if episode.ongoing else ""
        say(f"  {episode.when}{still}, peak {episode.peak:.3g}: {escaped(episode.explanation)}")
    if drifts := [escaped(str(drift)) for drift in monitor.drifts if drift.ongoing]:
        say(f"drift that was followed: {listed(drifts, EPISODES_TOLD)}")
    if history.left_out:
        say(f"not monitored: {columns_named([*history.left_out])}")
    if history.set_aside:
        say(f"bad messages set aside: {history.set_aside:,}")
    if monitor.warming_up:
        say(
            "warning: the rows ended during the warm-up, which raises no alarms. Shorten it with "
            "--warm-up ROWS, or warm up on normal rows with --save and go on with --from"
        )
