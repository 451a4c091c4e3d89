"""From rows to scores, alarms, and the openings and closings of episodes."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_pca.monitor.distance import CERTAIN, Distance, Flags
from stream_pca.monitor.habits import Habits
from stream_pca.monitor.levels import FIRST_ROWS, Levels
from stream_pca.monitor.limit import Limit, deviations
from stream_pca.monitor.rounding import decimal_steps, rounding_noise
from stream_pca.monitor.smoothing import smoothed
from stream_pca.rows.arrays import Floats, Indices, Rows, State, is_sparse, shallow_copy, to_numpy

RECENT_ROWS = 32
_QUIET_ROWS = 32
_SHIFT_SHARE = 1 / 150
"""Of the false alarms, those that shifts in either direction would raise in Gaussian rows."""
_MOST_KNOWN = 8
_GONE = 0.5
"""After a lull, with more evidence than this for closing an episode, its fault has gone."""
_LINGER = 3
"""Within an episode so much more of a distance is remembered, which bridges a fault's dips."""


@dataclass(slots=True)
class Verdict:
    """On a run of rows, all of which came outside an episode or all `within` one."""

    within: bool
    scores: Floats
    smoothed: Floats
    """The distances' part of the scores, which the limit is set by."""
    evidence: Floats
    """At each row, for an episode to open or to close. At 1 it has, and the run ends."""
    running: Floats
    """The same, without that of high rows which recur."""
    places: Indices
    """Of the alarms."""
    distance: Distance
    seen: Floats
    """(alarms, features), with the gaps filled."""
    centres: Floats
    gaps: Flags | None
    extra: Floats | None
    """(3, alarms, features): the evidence of being stuck, silent, and shifted or moved."""
    known: Flags | None = None
    """If this is the one row at which a new fault cuts an episode short: the old one's features."""

    def blame(self) -> Floats:
        """(alarms, features): the evidence against each feature, beyond what is usual."""
        blame = self.distance.blame(self.seen - self.centres) - 1 / self.distance.freedom
        return blame if self.extra is None else np.asarray(blame + self.extra.sum(axis=0))


