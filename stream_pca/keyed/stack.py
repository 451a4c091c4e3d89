"""The moments of many narrow keys as stacked arrays, for which one call does the work of all."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.scree import Scree
from stream_pca.basis.solving import plain_number, signs_of
from stream_pca.estimator import StreamingPCA
from stream_pca.export import Result
from stream_pca.gaps.spikes import FEW_ROWS, spike_distance
from stream_pca.keyed.roster import Roster
from stream_pca.keyed.slots import Groups, Slots
from stream_pca.learner import Learner
from stream_pca.options import Options
from stream_pca.rows.arrays import FLOAT64, Floats, Indices, State, to_numpy, work_dtype
from stream_pca.rows.block import Block
from stream_pca.rows.features import Features
from stream_pca.summaries.eigen import stacked_eigenpairs
from stream_pca.summaries.moments import Moments
from stream_pca.summaries.weights import Tally
from stream_pca_connectors.wording import quoted

log = logging.getLogger("stream_pca")

_WIDEST = 128
"""Beyond this a key's own product outweighs the cost of a call for it."""
_LEAST_WAITING = 1 << 18
"""Cells that wait for a product or, if that is more, as many as the scatter matrices have."""
_SCREE_CELLS = 1 << 15
"""Of the matrices whose whole spectra are found together, once one of them is asked for."""


def suits(options: Options, width: int) -> bool:
    """Whether the model is exact, and one sum over complete rows, which may fade by their order."""
    return (
        width <= _WIDEST
        and options.method_for(width) == "covariance"
        and not (options.timed or options.window or options.takes_gaps or options.chooses_k)
        and _half_life(options) >= 1  # with less, `_tallies` would lose precision
        and options.align != "rotate"
        and options.outliers == "keep"
    )


def _half_life(options: Options) -> float:
    return options.half_life if isinstance(options.half_life, int | float) else np.inf


