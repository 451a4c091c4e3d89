"""Topics as a source of batches."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stream_pca_connectors.decoders.decoded import FIRST_ROWS, Decoded, no_rows
from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.assignment import Assignment
from stream_pca_connectors.kafka.bad_messages import BadMessages
from stream_pca_connectors.kafka.cluster import READ_COMMITTED, READ_UNCOMMITTED, Cluster
from stream_pca_connectors.kafka.dead_letters import DeadLetter
from stream_pca_connectors.kafka.fetching import Fetcher
from stream_pca_connectors.kafka.formats import decoder_for
from stream_pca_connectors.kafka.group import Group
from stream_pca_connectors.kafka.options import EARLIEST, KafkaOptions
from stream_pca_connectors.kafka.partitions import Partition
from stream_pca_connectors.kafka.positions import join
from stream_pca_connectors.kafka.properties import ISOLATION, Properties
from stream_pca_connectors.kafka.records import NO_MESSAGES, Extras, Integers, Messages
from stream_pca_connectors.keys import MESSAGE_KEY
from stream_pca_connectors.names import find_name
from stream_pca_connectors.protocol import (
    Batch,
    OtherDataError,
    Position,
    Source,
    SourceError,
    Status,
    UnavailableError,
)
from stream_pca_connectors.selection import Selection
from stream_pca_connectors.tables.keying import Keying, check_key

log = logging.getLogger(__name__)

POLL_TIMEOUT = 0.25
"""Seconds that a read waits on an idle topic."""
SETTLE_TIMEOUT = 1.0
"""Seconds for which the very first messages wait for others, to settle the columns together."""
COMMIT_TIMEOUT = 10.0
_NO_ROWS = no_rows({})
_ISOLATION = {"read_committed": READ_COMMITTED, "read_uncommitted": READ_UNCOMMITTED}


class TopicSource(Source):
    """`kafka://` URLs of one cluster, to their present end unless `follow`."""

    def __init__(
        self,
        specs: Sequence[str],
        selection: Selection,
        options: KafkaOptions,
        *,
        follow: bool,
        stop: int | None = None,
    ) -> None:
        """`stop` is an offset to end at, in place of each partition's present end."""
        check_key(selection, MESSAGE_KEY, "a topic")
        address, properties = Address.parse(specs), Properties(options.kafka_config)
        if options.letters_to_topic and address.overlaps(
            Address.parse([str(options.dead_letters)])
        ):
            raise SourceError("--dead-letters names the topic that is being read; choose another")
        self._options, self._selection, self._keying = options, selection, Keying(selection)
        self.starts_now = options.start_timestamp() != EARLIEST
        self._decoder = decoder_for(options, properties, selection)
        isolation = _ISOLATION.get((properties.get(ISOLATION) or "read_committed").lower())
        if isolation is None:
            raise SourceError(f"{ISOLATION} must be {' or '.join(_ISOLATION)}")
        with contextlib.ExitStack() as stack:
            self._cluster = Cluster(address, properties, options.broker_timeout)
            stack.callback(self._cluster.close)
            self._assignment = Assignment(
                self._cluster, options, isolation, follow=follow, stop=stop
            )
            self._bad = BadMessages(options, specs)
            stack.callback(self._bad.close)
            self._group = Group(self._cluster, options.group) if options.group else None
            if self._group:
                stack.callback(self._group.finish, COMMIT_TIMEOUT)
            self._resources = stack.pop_all()
        self._partitions = self._assignment.partitions
        needs_ids = bool(options.schema_registry) and options.format_name() != "json"
        extras = Extras(selection.keys or MESSAGE_KEY in selection.by, needs_ids)
        self._fetcher = Fetcher(self._assignment, extras, ordered=selection.ordered)
        self._messages = NO_MESSAGES
        """Taken from the partitions. Those before `_handed` have gone out in batches."""
        self._rows: Decoded | None = None
        self._handed = 0
        self._origins = _NO_ROWS.origins
        self._rejected: set[int] = set()
        self._waiting_since: float | None = None
        self._undecodable: str | None = None
        """Why, while a service that decoding needs is down."""
        self._start: Position | None = None
        """Where it stood at the first read."""

    def seek(self, position: Position) -> None:
        if position["format"] != self._format():
            raise OtherDataError(
                "the snapshot was made with another --message-format, --message-fields or "
                f"--vector-length: {position['format']}, not {self._format()}"
            )
        self._assignment.seek(position)
        self._decoder.restore(position["decoder"])
        self._bad.seek(position)

    def _format(self) -> list[Any]:
        options = self._options
        return [options.format_name(), list(options.message_fields), options.vector_length]

    def read(self, limit: int | None = None) -> Batch | None:
        self._start = self._start or self.position()
        if self._handed == len(self._messages):
            ended = self._fetcher.finished
            self._bad.judge(caught_up=not self._lag(), ended=ended)
            if ended:
                self._decoder.finish()
                self._check_names(final=not self._options.partitions)  # else others may match
                return None
            self._messages, self._rows, self._handed = NO_MESSAGES, None, 0
        if self._rows is None:
            self._messages = Messages.join([self._messages, self._fetcher.take(POLL_TIMEOUT)])
            self._rows = self._decode() if self._messages else None
        return self._batch(_NO_ROWS if self._rows is None else self._next_rows(self._rows, limit))

    def _decode(self) -> Decoded | None:
        """The rows of the messages in hand, or None if they have to wait."""
        values, now = self._messages.values, time.monotonic()
        waited = now - (self._waiting_since or now)
        first = self._decoder.state() is None
        try:
            if first and not self._fetcher.finished:
                hasty = len(values) < FIRST_ROWS and waited < SETTLE_TIMEOUT
                if hasty or (len(values) < 1000 and self._decoder.undecided(values)):
                    self._waiting_since = self._waiting_since or now
                    return None
            rows = self._decoder.decode(values)
        except UnavailableError as error:
            if self._undecodable is None:
                log.warning("%s. Waiting for it", error)
            self._undecodable = str(error)
            if waited > self._options.broker_timeout and not self._assignment.follow:
                raise SourceError(str(error)) from None
            self._waiting_since = self._waiting_since or now
            time.sleep(POLL_TIMEOUT)
            return None
        self._waiting_since = self._undecodable = None
        if first and self._assignment.follow:
            self._check_names(final=False)
        return self._keyed(rows.without(_without_values(rows, self._selection)))

    def _keyed(self, rows: Decoded) -> Decoded:
        if (keys := self._messages.keys) is not None:
            rows = dataclasses.replace(rows, keys=keys[rows.origins])
        rows, faults = self._keying.keyed(rows, self._decoder.left_out)
        return rows.without({int(rows.origins[row]): why for row, why in faults.items()})

    def _check_names(self, *, final: bool) -> None:
        try:
            self._decoder.check_names()
        except SourceError as error:
            if final:
                raise
            log.warning("so far, %s", error)

    def _next_rows(self, rows: Decoded, limit: int | None) -> Decoded:
        """Hand on whole messages, up to `limit` rows."""
        begin, end, origins = self._handed, len(self._messages), rows.origins
        first = int(np.searchsorted(origins, begin))
        if limit is not None and first + limit < len(origins):
            end = int(max(origins[first + limit], origins[first] + 1))
        faults = {index: why for index, why in rows.faults.items() if begin <= index < end}
        self._set_aside(faults)
        self._handed = end
        rows = rows[first : int(np.searchsorted(origins, end))]
        self._bad.passed(end - begin, good=len(rows.origins) if faults else 1)
        self._bad.judge(caught_up=not self._lag(), ended=False)  # before a tick can pass them
        return rows

    def _batch(self, rows: Decoded) -> Batch:
        messages, origins = self._messages, rows.origins
        self._origins, self._rejected = origins, set()
        places = functools.cache(lambda: _places(self._partitions, messages, origins))
        times = rows.times
        if times is None:
            stamps = messages.timestamps[origins]
            times = np.where(stamps < 0, np.nan, stamps / 1000)
        return dataclasses.replace(rows, locate=lambda row: places()[row], times=times)

    def reject(self, batch: Batch, faults: Mapping[int, str]) -> Sequence[int]:
        bad = {int(self._origins[row]): why for row, why in sorted(faults.items(), reverse=True)}
        self._set_aside({index: why for index, why in bad.items() if index not in self._rejected})
        self._rejected.update(bad)
        return np.flatnonzero(np.isin(self._origins, list(bad))).tolist()

    def _set_aside(self, faults: Mapping[int, str]) -> None:
        messages, letters = self._messages, []
        for index in sorted(faults):
            partition = self._partitions[messages.partitions[index]]
            offset, timestamp = int(messages.offsets[index]), int(messages.timestamps[index])
            letter = DeadLetter(partition.topic, partition.number, offset, timestamp, faults[index])
            letters.append(letter.holding(messages.values[index]))
        if letters:
            self._bad.set_aside(letters)

    def position(self) -> Position:
        if self._start and self._bad.all_lost():  # the options may be wrong, not the messages
            return self._start
        partitions, firsts = np.unique(self._messages.partitions[self._handed :], return_index=True)
        offsets = self._messages.offsets[self._handed :][firsts]
        read = self._assignment.position(
            dict(zip(partitions.tolist(), offsets.tolist(), strict=True))
        )
        return {
            **read,
            **self._bad.position(read),
            "format": self._format(),
            "decoder": self._decoder.state(),
        }

    def commit(self, position: Position) -> None:
        if self._group:
            self._group.commit(position)

    def _lag(self) -> int:
        fetched = len(self._messages) - self._handed
        return fetched + sum(p.behind + len(p.held) for p in self._partitions)

    def status(self) -> Status:
        lag, done = self._lag(), None
        if not self._assignment.follow:
            done = 1 - lag / max(1, lag, sum(p.stop - p.first for p in self._partitions))
        if self._start:  # until then, the lag tells whether there are rows from before the run
            lag += sum(p.held_back for p in self._partitions)
        fault = self._fetcher.outage or self._undecodable
        return Status(dict(self._decoder.left_out), self._bad.count, done, lag, fault=fault)

    def split(self) -> Sequence[Callable[[], Source]]:
        """One part for each partition. They share the columns that the first messages settle."""
        if self._options.dead_letters and not self._options.letters_to_topic:
            raise SourceError("workers cannot share a --dead-letters file; name a kafka:// topic")
        start = self.position()
        while start["decoder"] is None and self.read() is not None:
            start["decoder"] = self._decoder.state()
        return [self._part(p, start) for p in self._partitions]

    def _part(self, partition: Partition, start: Position) -> Callable[[], Source]:
        topic, number = start["topics"][partition.topic], str(partition.number)
        own = {partition.topic: topic | {"read": {number: topic["read"][number]}}}
        position = start | {"topics": own, "all_partitions": False, "messages": 0, "set_aside": 0}
        url = f"kafka://{self._cluster.address.brokers}/{partition.topic}"
        options = dataclasses.replace(self._options, partitions=(number,), group=None)
        stop = min(partition.stop, partition.available)
        return functools.partial(_open_part, url, self._selection, options, position, stop)

    def position_after(self, ends: Sequence[Position]) -> Position | None:
        joined = join(ends)
        return joined and joined | {"all_partitions": not self._options.partitions}

    def close(self) -> None:
        self._resources.close()


