"""Timing contenders side by side, and the rows of figures that come of it."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measured ratio (above 1: we are faster), or another quantity with its `unit`."""

    case: str
    against: str
    value: float
    target: float | None = None
    unit: str = "x"
    at_most: bool = False

    @property
    def missed(self):
        if self.target is None:
            return False
        return self.value > self.target if self.at_most else self.value < self.target


def race(contenders, rounds=5, seconds=1.0):
    """Name -> best time of each callable. They take turns, and each stops once it has used up
    `seconds`. A pause before each turn lets the previous one's BLAS threads stop spinning."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            if sum(times[name]) < seconds:
                time.sleep(0.12)
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    return {name: min(taken) for name, taken in times.items()}
