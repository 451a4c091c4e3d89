"""Real Apache Kafka brokers on loopback, for tests, scenarios and benchmarks.

    python -m scripts.broker fetch      # download Kafka into .cache/, once
    python -m scripts.broker            # run one until Ctrl-C
    python -m scripts.broker --nodes 3  # or a cluster

It needs Java 17 or later, and Maven for the download. KAFKA_VERSION=3.7.2 chooses a release.
"""

import argparse
import base64
import contextlib
import itertools
import shutil
import signal
import socket
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from scripts.kafka_node import KAFKA, Node, fetch, free_ports, make_certificate, unavailable
from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.cluster import Cluster, check
from stream_pca_connectors.kafka.options import LATEST
from stream_pca_connectors.kafka.properties import Properties

PATIENCE = 180


class Broker:
    """A KRaft cluster in a temporary folder, running inside a `with` block.

    With `secure`, it also listens for SSL (with a client certificate), SASL_PLAINTEXT and
    SASL_SSL. `certificate` is then the authority, and both.pem in `folder` serves both sides.
    `port` is the first node's.
    """

    def __init__(self, secure=False, port=None, nodes=1):
        protocols = ["PLAINTEXT", "CONTROLLER"]
        protocols += ["SSL", "SASL_PLAINTEXT", "SASL_SSL"] if secure else []
        free = iter(free_ports(len(protocols) * nodes))
        self._ports = [{name: next(free) for name in protocols} for _ in range(nodes)]
        self._ports[0]["PLAINTEXT"] = port or self._ports[0]["PLAINTEXT"]
        self.address = self._addresses("PLAINTEXT")
        self.secure = secure

    def _addresses(self, protocol):
        return ",".join(f"127.0.0.1:{ports[protocol]}" for ports in self._ports)

    def __enter__(self):
        fetch()
        self.folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self.certificate = self.folder / "certificate.pem"
        self.nodes = [Node(n, ports, self.folder / str(n)) for n, ports in enumerate(self._ports)]
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        try:
            if self.secure:
                make_certificate(self.folder)
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda node: node.format(cluster_id, self.nodes), self.nodes))
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        """Start the nodes that are down, on the same ports and data, and return once all answer."""
        for node in self.nodes:
            if node.process is None or node.process.poll() is not None:
                node.launch()
        deadline = time.monotonic() + PATIENCE
        for node in self.nodes:
            while not self._answers(node):
                if node.process.poll() is not None or time.monotonic() > deadline:
                    log = (node.folder / "broker.log").read_text()
                    raise RuntimeError(f"the broker did not start:\n{log[-4000:]}")
                time.sleep(0.1)

    def _answers(self, node):
        with contextlib.suppress(OSError, KafkaError):
            socket.create_connection(("127.0.0.1", node.ports["PLAINTEXT"])).close()
            with self.admin(node) as admin:
                return len(admin.describe_cluster()["brokers"]) == len(self.nodes)
        return False

    def stop(self, gently=False):
        for node in self.nodes:
            node.stop(gently)

    def restart(self, gently=True):
        self.stop(gently)
        self.start()

    def url(self, topic, protocol="PLAINTEXT"):
        return f"kafka://{self._addresses(protocol)}/{topic}"

    def admin(self, node=None):
        address = (node or self).address
        return KafkaAdminClient(bootstrap_servers=address, reconnect_backoff_max_ms=200)

    def producer(self, **settings):
        usual = {"linger_ms": 5, "reconnect_backoff_max_ms": 500, "metrics_enabled": False}
        return KafkaProducer(bootstrap_servers=self.address, **usual | settings)

    def create_topic(self, partitions=1, name=None, configs=None):
        """Make a topic and return its name, a fresh one by default."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        shape = {"num_partitions": partitions, "replication_factor": len(self.nodes)}
        with self.admin() as admin:
            admin.create_topics({name: shape | {"configs": configs or {}}}, wait_for_metadata=True)
        return name

    def produce(self, topic, values, partition=None, times=None, keys=None, **settings):
        """Send byte strings to one partition, or to each in turn. `times` are epoch seconds."""
        with contextlib.closing(self.producer(**settings)) as producer:
            partitions = sorted(producer.partitions_for(topic))
            sent = [
                producer.send(
                    topic,
                    value,
                    key=b"tombstone" if value is None else keys and keys[i],
                    partition=partitions[i % len(partitions)] if partition is None else partition,
                    timestamp_ms=None if times is None else round(times[i] * 1000),
                )
                for i, value in enumerate(values)
            ]
            producer.flush()
            for each in sent:
                each.get(PATIENCE)

    def flood(self, topic, values, rounds, batch_bytes=2**16):
        """Send `values` so many times over, to all partitions, far faster than `produce`."""
        batches, builder = [], MemoryRecordsBuilder(2, 0, batch_bytes)
        for value in values:
            while builder.append(None, None, value) is None:
                batches.append(builder)
                builder = MemoryRecordsBuilder(2, 0, batch_bytes)
        batches.append(builder)
        for builder in batches:
            builder.close()
        with contextlib.closing(
            Cluster(Address.parse([self.url(topic)]), Properties(None), PATIENCE)
        ) as cluster:
            cluster.persist(cluster.refresh)
            partitions = itertools.cycle(sorted(cluster.offsets_at(cluster.leaders, LATEST)))
            for batch in batches * rounds:
                key = next(partitions)
                data = [(topic, [(key[1], batch.buffer())])]
                request = ProduceRequest(acks=1, timeout_ms=30_000, topic_data=data, max_version=9)
                answer = cluster.ask(request, cluster.leaders[key])
                check(answer.responses[0].partition_responses[0].error_code, topic)


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.broker", description=__doc__)
    parser.add_argument("action", nargs="?", choices=["run", "fetch"], default="run")
    parser.add_argument("--port", type=int, help="a free one by default")
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1)
    arguments = parser.parse_args()
    if reason := unavailable():
        sys.exit(reason)
    fetch()
    if arguments.action == "run":
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with (
            contextlib.suppress(KeyboardInterrupt),
            Broker(port=arguments.port, nodes=arguments.nodes) as broker,
        ):
            print(f"Kafka {KAFKA} is at {broker.address}", flush=True)
            for node in broker.nodes:
                node.process.wait()


if __name__ == "__main__":
    main()
