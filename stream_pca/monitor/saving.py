"""A monitor's parts as plain values and arrays, and back, from this form or the older one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from stream_pca.estimator import StreamingPCA
from stream_pca.monitor.baseline import Baseline
from stream_pca.monitor.diagnosis import Diagnosis
from stream_pca.monitor.distance import Distance
from stream_pca.monitor.drift import Drifts
from stream_pca.monitor.episode_log import EpisodeLog
from stream_pca.monitor.episodes import Episode, Finding
from stream_pca.monitor.habits import Habits
from stream_pca.monitor.levels import Levels
from stream_pca.monitor.limit import Limit
from stream_pca.monitor.options import MonitorOptions
from stream_pca.monitor.scoring import Scorer
from stream_pca.monitor.warm_up import WarmUp
from stream_pca.rows.arrays import State
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features

_COUNTERS = ("seen", "rows_left", "learned", "ceiling")
_SCORER_PARTS = {"limit": Limit, "levels": Levels, "habits": Habits}
_NOT_SAVED = ("smoothing", "frozen", "model", "distance")
"""Of a scorer. They follow from the options and the baseline."""


def plain(record: Any) -> Any:
    """Dataclasses as dicts, and times as text. Arrays stay as they are."""
    return msgspec.to_builtins(record, builtin_types=[np.ndarray], enc_hook=np.generic.item)


def state_of(baseline: Baseline | None, log: EpisodeLog, drifts: Drifts) -> State:
    return {
        "baseline": baseline and _baseline_state(baseline),
        "episodes": plain(replace(log, over=log.kept())),
        "drifts": plain(drifts),
    }


def _baseline_state(baseline: Baseline) -> State:
    model, warm_up, scorer = baseline.model, baseline.warm_up, baseline.scorer
    state: State = {name: getattr(baseline, name) for name in _COUNTERS}
    state["width"], state["names"] = baseline.features.width, baseline.features.names
    state["distance"] = model and [model.summary.state(), model.rows_seen, model.gaps]
    state["noted"] = np.concatenate([[], *baseline.noted])
    if warm_up:
        held = [Block.join(warm_up.held).state()] if warm_up.held else []
        state["warm_up"] = vars(warm_up) | {"held": held}
    if scorer:
        state["scorer"] = {name: v for name, v in vars(scorer).items() if name not in _NOT_SAVED}
        state["scorer"] |= {name: plain(getattr(scorer, name)) for name in _SCORER_PARTS}
    return state


def restored(
    pca: StreamingPCA, options: MonitorOptions, state: State
) -> tuple[Baseline | None, EpisodeLog, Drifts]:
    baseline, episodes = state["baseline"], state["episodes"]
    baseline = baseline and _baseline(pca, options, baseline)
    if "records" in episodes:
        return baseline, _older_log(episodes), Drifts()
    over = msgspec.convert(episodes["over"], list[Episode])
    cases = (saved and Diagnosis(**saved) for saved in map(episodes.get, ("case", "run")))
    log = EpisodeLog(over, episodes["count"], *cases)
    return baseline, log, msgspec.convert(state["drifts"], Drifts)


def _baseline(pca: StreamingPCA, options: MonitorOptions, state: State) -> Baseline:
    width, model = state["width"], None
    if state["distance"] is not None:
        summary = pca.summary()
        summary.restore(state["distance"][0])
        model = Distance(summary, *state["distance"][1:])
    baseline = Baseline(
        pca, options, Features(width, state["names"] and tuple(state["names"])), model
    )
    if "counters" in state:
        return _with_older(baseline, state)
    vars(baseline).update({name: state[name] for name in _COUNTERS}, noted=[state["noted"]])
    if saved := state.get("warm_up"):
        held = [Block.from_state(block, width) for block in saved["held"]]
        baseline.warm_up = WarmUp(**saved | {"held": held})
    if (saved := state.get("scorer")) and model:
        parts = {name: kind(**saved[name]) for name, kind in _SCORER_PARTS.items()}
        baseline.scorer = Scorer.of(model, options.smoothing, options.frozen, **saved | parts)
        rounding, noise, spare = saved["allowances"]
        baseline.scorer.distance = model.widened(rounding + noise, spare)
    return baseline


def _with_older(baseline: Baseline, state: State) -> Baseline:
    """Formats 1 and 2 have a limit and habits of repeating. Levels begin at the model's mean."""
    options, model, old = baseline.options, baseline.model, state["limit"]
    baseline.seen = state["counters"][0]
    if old["value"] is None or model is None:
        if options.frozen and not options.warm_up:
            baseline.judge_by_model()
        else:
            baseline.warm_up = WarmUp(trusted=False, on_trial=False)
        return baseline
    centre = math.log(old["median"])
    spread = math.log(old["value"]) - centre
    limit = Limit.assumed(options.false_alarm_rate, centre, spread, old["count"], old["memory"])
    habits, repeats = Habits.of(len(model.mean)), state["repeats"]
    habits.last, habits.rows = repeats["last"], repeats["rows"]
    none = habits.runs[1]
    habits.runs = np.array([repeats["run"], none])
    habits.longest = np.array([repeats["longest"], none])
    habits.unended = np.array([repeats["unchanged"], none + habits.rows])
    habits.revise()
    parts = {"limit": limit, "habits": habits, "remembered": state["recent"]}
    baseline.scorer = Scorer.of(model, options.smoothing, options.frozen, **parts)
    return baseline


def _older_log(state: State) -> EpisodeLog:
    """Its episodes are runs of alarms, with no values."""
    labels, over = state["labels"], []
    for number, start, end, peak, culprits, shares in state["records"].tolist():
        pairs = [*zip(culprits.tolist(), shares.tolist(), strict=True)]
        blamed = pairs[:1] + [pair for pair in pairs[1:] if pair[1] > pairs[0][1] / 4]
        findings = tuple(Finding(labels[place], share) for place, share in blamed)
        over.append(Episode(number, start, start, end, peak, findings))
    return EpisodeLog(over, state["count"])
