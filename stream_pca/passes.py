"""When rows that can be read again are worth more passes, and the learner that comes of them."""

from __future__ import annotations

import logging
from collections.abc import Callable

from stream_pca.learner import Learner
from stream_pca.methods import EXACT_FEATURES
from stream_pca.options import Options
from stream_pca.rows.arrays import State, is_sparse
from stream_pca.rows.features import Features
from stream_pca.rows.tables import Table
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.sketch import lanczos
from stream_pca.summaries.sketch.holding import HoldingSVD, are_few
from stream_pca.summaries.sketch.probe import Probe, Survey

log = logging.getLogger("stream_pca")


def _obstacle(options: Options) -> str | None:
    if options.window is not None:
        return "a window sketches its own rows at each read"
    if options.missing == "impute":
        return "imputed values come from the model itself, and would differ in each pass"
    return None


def survey_for(table: Table, options: Options) -> Learner | None:
    """A learner for a first pass that sketches nothing, where the next ones will not need that."""
    (n_rows, width), most = table.rows.shape, options.passes or lanczos.FROM_RANDOM
    if not n_rows or width <= EXACT_FEATURES or most < lanczos.FROM_RANDOM or _obstacle(options):
        return None
    n_values = table.rows.nnz if is_sparse(table.rows) else n_rows * width
    if options.method_for(width) != "svd" or are_few(n_rows, n_values, width, options):
        return None
    return Learner(options, Features(width, table.names), stand_in=Survey(width))


def can_gain(learner: Learner, summary_of: Callable[[], Summary]) -> bool:
    """Whether its result is approximate, and more passes are both allowed and possible."""
    options = learner.options
    if learner.method != "svd" or options.passes == 1 or not learner.n_rows:
        return False
    if obstacle := _obstacle(options):
        n_rows, width = learner.n_rows, learner.features.width
        if not are_few(n_rows, n_rows * width, width, options):
            log.info("making one pass only: %s", obstacle)
        return False
    summary = summary_of()
    assert isinstance(summary, HoldingSVD)
    return not summary.is_settled


def converged(first: Learner, read: Callable[[Learner], Learner]) -> Learner | None:
    """The learner of a first pass with a better sketch, if more passes can find one.

    `read` fills an empty learner with the same rows.
    """
    options = first.options

    def make_pass(probe: Probe) -> State:
        blank = Learner(options, first.features, first.method, probe)
        found: State = read(blank).state()["memory"]["summary"]
        return found

    saved, sketch = first.state()["memory"]["summary"], None
    if "sketch" in saved:
        sketch = HoldingSVD(first.features.width, options)
        sketch.restore(saved)
    moments = sketch.moments if sketch else Moments.from_state(saved["moments"])
    try:
        return _with_summary(first, lanczos.converged(moments, sketch, options, make_pass))
    except lanczos.PassesError as error:
        log.warning("the result is that of one pass, since %s", error)
        return None


def sketched(learner: Learner) -> Learner:
    """Without any wide rows that it keeps whole."""
    saved = learner.state()["memory"].get("summary", {}) if learner.method == "svd" else {}
    return _with_summary(learner, saved | {"held": None}) if saved.get("held") else learner


def _with_summary(learner: Learner, summary: State) -> Learner:
    state = learner.state()
    state["memory"] = {**state["memory"], "summary": summary}
    return Learner.from_state(learner.options, state)
