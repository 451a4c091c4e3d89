"""Requests to a cluster's brokers, over kafka-python's connections and protocol classes.

`KafkaConsumer` is passed by: it makes several Python objects of every record, which costs more
than decoding and learning it, and it fetches by topic name, so it cannot tell a re-created topic
from the old one. There is no thread here. The network moves only inside `Cluster.wait`.
"""

from __future__ import annotations

import functools
import itertools
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from kafka import errors
from kafka.net import NetworkSelector
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.connection import Connection
from stream_pca_connectors.kafka.logins.errors import LoginError, LoginServiceDownError
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.kafka.security import client_settings
from stream_pca_connectors.protocol import SourceError

log = logging.getLogger(__name__)
T = TypeVar("T")
TopicPartition = tuple[str, int]
"""A topic and a partition."""
Node = int | str
"""A broker's id, or an address in the URL."""

READ_UNCOMMITTED, READ_COMMITTED = 0, 1
RETRY_PAUSE = 0.25
ELECTION_TIME = 2.0
"""Seconds of failure that pass without a word: about what an election takes."""
REQUEST_TIMEOUT = 15.0
QUIET_STEP = 0.05


class Cluster:
    """Connections to the brokers, and what they last said about the topics."""

    def __init__(self, address: Address, properties: Properties, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self._settings = client_settings(properties)
        self._settings["request_timeout_ms"] = REQUEST_TIMEOUT * 1000
        self._net = NetworkSelector()
        self._bootstrap = address.endpoints()
        self._brokers: dict[Node, tuple[str, int]] = {}
        self._connections: dict[Node, Connection] = {}
        self._passed_over: dict[Node, float] = {}
        """Node -> when it last failed, or had had its turn."""
        self._said_throttled = False
        self.id: str | None = None
        self.topics: dict[str, Any] = {}
        """Name -> the topic's entry in the last metadata response."""
        self.leaders: dict[TopicPartition, int] = {}
        self.epochs: dict[TopicPartition, int] = {}
        """Each leader's epoch. A request names it, so that a broker of another mind refuses."""

    def send(self, request: Any, node: Node | None = None) -> Any:
        """A future of the response. With no `node`, any broker will do."""
        node = self._any_node() if node is None else node
        future = self.spawn(functools.partial(self._exchange, request, node))
        future.add_callback(self._note_throttle)
        return future.add_errback(lambda _: self.pass_over(node))

    def _note_throttle(self, response: Any) -> None:
        if (
            getattr(response, "throttle_time_ms", 0) > ELECTION_TIME * 1000
            and not self._said_throttled
        ):
            log.warning(
                "a quota of the Kafka brokers at %s is slowing this run", self.address.brokers
            )
            self._said_throttled = True

    async def _exchange(self, request: Any, node: Node) -> Any:
        while self._is_throttled(node):
            await self.sleep(QUIET_STEP)
        if node not in self._connections or self._connections[node].closed:
            if not (endpoint := self._brokers.get(node) or self._bootstrap.get(str(node))):
                raise errors.UnknownBrokerIdError(node)
            self._connections[node] = Connection(self._net, *endpoint, self._settings)
        return await self._connections[node].send_request(request)

    def _is_throttled(self, node: Node) -> bool:
        """A broker that enforces a quota tells us how long to keep quiet."""
        connection = self._connections.get(node)
        return bool(connection and connection.paused and not connection.closed)

    def _any_node(self) -> Node:
        nodes = [*self._brokers, *self._bootstrap]
        return min(nodes, key=lambda node: self._passed_over.get(node, 0))

    def pass_over(self, node: Node | None = None) -> None:
        """Where any broker will do, turn to all the others before this one, or the present one."""
        self._passed_over[self._any_node() if node is None else node] = time.monotonic()

    def wait(self, futures: Iterable[Any], seconds: float) -> None:
        """Run the network until one of the futures is done, or for so long."""
        futures, deadline = list(futures), time.monotonic() + seconds
        while True:
            for _ in range(2):  # a request takes one turn to ask for the socket and one to leave
                self._net.poll(timeout_ms=0)
                self._net.drain()
            left = deadline - time.monotonic()
            if left <= 0 or any(future.is_done for future in futures):
                return
            self._net.poll(timeout_ms=left * 1000)

    def spawn(self, task: Callable[[], Awaitable[Any]]) -> Any:
        """Have `wait` also run a coroutine, which may await `send` and `sleep`."""
        return self._net.call_soon_with_future(task)

    def sleep(self, seconds: float) -> Any:
        return self._net.sleep(seconds)

    def ask(self, request: Any, node: Node | None = None) -> Any:
        """The response. One silent broker does not use up the time that the others need."""
        node = self._any_node() if node is None else node
        while self._is_throttled(node):
            self.wait([], QUIET_STEP)
        future = self.send(request, node)
        shares = 2 if len(self._brokers or self._bootstrap) > 1 else 1
        self.wait([future], min(self.timeout / shares, REQUEST_TIMEOUT))
        if not future.is_done:
            silence = errors.RequestTimedOutError("no answer")
            self._connections[node].close(silence)
            self.pass_over(node)
            raise silence
        if future.failed():
            raise future.exception
        return future.value

    def persist(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` until it succeeds, fails for good, or the timeout has passed."""
        began, said = time.monotonic(), False
        while True:
            try:
                return attempt()
            except (errors.KafkaError, OSError) as error:
                cause = error
            waited = time.monotonic() - began
            if is_final(cause) or waited >= self.timeout:
                raise SourceError(self.explain(cause))
            if isinstance(cause, errors.InvalidMetadataError) and _is_answer(cause):
                self.pass_over()  # what it says of the leaders may be stale
            if waited > ELECTION_TIME and not said:
                log.warning("%s. Trying for %g s", self.explain(cause), self.timeout)
                said = True
            self.wait([], RETRY_PAUSE)

    def explain(self, error: BaseException) -> str:
        where = f"the Kafka brokers at {self.address.brokers}"
        if isinstance(error, LoginError | LoginServiceDownError):
            return str(error.args[0])
        if isinstance(error, errors.SaslAuthenticationFailedError):
            mechanism = self._settings["sasl_mechanism"]
            return f"{where} refused the login; check the account, and that it is for {mechanism}"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"{where} have a certificate that is not trusted ({error}); see ssl.ca.location"
        if _is_answer(error):
            return f"{where} answered {error}"
        return (
            f"cannot reach {where} ({error}); check the address, that they are running, "
            f"and that they expect security.protocol={self._settings['security_protocol']}"
        )

    def metadata_request(self, *, create: bool = False) -> Any:
        topics = [MetadataRequest.MetadataRequestTopic(name=name) for name in self.address.topics]
        return MetadataRequest(topics=topics, allow_auto_topic_creation=create, min_version=4)

    def note_metadata(self, response: Any) -> None:
        if not response.brokers:
            self.pass_over()
            raise errors.BrokerNotAvailableError("the cluster is still starting")
        self._brokers = {each.node_id: (each.host, each.port) for each in response.brokers}
        self.id = response.cluster_id
        for topic in response.topics:
            before = self.topics.get(topic.name, topic)
            if topic.topic_id and topic.topic_id != before.topic_id:  # its epochs may begin anew
                for key in [key for key in self.leaders if key[0] == topic.name]:
                    del self.leaders[key], self.epochs[key]
            self.topics[topic.name] = topic
            for partition in topic.partitions:
                key, epoch = (topic.name, partition.partition_index), partition.leader_epoch
                if not 0 <= epoch < self.epochs.get(key, -1):  # else this broker is behind
                    self.leaders[key], self.epochs[key] = partition.leader_id, epoch

    def refresh(self) -> None:
        self.note_metadata(self.ask(self.metadata_request()))

    def leader(self, key: TopicPartition) -> int:
        if (node := self.leaders.get(key, -1)) < 0:
            raise errors.LeaderNotAvailableError(f"for {key[0]}, partition {key[1]}")
        return node

    def offsets_at(
        self, keys: Iterable[TopicPartition], timestamp: int, isolation: int = READ_UNCOMMITTED
    ) -> dict[TopicPartition, int]:
        """Each partition's first offset from `timestamp` on, or -1 where there is none."""
        keys = sorted(keys)

        def entry(key: TopicPartition) -> Any:
            return ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition(
                partition_index=key[1], current_leader_epoch=self.epochs[key], timestamp=timestamp
            )

        def attempt() -> dict[TopicPartition, int]:
            self.refresh()
            found = {}
            for node in set(map(self.leader, keys)):
                own = {key: entry(key) for key in keys if self.leaders.get(key) == node}
                request = ListOffsetsRequest(
                    replica_id=-1, isolation_level=isolation, topics=by_topic(own), min_version=2
                )
                for topic in self.ask(request, node).topics:
                    for partition in topic.partitions:
                        check(partition.error_code, topic.name)
                        found[topic.name, partition.partition_index] = partition.offset
            return found

        return self.persist(attempt)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self._net.close()


def by_topic(entries: Mapping[TopicPartition, T]) -> list[tuple[str, list[T]]]:
    """The partitions' entries in a request, under their topics and in the same order."""
    runs = itertools.groupby(entries, key=lambda key: key[0])
    return [(name, [entries[key] for key in keys]) for name, keys in runs]


def check(error_code: int, subject: str) -> None:
    if error_code:
        raise errors.for_code(error_code)(subject)


def _is_answer(error: BaseException) -> bool:
    silence = isinstance(error, errors.RequestTimedOutError)
    return isinstance(error, errors.BrokerResponseError) and not silence


def is_final(error: BaseException) -> bool:
    refusals = (errors.BrokerResponseError, errors.IncompatibleBrokerVersion, LoginError)
    passing = (errors.RetriableError, errors.BrokerNotAvailableError)
    refused = isinstance(error, refusals) and not isinstance(error, passing)
    return refused or isinstance(error, ssl.SSLCertVerificationError)