class Stack:
    """A key's mean is `origin + offset`, where the origin is its latest row.

    So a constant stays exactly constant, and a mean far from 0 costs no precision.
    """

    def __init__(self, options: Options, features: Features, roster: Roster) -> None:
        self._options, self._features, width = options, features, features.width
        self._roster, self._has_warned = roster, False
        k, row, epsilon = int(options.n_components or width), np.zeros(width), 2.0**-52
        self._slots = Slots(
            **{"rows": 0, "skipped_rows": 0, "gaps": row.astype(np.int64), "weight": 0.0},
            **{"origin": row, "offset": row, "scatter": np.zeros((width, width))},
            **{"epsilon": epsilon, "is_solved": False, "scale": row, "total_variance": 0.0},
            **{"explained_variance": np.zeros(k), "components": np.zeros((k, width))},
            **({"count": 0.0, "squared_fades": 0.0} if options.half_life else {}),
        )
        self._waiting: list[tuple[Indices, Block]] = []
        self._n_waiting = 0
        self._due: tuple[Indices, State] | None = None

    def with_options(self, options: Options) -> Stack:
        """Of the same rows, with components that keep their signs if they are the same ones."""
        twin, state = Stack(options, self._features, self._roster), self.state()
        twin.grow(self._slots.size)
        blank, k = twin.state(), self._slots["components"].shape[1]
        if options.same_axes(self._options):
            k = min(k, blank["components"].shape[1])
            blank["components"][:, :k] = state["components"][:, :k]
        solved = "is_solved", "explained_variance", "components"
        twin.restore(state | {name: blank[name] for name in solved})
        return twin

    def grow(self, size: int) -> None:
        self._slots.grow(size)

    def keep(self, slots: Indices) -> None:
        self._flush()
        self._slots.keep(slots)

    def learn(self, slots: Indices, block: Block, features: Features, *, sound: bool) -> None:
        step = max(1, 8 * _LEAST_WAITING // features.width)
        for start in range(0, len(slots), step):
            part = slice(start, start + step)
            self._take(slots[part], block[part], sound=sound)

    def _take(self, slots: Indices, block: Block, *, sound: bool) -> None:
        own, rows = self._slots, to_numpy(block.rows)
        if (epsilon := np.finfo(work_dtype(rows)).eps) > 2.0**-52:
            own["epsilon"][slots] = epsilon
        block = block.owned(rows.astype(FLOAT64, order="C"))
        if not sound or block.counts is not None:
            counted = np.ones(len(block), bool) if block.counts is None else block.counts > 0
            gaps = np.isnan(block.rows) & counted[:, None]
            skipped = gaps.any(axis=1)
            np.add.at(own["gaps"], slots[skipped], gaps[skipped])
            np.add.at(own["skipped_rows"], slots[skipped], 1)
            usable = np.flatnonzero(counted & ~skipped)
            slots, block = slots[usable], block[usable]
        self._waiting.append((slots, block))
        self._n_waiting += block.rows.size + 64  # what an entry of the list takes
        if self._n_waiting >= max(_LEAST_WAITING, own["scatter"].size):
            self._flush()

    def _flush(self) -> None:
        if self._due is None and self._waiting:  # in one step, so an interrupt loses no row
            self._due, self._waiting, self._n_waiting = self._with_waiting(), [], 0
        if self._due:
            self._slots.set(*self._due)
            self._due = None
            self._flush()

    def _with_waiting(self) -> tuple[Indices, State]:
        """(the slots that have waiting rows, their next values)"""
        slots, blocks = zip(*self._waiting, strict=True)
        groups, block = Groups(np.concatenate(slots)), Block.join(blocks)
        own = self._slots.take(groups.slots, ("rows", "weight", "origin", "offset", "scatter"))
        if self._options.half_life:
            block = self._fade(own, groups, block)
        before = own["scatter"].trace(0, 1, 2)
        latest = block.rows[groups.order[groups.starts + groups.sizes - 1]]
        own["offset"], own["origin"] = own["offset"] + (own["origin"] - latest), latest
        for some, places, real in groups.tiles(self._features.width):
            counts = real * (1.0 if block.counts is None else block.counts[places])
            rows = block.rows.take(places, 0)
            size = rows.shape[1]  # along so short an axis, broadcasting takes twice as long
            rows -= own["origin"][some, None].repeat(size, 1)
            points = _shift(own, some, counts.sum(axis=1), (counts[:, None] @ rows)[:, 0])
            rows -= points[:, None].repeat(size, 1)
            own["scatter"][some] += (rows * counts[..., None]).mT @ rows
        # Only rows that have doubled a key's scatter can make up most of it.
        if not self._has_warned and (own["scatter"].trace(0, 1, 2) > 2 * before).any():
            self._warn_of_spikes(groups, block[groups.order], own)
        return groups.slots, own | {"rows": own["rows"] + groups.sizes, "is_solved": False}

    def _fade(self, own: State, groups: Groups, block: Block) -> Block:
        """Age each key's sums by its new rows. Returns those rows, weighed by their own ages."""
        half_life, starts, sizes = _half_life(self._options), groups.starts, groups.sizes
        ages = (starts + sizes - 1).repeat(sizes) - np.arange(len(block))
        fades, decay = np.exp2(ages / -half_life), np.exp2(sizes / -half_life)
        counts = np.ones(len(block)) if block.counts is None else block.counts[groups.order]
        own |= self._slots.take(groups.slots, ("count", "squared_fades"))
        own["count"] += np.add.reduceat(counts, starts)
        own["squared_fades"] *= decay**2
        own["squared_fades"] += np.add.reduceat(counts * fades**2, starts)
        own["weight"] *= decay
        own["scatter"] *= decay[:, None, None]
        weights = np.empty(len(block))
        weights[groups.order] = counts * fades
        return Block(block.rows, weights)

    def _tallies(self, slots: Indices) -> tuple[Floats, Floats, Floats]:
        """The fields of each one's `Tally`."""
        names = ("count", "squared_fades") if self._options.half_life else ("weight", "weight")
        weight, count, squared = (self._slots[name][slots] for name in ("weight", *names))
        return count, weight, weight * weight - squared

    def _warn_of_spikes(self, groups: Groups, block: Block, own: State) -> None:
        """If a few of these rows, which are in the groups' order, are most of a key's scatter."""
        apart = (own["origin"] + own["offset"]).repeat(groups.sizes, 0)
        apart -= block.rows
        squares, totals = np.einsum("ij,ij->i", apart, apart), own["scatter"].trace(0, 1, 2)
        spikes = squares > spike_distance(FEW_ROWS) * (totals / own["weight"]).repeat(groups.sizes)
        squares *= spikes if block.counts is None else spikes * block.counts
        shares = np.add.reduceat(squares, groups.starts) / (totals + 1e-300)
        if shares[worst := shares.argmax()] > 0.5:
            self._has_warned = True
            log.warning(
                "a few rows make up %s of the variance of %s; if they are mistakes, in this key or "
                'others, leave them out with outliers="skip" (--outliers skip)',
                f"{shares[worst]:.0%}",
                quoted(self._roster.texts[groups.slots[worst]]),
            )

    def merged(self, other: Stack, slots: Indices) -> Stack:
        """Its keys are in these slots, of which the last may be new. Neither is changed."""
        twin, theirs = Stack(self._options, self._features, self._roster), other.state()
        twin.restore(self.state())
        twin.grow(max(self._slots.size, slots.max() + 1))
        own = twin._slots
        names = other._features.names
        if names and not self._features.match(names):
            source = self._features.source(names)
            theirs |= {name: theirs[name][:, source] for name in ("gaps", "origin", "offset")}
            theirs["scatter"] = theirs["scatter"][:, source][..., source]
        new = own["rows"][slots] == 0
        own["origin"][slots[new]] = theirs["origin"][new]
        for name in ("rows", "skipped_rows", "gaps", "scatter"):
            own[name][slots] += theirs[name]
        own["epsilon"][slots] = np.maximum(own["epsilon"][slots], theirs["epsilon"])
        own["is_solved"][slots] = False
        some = theirs["rows"] > 0
        slots, weights = slots[some], theirs["weight"][some]
        means = (theirs["origin"][some] - own["origin"][slots]) + theirs["offset"][some]
        apart = means - _shift(own, slots, weights, means * weights[:, None])
        own["scatter"][slots] += (apart * weights[:, None])[..., None] * apart[:, None]
        return twin

    def solve(self, slots: Indices) -> None:
        """Those that have new rows, and rows enough."""
        self._flush()
        own, options = self._slots, self._options
        count, _, pairs = self._tallies(slots)
        slots = slots[~own["is_solved"][slots] & (count > 1) & (pairs > 0)]
        for some in np.array_split(slots, 1 + len(slots) * own["scatter"][:1].size // (1 << 20)):
            matrices, scale = self._matrices(some)
            before = own["components"][some]
            values, vectors = stacked_eigenpairs(matrices, before.shape[1], own["epsilon"][some])
            vectors *= signs_of(vectors, before if options.align else None)[..., None]
            own["explained_variance"][some], own["components"][some] = values, vectors
            own["scale"][some], own["total_variance"][some] = scale, matrices.trace(0, 1, 2)
            own["is_solved"][some] = True

    def _matrices(self, slots: Indices) -> tuple[Floats, Floats]:
        """(those to decompose, what each feature is divided by)"""
        own, options = self._slots, self._options
        _, weights, pairs = (part[:, None, None] for part in self._tallies(slots))
        matrices = own["scatter"][slots] / (freedoms := pairs / weights)
        variances = matrices.diagonal(0, 1, 2)
        scale = np.sqrt(np.where((variances > 0) & options.standardize, variances, 1.0))
        if not options.center:
            means = own["origin"][slots] + own["offset"][slots]
            matrices += weights / freedoms * means[..., None] * means[:, None]
        if options.standardize:
            matrices /= scale[..., None] * scale[:, None]
        return matrices, scale

    def transform(self, slots: Indices, block: Block, features: Features) -> Floats:
        own, groups, rows = self._slots, Groups(slots), to_numpy(block.rows)
        self.solve(groups.slots)
        scores = np.empty((len(rows), own["components"].shape[1]))
        for tile, places, _ in groups.tiles(features.width):
            some = groups.slots[tile]
            variances = own["explained_variance"][some]
            gains = np.where(variances > 0, variances, 1) ** (-0.5 * self._options.whiten)
            gains *= np.where(own["is_solved"][some, None], variances > 0, np.nan)
            with np.errstate(all="ignore"):  # a key that has no result gives NaN
                axes = own["components"][some] * gains[..., None] / own["scale"][some, None]
            scores[places] = (rows[places] - self._means(some)[:, None]) @ axes.mT
        return scores

    def _means(self, slots: Indices) -> Floats:
        means = self._slots["origin"][slots] + self._slots["offset"][slots]
        return np.asarray(means if self._options.center else np.zeros_like(means))

    def results(self, slots: Indices) -> Iterator[Result | None]:
        """As they are now. Each is made only when it is asked for."""
        self.solve(slots)
        own, options, features = self._slots, self._options, self._features
        angles = np.zeros(own["components"].shape[1])
        is_solved = own["is_solved"][slots]
        slots, together = slots[is_solved], 1 + _SCREE_CELLS // features.width**2
        parts = own.take(slots, ("components", "explained_variance", "scale", "gaps", "epsilon"))
        parts |= {n: own[n][slots].tolist() for n in ("total_variance", "rows", "skipped_rows")}
        means, matrices = self._means(slots), self._matrices(slots)[0]
        tallies = np.transpose(self._tallies(slots)).tolist()

        @lru_cache(1)
        def spectra(first: int) -> Floats:
            some = slice(first, first + together)
            return stacked_eigenpairs(matrices[some], features.width, parts["epsilon"][some])[0]

        def scree(place: int, tally: Tally) -> Scree:
            variances = spectra(place - place % together)[place % together]
            freedom = tally.effective_rows - options.center
            return Scree.of(variances, matrices[place].diagonal(), freedom)

        def result(place: int) -> Result:
            key, tally = {name: part[place] for name, part in parts.items()}, Tally(*tallies[place])
            basis = Basis(
                *(key["components"], key["explained_variance"], means[place], key["scale"]),
                *(key["total_variance"], plain_number(tally.total_count), tally.freedom),
                features.names,
                *("covariance", options.whiten, options.missing),
                angle_bounds=angles,
            )
            counts = key["rows"], key["skipped_rows"], key["gaps"]
            return Result(basis, features, *counts, partial(scree, place, tally))

        found = map(result, range(len(slots)))
        return (next(found) if solved else None for solved in is_solved.tolist())

    def member(self, slot: int) -> StreamingPCA:
        """An ordinary model of that key's rows."""
        [result] = self.results(slots := np.array([slot]))
        own, tally = self._slots.take(slot), Tally(*np.ravel(self._tallies(slots)).tolist())
        weight, mean = tally.weight, own["origin"] + own["offset"]
        sums = weight * ((own["origin"] - mean) + own["offset"])
        second = own["scatter"] + np.outer(sums, sums) / (weight or 1.0)
        moments = Moments(tally, mean, sums, second, float(own["epsilon"]))
        model = Learner(self._options, self._features).state() | {
            "rows": int(own["rows"]),
            "count": tally.total_count,
            "skipped_rows": int(own["skipped_rows"]),
            "gaps": own["gaps"],
            "memory": {"summary": {"moments": moments.state()}, "newest": None},
        }
        basis = {"basis": result and result.basis.state(), "basis_is_current": True}
        return StreamingPCA.from_state({"options": self._options.as_json(), "model": model} | basis)

    def state(self) -> State:
        self._flush()
        return self._slots.state()

    def restore(self, state: State) -> None:
        self._slots.restore(state)


def _shift(own: Slots | State, slots: Indices, weights: Floats, sums: Floats) -> Floats:
    """Take new rows into the means. Returns the points about which they add to the scatter.

    A point between the two means accounts for the move of the mean, with no subtraction.
    """
    before, old = own["weight"][slots, None], own["offset"][slots]
    after = before + weights[:, None]
    new, share = (before * old + sums) / after, np.sqrt(before / after)
    own["weight"][slots], own["offset"][slots] = after[:, 0], new
    return np.asarray((new + share * old) / (1 + share))
