"""`stream-pca monitor`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.live import drive
from stream_pca.cli.messages import say, say_unused
from stream_pca.cli.models import INHERITED, build_model, check_shaping, for_keys, reading_for
from stream_pca.cli.outputs import check_output, save, writing
from stream_pca.errors import OptionError
from stream_pca.history import History
from stream_pca.monitor.options import MonitorOptions
from stream_pca.service.options import RunOptions
from stream_pca.service.ticks import Budget
from stream_pca_connectors.opening import WEBHOOK, format_of, is_webhook
from stream_pca_connectors.wording import listed, shortened

if TYPE_CHECKING:
    from stream_pca.jobs.monitoring import Recording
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
    help="A file, a kafka:// topic or an https:// webhook. By default, standard output. Repeat "
    "it for several.",
)
@flags.format_flag
@click.option(
    "--emit",
    "emits",
    type=click.Choice(["rows", "alarms", "episodes", "drift"]),
    multiple=True,
    help="What gets a record, for each -o in turn. By default rows, and for a webhook episodes.",
)
@click.option("--chart", type=Path, metavar="FILE", help="Draw the control chart: PNG, SVG or PDF.")
@flags.from_flag("Start from this model, or from this monitor with its limit.")
@click.option(
    "--save", "save_to", type=Path, metavar="MODEL", help="Save the monitor at the end, for --from."
)
@flags.flags_of(MonitorOptions, "watching", "The monitor")
@flags.model_flags
@flags.limit_flags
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
    limits: Given,
    running: Given,
    reading: Given,
) -> None:
    """Raise alarms where a stream leaves its normal behaviour, and name the column at fault.

    The first rows are taken as normal. After that, slow drift is followed and reported, and a
    sudden change alarms for as long as it lasts. Gaps are imputed by default. SOURCE is as for fit.
    """
    options = RunOptions(**running)
    formats = [WEBHOOK if is_webhook(path) else format_of(path, output_format) for path in outputs]
    emits = _paired(emits, formats)
    if MonitorOptions(**watching).frozen and start_from is None:
        raise OptionError("--frozen needs a model to score against; name it with --from")
    if "npy" in formats:
        raise OptionError("a .npy file cannot hold the records' text; use csv, jsonl or parquet")
    for output in filterfalse(is_webhook, outputs):
        check_output(output, sources, start_from, again=options.goes_on)
    extras = [path for path in (chart, save_to) if path]
    for path in extras:
        check_output(path, sources)
    targets = [Path(path).resolve() for path in [*outputs, *map(str, extras)]]
    if len({*targets}) < len(targets):
        raise OptionError("give each of -o, --chart and --save its own file")
    if chart:
        from stream_pca.plot.canvas import picture_format

        picture_format(chart)
    origin, start = build_model(model, start_from, watched=True)

    from stream_pca.jobs.monitoring import KeyedMonitoring, Monitoring, Output
    from stream_pca.keyed.members import model_of
    from stream_pca.service.run import Run

    wanted = reading_for(model_of(origin), start, reading, sources, *INHERITED)
    watcher = for_keys(_build_monitor(origin, watching), wanted, limits)
    if wanted.get("by") and chart:
        raise OptionError("--chart is of one monitor; for a key, use --save, then plot --key")
    if watching.get("frozen"):  # it learns no row twice, so it may score those that it knows
        start = replace(start, position=None, earlier=[])
    else:
        check_shaping(start, wanted)
    with ExitStack() as exits:
        records = []
        for output, emit, written in zip(outputs, emits, formats, strict=True):
            sink = writing(output, sources, output_format, options, reading, complete=False)
            records.append(Output(emit, exits.enter_context(sink), written))
        kind = KeyedMonitoring if wanted.get("by") else Monitoring
        job = kind(watcher, records, protective="missing" not in model)
        with Run(sources, job, options, wanted, start=start) as run:
            if chart and run.endless:
                redraw = partial(Budget().spend, partial(_draw, job, chart))
                run.watchers.append(lambda _, tick: tick and redraw())
            drive(run, prints_rows="-" in outputs)
            history = run.history()
    if save_to:
        save(job.state(), history, save_to)
    if chart:
        _draw(job, chart)
    _sum_up(job, history)


def _paired(emits: tuple[str, ...], formats: list[str]) -> tuple[str, ...]:
    """What each output gets. Webhooks may be passed over."""
    if len(emits) != len(formats):
        if emits and len(emits) != len(formats) - formats.count(WEBHOOK):
            raise OptionError(
                "give each --emit its own -o, in the same order; - is standard output"
            )
        given = iter(emits)
        emits = tuple("episodes" if kind == WEBHOOK else next(given, "rows") for kind in formats)
    if {("rows", WEBHOOK), ("alarms", WEBHOOK)} & {*zip(emits, formats, strict=True)}:
        raise OptionError("a webhook takes episodes or drift; write rows to a file or a topic")
    return emits


def _build_monitor(origin: Any, watching: Given) -> Any:
    """One monitor or, from a model of many keys, a `Keyed` of them."""
    from stream_pca.keyed.fleet import Keyed
    from stream_pca.monitor.watching import Monitor

    def monitor_of(start: Any) -> Monitor:
        if not isinstance(start, Monitor):
            return Monitor(start, **watching)
        for_one_run = {"warm_up": None, "frozen": False, "accept_after": None}
        return start.with_options(afresh=True, **for_one_run | watching)

    earlier = origin.template if isinstance(origin, Keyed) else origin
    if not isinstance(earlier, Monitor) and watching.get("frozen") and not watching.get("warm_up"):
        say(
            "the model has no limit, so a cautious one is assumed. For a measured one, run monitor "
            "on normal rows with --save"
        )
    if isinstance(origin, Keyed):
        return origin.converted(monitor_of, afresh=True)
    return monitor_of(origin)


def _draw(job: Any, path: Path) -> None:
    from stream_pca.plot import canvas, control

    canvas.save(control.draw_chart(job.trace, job.watcher.episodes, job.watcher.drifts), path)


def _sum_up(job: Recording, history: History) -> None:
    from stream_pca.monitor.watching import Monitor
    from stream_pca.rows.features import columns_named
    from stream_pca_connectors.sinks.text import escaped

    watcher, counts = job.watcher, job.progress()
    if isinstance(watcher, Monitor):
        keys, monitors, episodes = "", {"": watcher}, {"": watcher.episodes}
    else:
        keys = f"keys: {len(watcher):,}; "
        monitors = {f"{key}: ": monitor for key, monitor in watcher.items()}
        episodes = {f"{key}: ": own for key, own in watcher.episodes.items()}
    rows, alarms = counts["rows"], counts["alarms"]
    say(
        f"{keys}rows: {rows:,}; alarms: {alarms:,} ({alarms / (rows or 1):.1%}); "
        f"episodes: {watcher.n_episodes:,}"
    )
    pairs = [(key, episode) for key, own in episodes.items() for episode in own]
    if told := sorted(pairs, key=lambda pair: -pair[1].gravity)[:EPISODES_TOLD]:
        rate = monitors[told[0][0]].options.false_alarm_rate
        say(f"false alarms allowed: {100 * rate:g}%; foremost episodes:")
    for key, episode in told:
        still = " and going on" if episode.ongoing else ""
        peak = f", peak {episode.peak:.3g}" if episode.number else ""
        whose, what = escaped(shortened(key, 60)), escaped(episode.explanation)
        say(f"  {whose}{episode.when}{still}{peak}: {what}")
    ongoing = (f"{key}{d}" for key, own in monitors.items() for d in own.drifts if d.ongoing)
    if drifts := [*map(escaped, ongoing)]:
        say(f"drift that was followed: {listed(drifts, EPISODES_TOLD)}")
    if history.left_out:
        say(f"not monitored: {columns_named([*history.left_out])}")
    say_unused(history.set_aside, history.late)
    if warming := counts["warming_up"]:
        whose = f" of {warming:,} of the keys" if keys else ""
        say(
            f"warning: the rows{whose} ended during the warm-up, which raises no alarms. Shorten "
            "it with --warm-up ROWS, or warm up on normal rows with --save and go on with --from"
        )
