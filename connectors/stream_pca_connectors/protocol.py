"""What every source and sink agrees on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

    from stream_pca_connectors.keys import Keys

Position = dict[str, Any]
"""Where a source stands, as plain JSON and bytes that hold no secret. Its `kind` names the source,
and only that source reads the rest: others ask `sources.overlap` and `sources.join`. Rows of the
data may be in it only where it says that it has `held_rows`."""
SHAPING = "shaping"
"""Where a position has the state of `--pivot`, `--resample` and `--rate`, beside the source's."""
Locate = Callable[[int], str]
"""From the index of a row to where it came from, for a message."""


def array_to_plain(array: NDArray[Any]) -> list[Any]:
    """Its type, shape and bytes, as a position or MessagePack may hold them."""
    return [array.dtype.str, [*array.shape], array.tobytes()]


def array_from_plain(plain: Sequence[Any]) -> NDArray[Any]:
    import numpy as np

    dtype, shape, cells = plain
    return np.frombuffer(cells, dtype).reshape(shape).copy()


class SourceError(Exception):
    """Input or a service failed. The message says what, where, and what to do."""


class OtherDataError(SourceError):
    """A position is not in the data that the source holds. `args[0]` says how they differ."""

    def __str__(self) -> str:
        return f"{self.args[0]}; to start afresh, use another snapshot folder"


class UnavailableError(Exception):
    """A service is down for now. The same call can be tried again."""


@contextmanager
def needs_library(subject: str, extra: str, library: str) -> Iterator[None]:
    """Wrap the imports of an optional library, so that its absence names the extra."""
    try:
        yield
    except ModuleNotFoundError:
        raise SourceError(
            f'{subject}: {library} is not installed; it comes with the "{extra}" extra, or just: '
            f"pip install {library}"
        ) from None


@dataclass(frozen=True)
class Batch:
    """Rows in the order of their source. A batch of no rows means that the source is idle."""

    values: Any
    """(rows, columns) of numbers, NaN for a gap: an array or a SciPy CSR array."""
    columns: tuple[str, ...] | None
    """Names, or None for bare vectors. Element 3 of a vector `v` is `v[3]`. Later batches may
    bring more names."""
    locate: Locate = "row {}".format
    """Where a row came from: `a.csv, line 7`, or `sensors, partition 0, offset 41`."""
    times: NDArray[np.float64] | None = None
    """Seconds since the epoch, from the time column or else the source's own timestamps."""
    weights: NDArray[np.float64] | None = None
    carried: pl.DataFrame | None = None
    """The columns left out, row for row, where the source was asked to carry them."""
    keys: NDArray[Any] | None = None
    """Of the rows' messages, as bytes or None."""
    provisional: bool = False
    """The rows may be half written. They come last, and the source's position stays before them."""
    movable: bool = False
    """Whether `locate` names a file, which may lose that name to another."""
    by: Keys | None = None
    """Under `Selection.by`, what each row is about, such as a device: `key_text`, never None."""

    PER_ROW: ClassVar[tuple[str, ...]] = ("times", "weights", "carried", "keys", "by")

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Self:
        """Those rows, with all that belongs to them."""
        places = range(len(self))[rows] if isinstance(rows, slice) else rows
        if isinstance(places, range):
            if len(places) == len(self) and places.step == 1:
                return self
            rows = slice(places.start, places.stop, places.step)
        parts = {name: getattr(self, name) for name in self.PER_ROW}
        return replace(
            self,
            values=self.values[rows, :],
            locate=lambda row: self.locate(int(places[row])),
            **{name: part[rows] for name, part in parts.items() if part is not None},
        )


@dataclass(frozen=True)
class Status:
    """What a source can tell a person about itself."""

    left_out: Mapping[str, str] = field(default_factory=dict)
    """Column name -> why it is not among the values."""
    set_aside: int = 0
    """Bad messages so far, those before a resume included."""
    done: float | None = None
    """The share of the source that has been read, where that is known."""
    lag: int | None = None
    """Messages waiting, where that is known."""
    late: int = 0
    """Readings that came after their row was complete, those before a resume included."""
    fault: str | None = None
    """Why it cannot be read at present, while it waits for that to pass."""
    notation: Mapping[str, Any] = field(default_factory=dict)
    """What it has settled about how values are written, as plain JSON. See `Demand.notation`."""


class Source(Protocol):
    """Yields batches, and a position from which it can resume. Only the first three are a must."""

    def read(self, limit: int | None = None) -> Batch | None:
        """The next batch, or None at the end. When idle it returns within half a second.

        A batch has at most `limit` rows, unless a single message holds more.
        """

    def position(self) -> Position:
        """The position after the last batch read."""

    def seek(self, position: Position) -> None:
        """Resume from a position of this kind, before the first read, or raise `OtherDataError`."""

    starts_now: bool = False
    """Whether it would begin at a later row if it were opened later."""

    def remainder(self) -> Iterable[Batch]:
        """When a stream is stopped for good: the rows that it has read and not yet given out."""
        return ()

    def reject(self, batch: Batch, faults: Mapping[int, str]) -> Sequence[int]:
        """Hear that rows of the last batch (row -> reason) cannot be used.

        A stream sets their messages aside and returns all the rows of those messages, to be
        dropped. Any other source stops.
        """
        row = min(faults)
        raise SourceError(f"{batch.locate(row)}, {faults[row]}")

    def commit(self, position: Position) -> None:
        """Hear that everything up to `position` is safely stored."""
        return

    def status(self) -> Status:
        return Status()

    def split(self) -> Sequence[Callable[[], Source]]:
        """Picklable openers of disjoint parts, which together are the source to its present end."""
        raise SourceError("this source cannot be shared among workers")

    def position_after(self, ends: Sequence[Position]) -> Position | None:
        """Where it would stand had it read what its parts have, if it can tell."""
        return None

    def close(self) -> None:
        return


class Sink(Protocol):
    """Takes rows of results."""

    def write(self, rows: pl.DataFrame, origin: Batch | None = None) -> None:
        """`origin` holds, row for row, the input that these are the results of."""

    def name(self) -> str:
        """What it is, for people. A resumed run must have the same; `seek` tells files apart."""
        return "a stream"

    def tag(self) -> str:
        """What tells it from others of its name, where their order alone will not do."""
        return ""

    def holds_rows(self) -> bool:
        """Whether it kept rows from before it was opened, which new ones would come after."""
        return False

    def flush(self) -> None:
        """Return once all that was written is durable, or else is in its position.

        A file that appears whole has nothing to do: none of it can be durable before its end.
        """
        return

    def waiting(self) -> int:
        """The rows that it has yet to deliver. Its position holds them, so that none is lost."""
        return 0

    def drain(self) -> None:
        """At the end of a run, give the rows that wait a last chance."""
        return

    def position(self) -> Any:
        """After a flush, where it stands, as plain JSON. None if it cannot be cut back."""
        return None

    def seek(self, position: Any) -> None:
        """On a resume, take back whatever came after a position that it gave, if there is one."""
        return

    def has_moved(self) -> bool:
        """Whether its last position has become useless, so that a snapshot is due."""
        return False

    def close(self, *, failed: bool = False) -> None:
        """Finish the output. After a failure, leave no half-written file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(failed=kind is not None)
