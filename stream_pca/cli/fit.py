"""`stream-pca fit`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.live import drive
from stream_pca.cli.messages import say
from stream_pca.cli.models import INHERITED, build_model, check_shaping, for_keys, reading_for
from stream_pca.cli.outputs import check_output, save, writing
from stream_pca.cli.scaling import Scaling, fit_on_cluster, refuse_on_cluster, scaling_flags
from stream_pca.errors import OptionError, StreamPCAError
from stream_pca.service.options import RunOptions
from stream_pca_connectors.opening import format_of

NOT_MODELS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".npy", ".xlsx", ".onnx")


@click.command("fit", cls=flags.Command)
@flags.sources_argument
@click.option("-o", "--output", type=Path, metavar="MODEL", help="Save the model to this file.")
@click.option(
    "--scores",
    metavar="FILE|URL",
    help="Write each row's scores from the model as it learns: to a file, a kafka:// topic, or -.",
)
@flags.from_flag("Start from this model, unless there is a snapshot to resume from.")
@flags.json_flag
@flags.model_flags
@flags.effort_flags
@flags.limit_flags
@flags.run_flags()
@scaling_flags
@flags.reading_flags
def command(
    sources: tuple[str, ...],
    output: Path | None,
    scores: str | None,
    start_from: Path | None,
    as_json: bool,
    model: Given,
    limits: Given,
    running: Given,
    scaling: Given,
    reading: Given,
) -> None:
    """Learn the components of files or topics.

    SOURCE is a path, a glob, a folder, a URL, - for standard input, or
    kafka://HOST:PORT/TOPIC. Without --follow it is read to its present end.
    """
    options = RunOptions(**running)
    cluster = Scaling(**scaling)
    if scaling and start_from:
        raise OptionError("--from does not go with a cluster; fit the new rows, then merge")
    if scaling:
        refuse_on_cluster(running | limits)
    if output:
        check_output(output, sources)
        if output.suffix.lower() in NOT_MODELS:
            raise OptionError(
                f"-o saves a model, not a {output.suffix} file; name it {output.stem}.npz, then "
                "write scores with stream-pca transform, or loadings with stream-pca export"
            )
    if options.publish:
        check_output(options.publish, sources)
    pca, start = build_model(model, start_from)
    reading = reading_for(pca, start, reading, sources, *INHERITED)
    check_shaping(start, reading)
    if start_from and reading.get("by"):
        pca = _models_of(pca, start_from)
    pca = for_keys(pca, reading, limits)
    refresh = pca.options.refresh
    if scores:
        check_output(scores, sources, start_from, again=options.goes_on)
        clashes = {
            "a cluster; fit, then transform": scaling,
            "a share or mle for -k, which changes their number": pca.options.chooses_k,
            "-o of the same name": output and output.resolve() == Path(scores).resolve(),
            "--json, which also takes standard output": as_json and scores == "-",
        }
        flags.refuse_clashes("--scores", clashes)

    from stream_pca.cli.report import print_result
    from stream_pca.export import results_of
    from stream_pca.jobs.learning import Learning
    from stream_pca.service.passes import RunWithPasses

    protective = "missing" not in model
    job = Learning(pca, protective=protective)
    with ExitStack() as outputs:
        if scores:
            from stream_pca.jobs.projecting import REFRESH, LearningScores

            if refresh is None:
                pca.replace_with(pca.with_options(refresh=REFRESH))
            sink = outputs.enter_context(writing(scores, sources, None, options, reading))
            job = LearningScores(pca, sink, format_of(scores), protective=protective)
        if scaling:
            history, stopped = fit_on_cluster(sources, job, cluster, reading), None
        else:
            with RunWithPasses(sources, job, options, reading, start=start) as run:
                drive(run, prints_rows=scores == "-")
                history, stopped = run.history(), run.stop.signal
        solved = any(results_of(pca).values())
        if not (solved or stopped):  # fail now, or an empty source would replace a model
            if not pca.n_rows_seen_ and not pca.n_skipped_rows_:
                raise StreamPCAError("the source has no rows")
            if reading.get("by"):
                raise StreamPCAError("no key has rows enough for a result; is --by right?")
            _ = pca.basis  # its error says what is lacking
    if pca.options.refresh != refresh:
        pca.replace_with(pca.with_options(refresh=refresh))
    if output:
        save(job.state(), history, output)
    if not solved:
        say("stopped before there were enough rows for a result")
    elif scores != "-":
        print_result(pca, history, json=as_json)


def _models_of(start: Any, path: Path) -> Any:
    from stream_pca.keyed.fleet import Keyed
    from stream_pca.keyed.members import model_of

    if not isinstance(start, Keyed):
        raise OptionError(f"{path} is one model of all its rows, which --by cannot take apart")
    return start.converted(model_of) if start.monitors else start
