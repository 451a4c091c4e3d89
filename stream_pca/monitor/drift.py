"""Slow movement, which is followed and raises no alarm, and so is reported apart."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from stream_pca.monitor.episodes import Label, moment, name_of, told_apart
from stream_pca.monitor.levels import Levels
from stream_pca.rows.tables import Names

_KEPT = 1000


@dataclass(frozen=True)
class Drift:
    """A feature's level has left the one at which it began.

    >>> print(Drift(1, "temperature", 900, None, 90.73, 89.51))
    temperature drifted down from 90.73 to 89.51
    """

    number: int
    """From 1."""
    feature: Label
    row: int
    """Where it was reported."""
    time: datetime | None
    began_at: float
    level: float
    """Kept up to date while it is `ongoing`: the furthest that it has gone."""
    ongoing: bool = True
    """Until the level is back. Only then can that feature be reported again."""

    @property
    def size(self) -> float:
        return self.level - self.began_at

    @property
    def direction(self) -> str:
        return "rose" if self.size > 0 else "fell"

    def __str__(self) -> str:
        way = "up" if self.size > 0 else "down"
        before, now = told_apart(self.began_at, self.level)
        return f"{name_of(self.feature)} drifted {way} from {before} to {now}"


@dataclass
class Drifts:
    reported: list[Drift] = field(default_factory=list)
    count: int = 0

    def look(
        self, levels: Levels, names: Names | None, row: int, time: float | None
    ) -> list[Drift]:
        """Returns those that are new."""
        if levels.origin is None:
            return []
        moved, reach = levels.level - levels.origin, levels.reach
        far = abs(moved) > reach
        for index, drift in enumerate(self.reported):
            if drift.ongoing:
                place = names.index(str(drift.feature)) if names else int(drift.feature)
                far[place], out = False, moved[place] * np.sign(drift.size)
                if out > abs(drift.size):
                    self.reported[index] = replace(drift, level=float(levels.level[place]))
                elif out < min(reach[place], abs(drift.size)) / 3:
                    self.reported[index] = replace(drift, ongoing=False)
        for place in np.flatnonzero(far).tolist():
            self.count += 1
            ends = float(levels.origin[place]), float(levels.level[place])
            feature = names[place] if names else place
            self.reported.append(Drift(self.count, feature, row, moment(time), *ends))
        if far.any():
            self.reported = [d for d in self.reported if d.ongoing or d.number > self.count - _KEPT]
        return self.reported[len(self.reported) - int(far.sum()) :]

    def start_afresh(self) -> None:
        self.reported = [replace(drift, ongoing=False) for drift in self.reported]