@dataclass
class Scorer:
    """A row's score is its smoothed distance from the levels, or its largest shift if that is more.

    Levels follow the rows, except during an episode or when frozen. Then they are held, so a fault
    is never followed; but a feature that has been drifting may go on doing so at its own speed.
    """

    smoothing: float
    frozen: bool
    model: Distance
    distance: Distance
    """The model, widened by the allowances."""
    limit: Limit
    levels: Levels
    habits: Habits
    recent: Floats
    """The last few rows."""
    remembered: Floats = field(default_factory=lambda: np.ones(1))
    """The last few distances."""
    steps: Floats | None = None
    """The decimal steps of the rows that were learned, if known."""
    allowances: Floats = field(default_factory=lambda: np.zeros((3, 1)))
    """Variances beyond the model's: for rounding; for slow sensors and drift; and to spare."""
    anchor: Floats | None = None
    """The levels about which gaps are filled."""
    spiked_for: int = 0
    """The rows to come whose shifts still hold a spike."""
    evidence: float = 0.0
    held_for: int | None = None
    """The rows since the episode opened."""
    recurrence: float = 0.0
    """The evidence of high rows that keep coming."""
    awaited: int = 0
    """The longest gap of a slow sensor whose last value was far, which an episode waits out."""
    due: Indices | int = 0
    """For a feature that began late, the rows that a model must have seen to judge it."""
    known: Flags | None = None
    """The features at fault in the open episode, once it has had time to show them."""
    was_gross: bool = False
    """Whether the last row had a gross fault besides theirs."""
    culprit: int | None = None
    """Of the open episode."""
    lull: bool = False
    """Whether the recent rows showed no gross fault, when `known` was last revised."""

    @classmethod
    def of(cls, model: Distance, smoothing: float, frozen: bool, **parts: Any) -> Scorer:
        """Unless they are given, it has seen no rows, and its levels are the model's mean."""
        levels, habits = Levels.at(model.mean), Habits.of(len(model.mean))
        blank: State = {"levels": levels, "habits": habits, "recent": levels.rest}
        return cls(smoothing, frozen, model, model, **blank | parts)

    def copy(self) -> Scorer:
        twin = shallow_copy(self)
        twin.habits, twin.levels = shallow_copy(self.habits), shallow_copy(self.levels)
        return twin

    def after(self, rows: Rows, *, sound: bool) -> tuple[Scorer, Verdict]:
        """Judge the rows on a copy, up to one at which an episode opens or closes."""
        twin = self.copy()
        verdict = twin._judge(rows, sound=sound)
        if not len(ends := (verdict.evidence >= 1).nonzero()[0]):
            return twin, verdict
        end = int(ends[0])
        if verdict.within and verdict.scores[end] > self.limit.high:  # a new fault
            if rows.shape[0] > 1:
                return self.after(rows[: end or 1], sound=sound)
            twin.known, twin.was_gross = None, False
            assert self.known is not None
            lasting = self.known & (not (self.lull and self.evidence > _GONE))
            return twin, replace(verdict, within=False, known=lasting)
        rounded = None if verdict.within else self._for_rounding(to_numpy(rows[[end]]))
        if rounded and not end:
            return rounded.after(rows, sound=sound)
        if rounded or end < rows.shape[0] - 1:
            return self.after(rows[: end + (not rounded)], sound=sound)
        if not (self.frozen or verdict.within):
            twin.levels.hold()
        elif not self.frozen:
            twin.levels.release(twin.distance, twin.held_for or 0)
        twin.evidence = twin.recurrence = 0.0
        twin.held_for, twin.known = None if verdict.within else 0, None
        return twin, verdict

    def _judge(self, rows: Rows, *, sound: bool) -> Verdict:
        limit, distance, within = self.limit, self.distance, self.held_for is not None
        cap, gaps, extra = limit.cap(self.smoothing), None, None
        if sparse := is_sparse(rows):
            distances = distance.measure_rows(rows)  # there, long silences and new values are usual
            if not within:
                self.habits.follow_sparse(rows)
        else:
            rows = to_numpy(rows).astype(float, copy=False)
            gaps = None if sound or not (holes := np.isnan(rows)).any() else holes
            rows, centres, distances, extra = self._measure(given := rows, gaps, cap)
        kept = cap * _LINGER if within else cap
        scores, self.remembered = smoothed(distances, self.remembered, self.smoothing, kept)
        own, quiet_rows = scores, None
        if extra is not None:
            most = extra.max(axis=(0, 2))
            scores = np.maximum(own, (most + math.exp(limit.centre)) * (most > 0))
        if self.held_for is not None:
            quiet_rows = _QUIET_ROWS + 2 * self.awaited
            self.held_for += len(scores)
        so_far, high = self.evidence, scores > limit.high
        evidence = running = np.zeros(len(scores))
        if len(places := (scores > limit.value).nonzero()[0]) or so_far or within:
            evidence = running = limit.evidence(scores, high, so_far, quiet_rows)
            self.evidence = float(evidence[-1])
        if not within and (recurring := limit.recurrence(high, self.recurrence)) is not None:
            self.recurrence, evidence = float(recurring[-1]), np.maximum(evidence, recurring)
        if self.known is not None and not (sparse or self.known.all()):  # is there a new fault?
            left = np.minimum(distances, distance.measure(self._mended(given, self.known)))
            left += 0 if extra is None else (extra * ~self.known).max(axis=(0, 2))
            gross = high & (left > max(cap, limit.gross))
            gone = self.lull & (np.append(so_far, evidence[:-1]) > _GONE)
            evidence[gross & (gone | np.append(self.was_gross, gross[:-1]))] = 1
            self.was_gross = bool(gross[-1])
        if sparse:
            centres = np.tile(distance.mean, (len(places), 1))
            cells = distance.filled(to_numpy(rows[places]) - centres) + centres, centres
        else:
            cells = rows.take(places, 0), centres.take(places, 0)
        marks = None if gaps is None else gaps[places], None if extra is None else extra[:, places]
        return Verdict(within, scores, own, evidence, running, places, distance, *cells, *marks)

    def _measure(
        self, rows: Floats, gaps: Flags | None, cap: float
    ) -> tuple[Floats, Floats, Floats, Floats | None]:
        """(the rows filled, their levels, their distances, any other evidence against them)"""
        distance, levels, limit = self.distance, self.levels, self.limit
        overdue, for_gaps = self.habits.follow(rows, gaps, normal=self.held_for is None), None
        self.recent = np.concatenate((self.recent, rows[-RECENT_ROWS:]))[-RECENT_ROWS:]
        moved = distance.moved(rows) if distance.has_constants else None
        spikes: list[int] = []
        if gaps is not None:
            anchor = distance.mean if self.anchor is None else self.anchor
            rows = np.where(gaps, distance.filled(rows - anchor) + anchor, rows)
            for_gaps = distance.of_gaps(gaps)
        if self.held_for is None and not self.frozen:
            centres, shifted = levels.follow(rows)
            distances = distance.measure(apart := rows - centres)
            if len(wild := (distances > cap).nonzero()[0]):
                # Up to a point, one feature alone may be wild because it has shifted.
                alone = np.minimum(distance.evidence(apart[wild]).max(axis=1), 30 * cap)
                spikes = wild[distances[wild] - alone > 0.7 * cap].tolist()
        else:
            distances = distance.measure(rows - levels.level)
            if levels.origin is not None:  # the levels may have been caught in mid-swing
                for centre in (distance.mean, levels.origin, levels.level + levels.slack):
                    distances = np.minimum(distances, distance.measure(rows - centre))
            ages = (np.arange(len(rows))[:, None] + (self.held_for or 0)) * (not self.frozen)
            tame = np.where(distances[:, None] > cap, levels.level, rows)  # or they would linger
            centres, shifted = levels.follow(tame, levels.leeway(self.model, ages))
        if shifted is not None:  # a spike lingers in the shifts of the rows after it
            for place in (self.spiked_for - RECENT_ROWS, *spikes):
                shifted[max(0, place) : place + RECENT_ROWS] = 0
        until = spikes[-1] + RECENT_ROWS if spikes else self.spiked_for
        self.spiked_for = max(0, until - len(rows))
        if for_gaps is not None:
            distances += for_gaps
        if overdue is None and shifted is None and (moved is None or not moved.any()):
            return rows, centres, distances, None
        extra, certain = np.zeros((3, *rows.shape)), max(CERTAIN, 2 * limit.gross)
        if overdue is not None:
            extra[:2] = certain * overdue
        if shifted is not None:
            extra[2] = (limit.value - math.exp(limit.centre)) * shifted
        if moved is not None:
            extra[2] += certain * moved
        return rows, centres, distances, extra

    def _mended(self, rows: Floats, features: Flags | bool) -> Floats:
        """The rows less their held levels, with these features as the others expect."""
        return self.distance.mended(rows - self.levels.level - self.levels.slack, features)

    def _at_fault(self) -> Flags:
        """The few features that explain the recent rows, or else all. An episode gains none."""
        distance, habits, suspects = self.distance, self.habits, self.known
        known = np.vstack((habits.alarming, distance.moved(self.recent))).max(axis=0)
        if self.lull and suspects is None and self.culprit is not None:
            known[self.culprit] = True  # these rows could only blame one by chance
        for _ in range(_MOST_KNOWN):
            left = self._mended(self.recent, known)
            if known.any() and distance.measure(left).max() < self.limit.cap(self.smoothing):
                break
            blame = np.where(known, 0, distance.blame(left).sum(axis=0))
            known[(blame if suspects is None else blame * suspects).argmax()] = True
        else:
            known[:] = True
        return np.asarray(known if suspects is None else known & suspects)

    def _for_rounding(self, row: Floats) -> Scorer | None:
        """A scorer that allows for how coarsely this row is written, if only that makes it wild."""
        noise = np.maximum(rounding_noise(row, self.steps, self.model), self.allowances[0])
        if (noise == self.allowances[0]).all() or not self._is_wild(row):
            return None
        twin = self.copy()
        twin.allow(noise, *self.allowances[1:])
        return None if twin._is_wild(row) else twin

    def _is_wild(self, row: Floats) -> bool:
        far = self.distance.measure_rows(row, self.anchor) > self.limit.cap(self.smoothing)
        return bool(far[0] or self.distance.moved(row).any())

    def allow(self, rounding: Floats, noise: Floats, spare: Floats) -> None:
        coarser = rounding > np.maximum(self.allowances[0], self.model.variances / 1e4)
        if coarser.any():  # such a sensor repeats itself more than it did
            self.habits.forget_repeats(coarser)
        self.allowances = np.array(np.broadcast_arrays(rounding, noise, spare))
        self.distance = self.model.widened(rounding + noise, self.allowances[2])

    def admit(self, late: Flags, model: Distance, warm_up: int | None) -> None:
        """Begin these features' own warm-up."""
        self.due = np.where(late, model.rows_seen + (warm_up or FIRST_ROWS), self.due)
        self.levels.begin(late, model)

    def revise(self, model: Distance) -> None:
        """Between two stretches: take on the model, and what the rows have shown."""
        levels, (rounding, _, spare), held_for = self.levels, self.allowances, self.held_for
        if (is_new := model is not self.model) and np.count_nonzero(self.due):
            levels.settle(np.greater(self.due, 0), model)
            self.due = self.due * np.greater(self.due, model.rows_seen)
        noise = np.where(self.due, model.boundless, model.lacking)
        self.model = model
        self.habits.revise()
        gaussian = math.sqrt(2 / model.freedom * self.smoothing / (2 - self.smoothing))
        if (least_unit := math.log1p(2 * gaussian)) != self.limit.least_unit:
            self.limit = replace(self.limit, least_unit=least_unit)
        far = model.has_slow and self.distance.astray(self.habits.last - levels.level) & (noise > 0)
        self.awaited = int((self.habits.longest[1] * far).max())
        if (is_new or held_for) and (self.recent != self.recent[:1]).any():
            # The change may have come among these rows, so the last says whether it still holds.
            kept = rounding * (decimal_steps(self.recent[-1:]) ** 2 > 11 * rounding)
            rounding = np.maximum(kept, rounding_noise(self.recent, self.steps, model))
            if self.steps is not None:
                self.steps = np.minimum(self.steps, decimal_steps(self.recent))
        if not self.frozen:
            levels.revise(model, deviations(self.limit.rate * _SHIFT_SHARE / len(model.mean)))
            # A few steps of a count add up to more than Gaussian noise of that variance would.
            steps = self.habits.steps
            bar = np.where((model.variances == 0) & (steps > 0), 0, levels.bar)
            bar = (np.sqrt(bar) + steps / 5) ** 2
            levels.bar = np.where(noise > 0, np.inf, np.maximum(bar, 12 * rounding))
            self.anchor, spare = levels.level, levels.spare(model) if is_new else spare
            spare = np.maximum(spare, self.habits.spare(model.variances))
            if held_for and len(self.recent):
                levels.follow_while_held(self.recent, model, self.distance, held_for)
                noise = noise + levels.leeway(model, held_for) ** 2
        was = self.allowances
        if is_new or (abs(np.broadcast_arrays(rounding, noise, spare) - was) > was / 5).any():
            self.allow(rounding, noise, spare)
        if (held_for or 0) >= RECENT_ROWS and len(self.recent):
            farthest = self.distance.measure(self._mended(self.recent, False)).max()
            self.lull = bool(farthest < max(self.limit.cap(self.smoothing), self.limit.gross))
            self.known = self._at_fault()

    def start_afresh(self) -> None:
        """The next row does not follow the last: it begins another stream."""
        levels, self.evidence, self.recurrence, self.held_for = self.levels, 0.0, 0.0, None
        levels.means, levels.rest = levels.past[[-1] * 3], levels.rest[:0]
        levels.slack, self.known, self.was_gross = 0 * levels.slack, None, False
        self.remembered, self.habits.runs = np.exp([self.limit.centre]), 0 * self.habits.runs
