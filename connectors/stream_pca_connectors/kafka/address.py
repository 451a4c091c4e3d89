"""kafka://host:port[,host:port]/topic[,topic]"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stream_pca_connectors.endpoints import host_and_port
from stream_pca_connectors.protocol import SourceError

_TOPIC = re.compile(r"[\w.-]{1,249}", re.ASCII)


@dataclass(frozen=True)
class Address:
    servers: tuple[str, ...]
    topics: tuple[str, ...]

    @classmethod
    def parse(cls, urls: Sequence[str]) -> Address:
        """The brokers and topics that URLs of one cluster name together."""
        clusters, topics = [], []
        for url in urls:
            if re.search("[@?#]", url):  # no bad URL is echoed, since it may hold a password
                raise SourceError(
                    "a kafka:// URL takes no user, password or options; put them in a "
                    "--kafka-config file, or in KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD"
                )
            hosts, _, path = url.removeprefix("kafka://").partition("/")
            found = [*map(host_and_port, hosts.split(","))]
            servers = [f"{host}:{port or 9092}" for host, port in filter(None, found)]
            names = path.removesuffix("/").split(",")
            if len(servers) < len(found) or not all(map(_TOPIC.fullmatch, names)):
                raise SourceError("a topic's URL must be kafka://host:port[,host:port]/topic")
            clusters.append(servers)
            topics += names
        if any(set(servers).isdisjoint(clusters[0]) for servers in clusters):
            raise SourceError(
                "the topics name different brokers; fit each cluster by itself, then merge"
            )
        return cls(tuple(dict.fromkeys(clusters[0])), tuple(dict.fromkeys(topics)))

    @property
    def brokers(self) -> str:
        return ",".join(self.servers)

    def endpoints(self) -> dict[str, tuple[str, int]]:
        """Each server's host and port."""
        parts = {server: server.rpartition(":") for server in self.servers}
        return {server: (host.strip("[]"), int(port)) for server, (host, _, port) in parts.items()}

    def overlaps(self, other: Address) -> bool:
        """Whether both name one topic of one cluster."""
        return bool({*self.topics} & {*other.topics} and {*self.servers} & {*other.servers})
