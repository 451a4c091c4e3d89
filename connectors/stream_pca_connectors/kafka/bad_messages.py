"""Counting bad messages, keeping them, and knowing when there are too many to go on."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence

from stream_pca_connectors.kafka.dead_letters import DeadLetter, DeadLetterFile, DeadLetterTopic
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.protocol import Position, SourceError

log = logging.getLogger(__name__)

NEARLY_ALL = 0.9
ENOUGH_IN_A_BACKLOG, ENOUGH_WHEN_CAUGHT_UP = 10_000, 50
"""Messages to see before judging a stream that has not ended."""
LONGEST_RUN = 10_000
"""Bad messages in a row that may go by without being kept."""
WARN_EVERY = 60.0


class BadMessages:
    def __init__(self, options: KafkaOptions, sources: Sequence[str]) -> None:
        self.seen = self.count = self._run = 0
        self._before = 0, 0
        """The messages seen, and the bad ones, before the resume."""
        self._example = ""
        self._warned = -math.inf
        self._letters: DeadLetterFile | DeadLetterTopic | None = None
        if target := options.dead_letters:
            is_topic = options.letters_to_topic
            self._letters = (
                DeadLetterTopic(target, options, sources) if is_topic else DeadLetterFile(target)
            )

    def passed(self, messages: int, good: int) -> None:
        self.seen += messages
        self._run = 0 if good else self._run + messages

    def set_aside(self, letters: Sequence[DeadLetter]) -> None:
        if self._letters:
            self._letters.write(letters)
        self.count += len(letters)
        last = letters[-1]  # its bytes are not shown, since they may hold a secret
        fault = f"{last.topic}, partition {last.partition}, offset {last.offset}: {last.reason}"
        self._example = fault
        if time.monotonic() - self._warned > WARN_EVERY:
            self._warned = time.monotonic()
            advice = "" if self._letters else "; --dead-letters FILE keeps them"
            log.warning("set aside %s (%s bad so far%s)", fault, f"{self.count:,}", advice)

    def _lost(self) -> tuple[int, int]:
        """Of this run's messages, how many were bad and not kept; and how many there were."""
        return 0 if self._letters else self.count - self._before[1], self.seen - self._before[0]

    def all_lost(self) -> bool:
        lost, seen = self._lost()
        return 0 < lost == seen

    def judge(self, *, caught_up: bool, ended: bool) -> None:
        """Stop a stream that is being read in the wrong way, or has changed past recognition."""
        if not self._example:
            return
        enough = 1 if ended else ENOUGH_WHEN_CAUGHT_UP if caught_up else ENOUGH_IN_A_BACKLOG
        if self.seen >= enough and self.count >= NEARLY_ALL * self.seen:
            raise SourceError(
                f"{self.count:,} of {self.seen:,} messages are bad; check --message-format and "
                f"--columns, or begin later with --start. One is {self._example}"
            )
        lost, seen = self._lost()
        # A few are no sign, even at the end: a kill may have come just before them.
        if seen >= max(enough, ENOUGH_WHEN_CAUGHT_UP) and lost >= NEARLY_ALL * seen:
            raise SourceError(
                f"{lost:,} of the {seen:,} messages since the snapshot are bad; check the format "
                "and schema, or keep them and go on with --dead-letters FILE. "
                f"One is {self._example}"
            )
        if self._run >= LONGEST_RUN and not self._letters:
            raise SourceError(
                f"the last {self._run:,} messages are all bad; to keep them and go on, use "
                f"--dead-letters FILE. One is {self._example}"
            )

    def position(self, read: Position) -> Position:
        mark = self._letters.sync(read) if self._letters else 0
        return {"messages": self.seen, "set_aside": self.count, "dead_letters": mark}

    def seek(self, position: Position) -> None:
        self.seen, self.count = self._before = position["messages"], position["set_aside"]
        if self._letters:
            self._letters.resume(position["dead_letters"])

    def close(self) -> None:
        if self._letters:
            self._letters.close()
