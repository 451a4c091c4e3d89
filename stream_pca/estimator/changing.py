"""What a model has learned and solved, under other options."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from stream_pca.basis.solving import solve
from stream_pca.errors import NotFittedError, OptionError
from stream_pca.estimator.core import Solved
from stream_pca.learner import Learner, refuse_features
from stream_pca.options import Options
from stream_pca.rows.arrays import State
from stream_pca.summaries import new_summary
from stream_pca.summaries.sketch.sketch import Sketch


def learner_for(learner: Learner, options: Options) -> Learner:
    """One of the same rows, which are all out of the buffer, or else a refusal."""
    options.method_for(learner.features.width)
    refuse_features(learner.features, options, learner.method)
    before = learner.options
    same_result = options.n_components == before.n_components and options.same_axes(before)
    if learner.method == "covariance" and options.standardize != before.standardize:
        return Learner.from_state(options, learner.state())  # to seek wild rows in the new units
    if same_result or learner.method == "covariance":  # whose matrix depends on no option
        twin = learner.draft()
        twin.options = options
        return twin

    def sketch_of(saved: State) -> Sketch:
        sketch = new_summary(learner.method, learner.features.width, before)
        assert isinstance(sketch, Sketch)
        sketch.restore(saved)
        return sketch

    memory = (state := learner.state())["memory"]
    if "summary" in memory:  # a window has its rows instead, and sketches them anew
        if obstacle := (sketch := sketch_of(memory["summary"])).obstacle(options):
            raise OptionError(
                f"the model has only a sketch of its rows, {obstacle}, or fit the rows again with "
                "the options that you want"
            )
        memory["summary"] = sketch.state_for(options)
    if imputing := memory.get("imputing"):
        imputing["filler"] = sketch_of(imputing["filler"]).state_for(options)
    return Learner.from_state(options, state)


def solved_for(learner: Learner | None, options: Options, before: Options, last: Solved) -> Solved:
    """A basis in line with the last, if the options leave it components in common with that."""
    if not options.difference(before):
        return last
    if learner and last.basis and options.same_axes(before):
        lining = options
        if options.align == "rotate" and options.n_components != before.n_components:
            lining = replace(options, align="sign")  # no rotation brings k axes to another number
        with suppress(NotFittedError):
            names = learner.features.names
            basis, start = solve(learner.summary(), lining, learner.method, names, last.basis, None)
            wild = last.basis.wild if last.revision == learner.revision else None
            if (
                wild and not basis.wild and wild[0] < len(basis.components)
            ):  # its rows are not saved
                basis = replace(basis, wild=wild)
            return Solved(basis, learner.revision, start)
    return Solved()
