"""What the commands that read a source have in common."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli.flags import Given
from stream_pca.cli.live import LiveView, LogLines
from stream_pca.cli.messages import SIGNALLED, say
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.history import History, changed_setting, marked
from stream_pca.options import CHANGEABLE
from stream_pca.service.options import RunOptions
from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.opening import is_topic, is_webhook, open_sink, settings, would_read
from stream_pca_connectors.options import flag, options_of
from stream_pca_connectors.shaping.options import meaning, passed_on
from stream_pca_connectors.sources import module_for

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Keyed, Model
    from stream_pca.monitor.watching import Monitor
    from stream_pca.service.run import Run
    from stream_pca_connectors.protocol import Sink


INHERITED = ("columns", "exclude", "time_column", "weight_column", "by")
"""The choices that a model passes on to a run that starts from it."""


def build_model(
    model: Given, start_from: Path | None, *, watched: bool = False
) -> tuple[Model, History, Any]:
    """A new model from the flags, or an existing one with those that can change.

    With it come its history, and all the `extra` of its snapshot. If it is to be `watched`, the
    changes must suit any monitor that was saved with it.
    """
    from stream_pca import snapshot
    from stream_pca.estimator import StreamingPCA
    from stream_pca.stored import model_from

    if model.get("align") == "none":
        model = model | {"align": None}
    if start_from is None:
        return StreamingPCA(**{"missing": "skip", **model}), History(), None
    pca, extra = snapshot.load(start_from, model_from)
    changes = {name: value for name, value in model.items() if name in CHANGEABLE}
    fixed = {name: value for name, value in model.items() if name not in CHANGEABLE}
    if cause := pca.options.difference(replace(pca.options, **fixed)):
        raise OptionError(f"{start_from} has other options than those given: {cause}")
    if watched and isinstance(pca, StreamingPCA):
        from stream_pca.keyed.members import changed, model_of
        from stream_pca.monitor.watching import Monitor

        pca = model_of(changed(changes, Monitor.saved_with(pca, extra) or pca))
    return pca.with_options(**changes), marked(History.from_extra(extra), start_from), extra


def reading_for(
    pca: Model, history: History, reading: Given, sources: Sequence[str], *inherited: str
) -> Given:
    """The flags, with what an existing model needs of its sources and the choices it passes on.

    A code that meant a gap to the model still does, or it would be read as a value.
    """
    inherited += passed_on(history.settings, reading)
    reading = {
        name: history.settings[name] for name in inherited if name in history.settings
    } | reading
    if reading.get("by") == ("",):  # as for the shaping steps, this switches it off
        del reading["by"]
    if codes := dict.fromkeys([*history.settings.get("na", ()), *reading.get("na", ())]):
        reading["na"] = tuple(codes)
    if (
        pca.features
        and pca.features.names is None
        and "features" in options_of(module_for(sources[0]).Options)
    ):
        reading.setdefault("features", pca.features.width)
    return reading


def check_shaping(start: History, reading: Given) -> None:
    """Refuse to add rows of another meaning to a model, as `merge` does."""
    change = changed_setting(meaning(start.settings), meaning(settings(reading)))
    if change and start.positions:
        raise OptionError(f"the model's rows were shaped in another way: {change}")


def for_keys(model: Model | Monitor, reading: Given, limits: Given) -> Keyed | None:
    """Under `--by`: the fleet, with these limits, or a new one of this template."""
    is_fleet = isinstance(model, Mapping)
    if not reading.get("by"):
        if is_fleet:
            raise OptionError("the model has many keys; name what tells them apart with --by")
        if limits:
            raise OptionError(f"{flag(min(limits))} goes with --by")
        return None
    from stream_pca.keyed.fleet import Keyed

    if not isinstance(model, Keyed):
        return Keyed(model, **limits)
    model.limits = replace(model.limits, **limits)
    return model


def save(state: Mapping[str, Any], history: History, path: Path) -> None:
    from stream_pca import snapshot

    snapshot.write(path, history.added_to(state))


def check_output(
    output: str | Path, sources: Sequence[str] = (), *others: Path, again: bool = False
) -> None:
    """Refuse, before any work, an output that is an input or that has nowhere to go.

    With `again`, the sources are listed once more when the output exists.
    """
    if is_topic(str(output)):
        written = Address.parse([str(output)])
        if any(written.overlaps(Address.parse([source])) for source in filter(is_topic, sources)):
            raise OptionError(f"the output {output} is also an input; write to another topic")
        return
    if output == "-":
        return
    target = Path(output)
    if target == Path("-"):
        raise OptionError("a model cannot go to standard output; name a file, or use --json")
    if "://" in str(output) or is_webhook(str(output)):
        raise OptionError("the output must be a local file, or for rows a kafka:// topic")
    if target.is_dir():
        raise OptionError(f"the output {target} is a folder; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(0, "no such folder for the output", str(target.parent))
    if again and would_read(sources, target):
        raise OptionError(f"the output {target} would be read as input; write it elsewhere")
    if not target.is_file():
        return
    from stream_pca_connectors.files.io.listing import expand

    files = [source for source in sources if source != "-" and not is_topic(source)]
    # A chained URL, such as zip://a.csv::b.zip, is stored in its last link.
    stores = [source.rpartition("::")[2] for source in files]
    inputs: list[Any] = [name.removeprefix("file://") for name in expand(stores)[0]]
    for other in others:
        inputs += other.glob("snapshot-*.npz") if other.is_dir() else [other]
    for name in [*inputs, *([0] if "-" in sources else [])]:
        with suppress(OSError):  # a URL, say
            if os.path.samestat(os.stat(name), target.stat()):  # noqa: PTH116 - 0 is standard input
                raise OptionError(f"the output {target} is also an input; write to another file")


def writing(
    output: str,
    sources: Sequence[str],
    output_format: str | None,
    options: RunOptions,
    reading: Given,
    *,
    complete: bool = True,
) -> Sink:
    """The sink of a run's rows. See `open_sink`."""
    # A file that is replaced at the end would lose the rows from before a restart.
    grows = options.goes_on or options.append
    if is_webhook(output):
        from stream_pca_connectors.sinks.webhook import WebhookSink

        return WebhookSink(output, resumable=options.snapshots is not None)
    return open_sink(
        output, sources, output_format=output_format, append=grows, complete=complete, **reading
    )


def drive(run: Run, *, prints_rows: bool = False) -> None:
    """Finish a run that has been entered, showing its progress.

    A signal is the usual end of a source that has none. Any other source was cut short, so its
    result is not given out as if it were whole.
    """
    live = sys.stderr.isatty() and not (prints_rows and sys.stdout.isatty())
    with ExitStack() as exits:
        run.watchers.append(LiveView(exits) if live else LogLines(run))
        run.glimpses = live and run.solves
        try:
            run.finish()
        except StreamPCAError as error:
            if str(error) != run.job.objection() or "resample" not in run.history().settings:
                raise
            raise StreamPCAError(
                f"{error} or --columns. A slow sensor needs a --stale longer than its period"
            ) from None
    if run.stop.signal and not run.endless:
        advice = "; the same command resumes" if run.options.snapshots else ""
        say(f"stopped by {run.stop.signal.name} after {run.gauge.progress.rows:,} rows{advice}")
        raise click.exceptions.Exit(SIGNALLED + run.stop.signal)
