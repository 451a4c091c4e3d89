"""What a run shows to other threads, and what they ask of it."""

from __future__ import annotations

import math
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from stream_pca.service.progress import Tracker

if TYPE_CHECKING:
    from stream_pca.jobs.view import View

PROBLEMS = {
    "starting": "it has not started",
    "source": "the source is unreachable",
    "snapshots": "snapshots are failing",
    "stuck": "the loop is stuck",
}
"""In words that give nothing away. `Board.problems` has the causes."""


class Acceptance(NamedTuple):
    """A request to take the present as normal, for one key or for all."""

    key: str | None
    saved: Future[bool]
    """Done once that has happened: whether it is in a snapshot."""


@dataclass
class Board:
    """The run only ever replaces these values, so a reader needs no lock."""

    tracker: Tracker
    patience: float
    """The seconds without a `beat` after which the loop is stuck."""
    acceptances: deque[Acceptance] | None = None
    """None where there is no monitor to take them."""
    view: View | None = None
    objection: str | None = None
    """Why the view's result is not to be given out."""
    faults: dict[str, str | None] = field(
        default_factory=lambda: {"starting": "it is opening its source and its snapshot"}
    )
    beaten: float = math.inf

    def beat(self, **faults: str | None) -> None:
        """The loop is alive. A fault of None has passed."""
        self.faults, self.beaten = self.faults | {"starting": None} | faults, time.monotonic()

    def problems(self) -> dict[str, str]:
        """Keys of `PROBLEMS`, with their causes."""
        found = {name: cause for name, cause in self.faults.items() if cause}
        if (silence := time.monotonic() - self.beaten) > self.patience:
            found["stuck"] = f"one step has taken {silence:,.0f} s; is an output not being read?"
        return found
