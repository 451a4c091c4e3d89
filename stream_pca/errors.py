"""The errors that users can cause, and so can mend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class StreamPCAError(ValueError):
    """Input, an option or a snapshot is wrong. The message says what, where, and what to do."""


class OptionError(StreamPCAError):
    """An option has a wrong value, or options do not go together."""


class OptionsChangedError(StreamPCAError):
    """A snapshot cannot be resumed as it is asked to be. `args[0]` says what differs."""

    def __str__(self) -> str:
        return (
            f"it was made with other options: {self.args[0]}. "
            "Give the same options, or use another folder to start again"
        )


class RowError(StreamPCAError):
    """Rows cannot be used. `faults` maps each one's index in its batch to the reason."""

    def __init__(self, faults: Mapping[int, str]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        row, more = min(self.faults), len(self.faults) - 1
        return f"row {row}, {self.faults[row]}" + (f" ({more:,} more bad rows)" if more else "")

    def __repr__(self) -> str:
        return f"RowError({str(self)!r})"


class NotFittedError(StreamPCAError, AttributeError):
    """There are too few rows for a result."""


class SnapshotError(StreamPCAError):
    """A file is not a snapshot that this release can open."""


class NewerSnapshotError(SnapshotError):
    """A snapshot is sound, but comes from a later release."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed; it comes with the "{extra}" extra: '
            f'run pip install ".[{extra}]" in a clone of stream-pca'
        ) from error
