"""From rows to scores, alarms, and the openings and closings of episodes."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import numpy as np

from stream_pca.monitor import cusum
from stream_pca.monitor.distance import CERTAIN, Distance, Flags
from stream_pca.monitor.habits import Habits
from stream_pca.monitor.levels import Levels
from stream_pca.monitor.limit import Limit, deviations
from stream_pca.monitor.rounding import decimal_steps, rounding_noise
from stream_pca.monitor.smoothing import smoothed
from stream_pca.rows.arrays import FLOAT64, Floats, Indices, Rows, is_sparse, to_numpy

_RECENT = 16
_CAP = 1.2
_IN = 4


@dataclass(slots=True)
class Verdict:
    """On a run of rows, all of which came outside an episode or all within one."""

    scores: Floats
    smoothed: Floats
    """The part of the scores that the limit is set by."""
    places: Indices
    """Of the alarms."""
    evidence: Floats
    """At each row, for an episode to open or to close. At 1 it has, and the run ends."""
    within: bool
    distance: Distance
    seen: Floats
    """(alarms, features), with the gaps filled."""
    gaps: Flags | None
    centres: Floats
    extra: Floats | None
    """(3, alarms, features): the evidence of being stuck, silent, and shifted or moved."""

    def blame(self) -> Floats:
        """(alarms, features): the evidence against each feature, beyond what is usual."""
        blame = self.distance.evidence(self.seen - self.centres) - 1 / self.distance.freedom
        return blame if self.extra is None else np.asarray(blame + self.extra.sum(axis=0))


@dataclass
class Scorer:
    """A row's score is its smoothed distance from the levels, or the largest shift if that is more.

    Levels follow the rows, except during an episode or when frozen. Then they are held, so a fault
    is never followed; but a feature that has been drifting may go on doing so at its own speed.
    """

    smoothing: float
    frozen: bool
    model: Distance
    limit: Limit
    levels: Levels
    habits: Habits
    recent: Floats
    """The last few rows."""
    remembered: Floats
    """The last few distances."""
    steps: Floats | None = None
    """The decimal steps of the rows that were learned, if known."""
    allowances: Floats = field(default_factory=lambda: np.zeros((3, 1)))
    """Variances beyond the model's: of rounding, of slow sensors and of drift, and spare."""
    anchor: Floats | None = None
    """The centre about which gaps are filled."""
    evidence: float = 0.0
    held_for: int | None = None
    """The rows since the episode opened."""

    def __post_init__(self) -> None:
        rounding, noise, spare = self.allowances
        self.distance = self.model.widened(rounding + noise, spare)

    def copy(self) -> Scorer:
        twin = copy.copy(self)
        twin.habits = copy.copy(self.habits)
        return twin

    def after(self, rows: Rows, *, sound: bool) -> tuple[Scorer, Verdict]:
        """Judge the rows up to the first that changes how later ones are to be judged."""
        while True:
            twin, before = self.copy(), rows.shape[0]
            verdict, wild = twin._judge(rows, sound=sound)
            ends = verdict.evidence >= 1
            if not (verdict.within or is_sparse(rows)):
                ends |= wild
            if not ends[last := int(ends.argmax())]:
                return twin, verdict
            if wild[last] and (rounded := self._for_rounding(to_numpy(rows[[last]]))):
                if not last:
                    return rounded.after(rows, sound=sound)
                last -= 1
            if last == before - 1:
                break
            rows = rows[: last + 1]
        if twin.evidence >= 1:
            twin._turn()
        return twin, verdict

    def _turn(self) -> None:
        """Open the episode, or close it."""
        self.levels = copy.copy(self.levels)
        if self.held_for is None:
            self.levels.rewind()
        elif not self.frozen:
            self.levels.catch_up(self.held_for)
        self.evidence, self.held_for = 0.0, 0 if self.held_for is None else None

    def start_afresh(self) -> None:
        """The next row does not follow the last: it begins another stream."""
        self.evidence, self.held_for, self.remembered = 0.0, None, np.array([self.limit.typical])
        self.habits.runs = 0 * self.habits.runs
        self.levels.means, self.levels.rest = self.levels.past[[-1] * 3], self.levels.rest[:0]

    @property
    def _cap(self) -> float:
        """How much of a distance to remember: a little more than raises an alarm by itself."""
        return self.limit.typical * (1 + _CAP * np.expm1(self.limit.unit) / self.smoothing)

    def _judge(self, rows: Rows, *, sound: bool) -> tuple[Verdict, Flags]:
        limit, distance, cap, n_rows = self.limit, self.distance, self._cap, rows.shape[0]
        gaps = overdue = moved = shifted = None
        if is_sparse(rows):  # there, long silences and first values are the rule
            distances, centres = distance.measure_rows(rows), distance.mean[None].repeat(1, 0)
        else:
            rows = to_numpy(rows).astype(FLOAT64, copy=False)
            gaps = None if sound or not (holes := np.isnan(rows)).any() else holes
            overdue = self.habits.follow(rows, gaps)
            moved = distance.moved(rows) if distance.has_constants else None
            self.recent = np.concatenate((self.recent, rows[-_RECENT:]))[-_RECENT:]
            rows, centres, distances, shifted = self._measure(rows, gaps, cap)
        wild, extra = distances > cap, None
        own, self.remembered = smoothed(distances, self.remembered, self.smoothing, cap if self.held_for is None else limit.typical + _IN * (cap - limit.typical))
        scores = own
        if not (overdue is None and shifted is None and (moved is None or not moved.any())):
            extra, certain = np.zeros((3, *rows.shape)), max(CERTAIN, 2 * np.exp(limit.centre + cusum.GROSS * limit.unit))
            if overdue is not None:
                extra[:2] = certain * overdue
            if shifted is not None:
                extra[2] = (limit.value - limit.typical) * shifted
            if moved is not None:
                extra[2] += certain * moved
                wild |= moved.any(axis=1)
            most = extra.max(axis=(0, 2))
            scores = np.maximum(own, (most + limit.typical) * (most > 0))
        quiet_rows = None
        if within := self.held_for is not None:  # a slow sensor must have its say
            quiet_rows = cusum.LEAST_QUIET_ROWS + 2 * int(self.habits.longest[1].max())
            self.held_for += n_rows
        evidence = cusum.evidence(scores, limit, self.evidence, quiet_rows)
        self.evidence, places = float(evidence[-1]), (scores > limit.value).nonzero()[0]
        if is_sparse(rows):
            seen, centres = to_numpy(rows[places]), centres.repeat(len(places), 0)
            seen = distance.filled(seen - centres) + centres
        else:
            seen, centres = rows.take(places, 0), centres.take(places, 0)
        extra = None if extra is None else extra[:, places]
        cells = seen, None if gaps is None else gaps[places], centres, extra
        return Verdict(scores, own, places, evidence, within, distance, *cells), wild

    def _measure(
        self, rows: Floats, gaps: Flags | None, cap: float
    ) -> tuple[Floats, Floats, Floats, Floats | None]:
        """(the rows filled, their centres, their distances, any squared shifts over their bars)"""
        distance, levels, held = self.distance, self.levels, self.frozen or self.held_for is not None
        if gaps is not None:
            anchor = distance.mean if self.anchor is None else self.anchor
            rows = np.where(gaps, distance.filled(rows - anchor) + anchor, rows)
        self.levels, by_block, shifts = levels.after(rows, held=held)
        centres = levels.by_row(by_block, len(rows))
        distances = distance.measure(rows - centres)
        if held and (levels.level != distance.mean).any():  # a level that is held may have been caught in mid-swing
            distances = np.minimum(distances, distance.measure(rows - distance.mean))
        if gaps is not None:
            distances += distance.of_gaps(gaps)
        if np.count_nonzero(wild := distances > cap):  # or they would linger in the shifts
            self.levels, _, shifts = levels.after(np.where(wild[:, None], centres, rows), held=held)
        if self.held_for is None and not np.count_nonzero(shifts * shifts > levels.bar):
            return rows, centres, distances, None
        sizes = abs(levels.by_row(shifts, len(rows)))
        if self.held_for is not None and not self.frozen:
            sizes -= np.outer(self.held_for + np.arange(len(rows)), levels.speeds(self.model))
        heights = np.maximum(sizes, 0) ** 2 / levels.bar
        return rows, centres, distances, heights * (heights > 1)

    def _for_rounding(self, row: Floats) -> Scorer | None:
        """A scorer that allows for how coarsely this wild row is written, if that explains it."""
        noise = rounding_noise(row, self.steps, self.model)
        if self.held_for is not None or (noise <= self.allowances[0]).all():
            return None
        twin = self.copy()
        twin._allow(np.maximum(noise, self.allowances[0]), *self.allowances[1:])
        far = twin.distance.measure_rows(row, self.levels.level)[0] > self._cap
        return None if far or twin.distance.moved(row).any() else twin

    def _allow(self, *allowances: Floats) -> None:
        width = len(self.model.mean)
        wanted = np.array([np.broadcast_to(part, width) for part in allowances])
        # A sensor that is rounded more coarsely repeats itself more.
        if (coarser := (wanted[0] > self.allowances[0]) & (wanted[0] > self.model.variances / 1e4)).any():
            self.habits.forget_repeats(coarser)
        self.allowances = wanted
        self.__post_init__()

    def revise(self, model: Distance | None, gap_shares: Floats) -> None:
        """Between two stretches: take on a newer model, and what the rows have shown."""
        levels, (rounding, noise, spare) = self.levels, self.allowances
        self.habits.revise()
        renew = model is not None
        model = self.model = model or self.model
        if (renew or self.held_for is not None) and (self.recent != self.recent[:1]).any():
            rounding = rounding_noise(self.recent, self.steps, model)
            if self.steps is not None:
                self.steps = np.minimum(self.steps, decimal_steps(self.recent))
        noise = 0 * model.mean
        if not self.frozen:
            levels.revise(model, deviations(self.limit.rate / 20 / len(model.mean)))
            self.anchor = levels.level
            noise = (levels.speeds(model) * (self.held_for or 0)) ** 2
            spare = levels.spare(model) if renew else spare
        noise = noise + slow_noise(model, gap_shares)
        if renew or (rounding != self.allowances[0]).any() or not np.allclose(noise, self.allowances[1], 0.2, 0):
            self._allow(rounding, noise, spare)


def slow_noise(model: Distance, gap_shares: Floats) -> Floats:
    """The variance that a model lacks where most of a feature's cells were imputed."""
    return (gap_shares > 0.5) * (model.variances + model.residual_variances / (1.001 - gap_shares))
