"""What the estimator asks of a memory."""

from __future__ import annotations

from typing import Protocol, Self

from stream_pca.rows.arrays import Indices, State
from stream_pca.rows.block import Block
from stream_pca.summaries.protocol import Summary
from stream_pca.summaries.regression import Regression


class Memory(Protocol):
    """The result depends on the sequence of rows, never on how it was cut into blocks.

    A call that raises may leave it broken, so the learner changes only a copy. Copies must
    therefore be cheap: they share arrays and lists, which are replaced and never changed.
    """

    def add(self, block: Block) -> None:
        """Learn one or more sound rows. They have times only if the memory is in time."""

    def counted(self) -> Memory:
        """The innermost memory as a result would have it, with any rows that are held back."""
        return self

    def summary(self) -> Summary:
        """A new summary of the rows that count now."""
        return self.counted().summary()

    def since(self, earlier: Memory | None, n_rows: int) -> tuple[Summary, float | None]:
        """(a summary with the last `n_rows`, the factor at which it has any of `earlier` too)

        Both are `counted`, and `earlier` is this one as it was before those rows.
        """
        return self.summary(), None if earlier is None else 1.0

    def n_outliers(self) -> int:
        return 0

    def gaps(self) -> Indices | int:
        """The cells of each feature that it has filled."""
        return 0

    def merge(self, other: Self) -> None:
        """Learn the rows of another stream, leaving `other` as it is."""

    def rearrange(self, source: Indices) -> None:
        """As `Summary.rearrange`."""

    def copy(self) -> Self: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class CompleteMemory(Memory, Protocol):
    """A memory of complete rows."""

    def derive(self, regression: Regression) -> None:
        """As `Summary.derive`."""
