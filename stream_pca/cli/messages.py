"""What the command says on standard error, and the status that it exits with."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from stream_pca.errors import MissingExtraError, OptionError, StreamPCAError
from stream_pca_connectors.options import CallError
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.wording import printable

FAILURE, WRONG_CALL, SIGNALLED = 1, 2, 128
PIPE_CLOSED = SIGNALLED + 13


def say(text: str) -> None:
    # Looked up each time: a live view puts its own stream there, to keep lines above itself.
    sys.stderr.write(printable(text) + "\n")


def say_unused(set_aside: int, late: int) -> None:
    if set_aside:
        say(f"bad messages set aside: {set_aside:,}")
    if late:
        say(f"late readings, which were not used: {late:,}")


class StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def show_logs() -> Iterator[None]:
    handler = StandardError()
    levels = {
        logger: logger.level
        for logger in map(logging.getLogger, ("stream_pca", "stream_pca_connectors"))
    }
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)


def _failure(message: object, status: int) -> click.exceptions.Exit:
    say(f"Error: {message}")
    return click.exceptions.Exit(status)


def _abandon_stuck_output() -> None:
    """Or the interpreter would try it again on exit, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def failures_explained() -> Iterator[None]:
    """Turn whatever a user can cause into one line and an exit status."""
    try:
        yield
    except (StreamPCAError, SourceError, MissingExtraError) as error:
        wrong_call = isinstance(error, OptionError | CallError)
        raise _failure(error, WRONG_CALL if wrong_call else FAILURE) from None
    except BrokenPipeError:  # the reader has had enough, as `head` has
        _abandon_stuck_output()
        raise click.exceptions.Exit(PIPE_CLOSED) from None
    except OSError as error:
        _abandon_stuck_output()
        where = f"{error.filename}: " if error.filename else ""
        raise _failure(f"{where}{error.strerror or error}", FAILURE) from None
    except MemoryError:
        advice = "use fewer columns, or --method svd with -k"
        raise _failure(f"out of memory; {advice}", FAILURE) from None
    except KeyboardInterrupt:
        raise _failure("interrupted", SIGNALLED + signal.SIGINT) from None
