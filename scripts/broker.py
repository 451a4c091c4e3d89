"""A real Apache Kafka broker on loopback, for tests, scenarios and benchmarks.

    python -m scripts.broker fetch    # download it into .cache/, once
    python -m scripts.broker          # run one until Ctrl-C

It needs Java 17 or later, and Maven for the download.
"""

import argparse
import base64
import contextlib
import ctypes
import itertools
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from filelock import FileLock
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.cluster import Cluster, check
from stream_pca_connectors.kafka.options import LATEST
from stream_pca_connectors.kafka.properties import Properties

KAFKA, SLF4J = "4.4.0", "2.0.20"
LIBS = Path(__file__).resolve().parents[1] / ".cache" / "kafka" / KAFKA
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA),
    ("org.slf4j", "slf4j-api", SLF4J),
    ("org.slf4j", "slf4j-simple", SLF4J),
]
USER, PASSWORD = "reader", "pa55-of-the-reader"
"""The account of a secure broker, for PLAIN and for SCRAM."""
PATIENCE = 180


def unavailable():
    """Why no broker can run here, or None."""
    if not shutil.which("java"):
        return "a Kafka broker needs Java 17 or later, and `java` is not on the PATH"
    if not LIBS.is_dir() and not shutil.which("mvn"):
        return "downloading Kafka needs Maven, and `mvn` is not on the PATH"
    return None


def fetch():
    """Download Kafka's jars unless they are there."""
    LIBS.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(LIBS.parent / "lock"):
        if LIBS.is_dir():
            return
        dependencies = "".join(
            f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
            f"<version>{version}</version></dependency>"
            for group, name, version in ARTIFACTS
        )
        with tempfile.TemporaryDirectory(dir=LIBS.parent) as folder:
            Path(folder, "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>"
                "<artifactId>broker</artifactId><version>1</version>"
                f"<dependencies>{dependencies}</dependencies></project>"
            )
            goal = "mvn -q -B dependency:copy-dependencies -DoutputDirectory=libs"
            run(goal.split(), folder)
            Path(folder, "libs").rename(LIBS)


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def die_with_parent():
    """Have Linux kill the broker if whatever started it is killed (PR_SET_PDEATHSIG)."""
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)


class Broker:
    """One KRaft node in a temporary folder, running inside a `with` block.

    With `secure`, it also listens for SSL (with a client certificate), SASL_PLAINTEXT and
    SASL_SSL. `certificate` and `key` then serve both sides.
    """

    def __init__(self, secure=False, port=None):
        protocols = ["PLAINTEXT", "CONTROLLER"]
        protocols += ["SSL", "SASL_PLAINTEXT", "SASL_SSL"] if secure else []
        self.ports = dict(zip(protocols, free_ports(len(protocols)), strict=True))
        self.ports["PLAINTEXT"] = port or self.ports["PLAINTEXT"]
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self.secure = secure
        self.process = None

    def __enter__(self):
        fetch()
        self.folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self.certificate, self.key = self.folder / "certificate.pem", self.folder / "key.pem"
        try:
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _java(self, *arguments):
        flags = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        flags += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        return ["java", *flags, "-cp", f"{LIBS}/*", *arguments]

    def _format(self):
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items())
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{self.ports['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self.ports
            ),
            "log.dirs": "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.retention.ms": -1,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 2**23,
            "log.index.size.max.bytes": 2**20,
            # After a kill, the node may register again once its old session has lapsed.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
        }
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        command = ["format", f"--cluster-id={cluster}", "-c", "server.properties"]
        if self.secure:
            settings |= self._security()
            for bits in (256, 512):
                command += ["--add-scram", f"SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"]
        lines = "".join(f"{name}={value}\n" for name, value in settings.items())
        (self.folder / "server.properties").write_text(lines)
        run(self._java("kafka.tools.StorageTool", *command), self.folder)

    def _security(self):
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=broker"
        files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
        run([*request.split(), *files.split()], self.folder)
        (self.folder / "both.pem").write_text(self.key.read_text() + self.certificate.read_text())
        settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "both.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "certificate.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        }
        modules = {
            "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
        }
        for listener in ("sasl_plaintext", "sasl_ssl"):
            for mechanism, module in modules.items():
                name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                settings[name] = f"org.apache.kafka.common.security.{module};"
        return settings

    def start(self):
        """Start on the same ports and data, and return once it answers."""
        log = self.folder / "broker.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self._java("kafka.Kafka", "server.properties"),
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent if sys.platform == "linux" else None,
            )
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, KafkaError):
                socket.create_connection(("127.0.0.1", self.ports["PLAINTEXT"])).close()
                with self.admin():
                    return
            time.sleep(0.1)
        raise RuntimeError(f"the broker did not start:\n{log.read_text()[-4000:]}")

    def stop(self, gently=False):
        if self.process:
            self.process.send_signal(signal.SIGTERM if gently else signal.SIGKILL)
            self.process.wait()

    def restart(self, gently=True):
        self.stop(gently)
        self.start()

    def url(self, topic, protocol="PLAINTEXT"):
        return f"kafka://127.0.0.1:{self.ports[protocol]}/{topic}"

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.address, reconnect_backoff_max_ms=200)

    def producer(self, **settings):
        usual = {"linger_ms": 5, "reconnect_backoff_max_ms": 500, "metrics_enabled": False}
        return KafkaProducer(bootstrap_servers=self.address, **usual | settings)

    def create_topic(self, partitions=1, name=None, configs=None):
        """Make a topic and return its name, a fresh one by default."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        shape = {"num_partitions": partitions, "replication_factor": 1, "configs": configs or {}}
        with self.admin() as admin:
            admin.create_topics({name: shape}, wait_for_metadata=True)
        return name

    def produce(self, topic, values, partition=None, times=None, **settings):
        """Send byte strings to one partition, or to each in turn. `times` are epoch seconds."""
        with contextlib.closing(self.producer(**settings)) as producer:
            partitions = sorted(producer.partitions_for(topic))
            sent = [
                producer.send(
                    topic,
                    value,
                    key=b"tombstone" if value is None else None,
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
            Cluster(Address((self.address,), (topic,)), Properties(None), PATIENCE)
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
    arguments = parser.parse_args()
    if reason := unavailable():
        sys.exit(reason)
    fetch()
    if arguments.action == "run":
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt), Broker(port=arguments.port) as broker:
            print(f"Kafka {KAFKA} is at {broker.address}", flush=True)
            broker.process.wait()


if __name__ == "__main__":
    main()