def _open_part(
    url: str, selection: Selection, options: KafkaOptions, start: Position, stop: int
) -> Source:
    part = TopicSource([url], selection, options, follow=False, stop=stop)
    try:
        part.seek(start)
    except BaseException:
        part.close()
        raise
    return part


def _places(partitions: Sequence[Partition], messages: Messages, origins: Integers) -> list[str]:
    """Where each row came from. No two rows of a source have the same place."""
    names = [f"{partition}, offset " for partition in partitions]
    pairs = zip(
        messages.partitions[origins].tolist(), messages.offsets[origins].tolist(), strict=True
    )
    places = [f"{names[partition]}{offset}" for partition, offset in pairs]
    several = np.flatnonzero(np.bincount(origins)[origins] > 1)
    numbers = several - np.searchsorted(origins, origins[several]) + 1
    for row, number in zip(several.tolist(), numbers.tolist(), strict=True):
        places[row] += f", row {number}"
    return places


def _without_values(rows: Decoded, selection: Selection) -> dict[int, str]:
    """Messages of some other kind: they have a value in none of the columns."""
    empty = np.flatnonzero(np.isnan(rows.values).all(axis=1))
    if selection.lenient and rows.carried is not None:  # a tag's value may be text
        tags = (
            rows.carried[name] for name in rows.carried.columns if find_name(name, selection.texts)
        )
        empty = functools.reduce(np.intersect1d, (t.is_null().arg_true() for t in tags), empty)
    if not empty.size:
        return {}
    valueless = np.setdiff1d(rows.origins[empty], np.delete(rows.origins, empty))
    return dict.fromkeys(valueless.tolist(), "it has a value in none of the columns")
