"""Apache Kafka's jars, and one KRaft node as a process on loopback."""

import contextlib
import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

KAFKA, SLF4J = os.environ.get("KAFKA_VERSION", "4.4.0"), "2.0.20"
"""The variable chooses another release of Kafka, such as 3.7.2."""
LIBS = Path(__file__).resolve().parents[1] / ".cache" / "kafka" / KAFKA
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA),
    ("org.slf4j", "slf4j-api", SLF4J),
    ("org.slf4j", "slf4j-simple", SLF4J),
]
USER, PASSWORD = "reader", "pa55-of-the-reader"
"""The account of a secure broker, for PLAIN and for SCRAM."""
SESSION = 3
"""Seconds after which a SCRAM-SHA-256 or OAUTHBEARER login without TLS has to be renewed."""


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


def java(*arguments):
    flags = ["-Xmx512m", "-Xms64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    flags += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return ["java", *flags, "-cp", f"{LIBS}/*", *arguments]


class Node:
    """A broker and controller in one. Its folder holds its data, its settings and its log."""

    def __init__(self, number, ports, folder):
        self.number, self.ports, self.folder = number, ports, folder
        self.address = f"127.0.0.1:{ports['PLAINTEXT']}"
        self.process = None

    def format(self, cluster_id, nodes):
        listeners = {name: f"{name}://127.0.0.1:{port}" for name, port in self.ports.items()}
        voters = (f"{node.number}@127.0.0.1:{node.ports['CONTROLLER']}" for node in nodes)
        settings = {
            "process.roles": "broker,controller",
            "node.id": self.number,
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(v for k, v in listeners.items() if k != "CONTROLLER"),
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self.ports
            ),
            "log.dirs": "data",
            "offsets.topic.replication.factor": len(nodes),
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": len(nodes),
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "auto.leader.rebalance.enable": "false",
            "log.retention.ms": -1,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 2**23,
            "log.index.size.max.bytes": 2**20,
            # After a kill, the node may register again once its old session has lapsed.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
        }
        command = ["format", f"--cluster-id={cluster_id}", "-c", "server.properties"]
        if "SSL" in self.ports:
            settings |= security_settings()
            for bits in (256, 512):
                command += ["--add-scram", f"SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"]
        lines = "".join(f"{name}={value}\n" for name, value in settings.items())
        self.folder.mkdir()
        (self.folder / "server.properties").write_text(lines)
        run(java("kafka.tools.StorageTool", *command), self.folder)

    def launch(self):
        with (self.folder / "broker.log").open("ab") as output:
            self.process = subprocess.Popen(
                java("kafka.Kafka", "server.properties"),
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent if sys.platform == "linux" else None,
            )

    def stop(self, gently=False):
        if self.process:
            self.process.send_signal(signal.SIGTERM if gently else signal.SIGKILL)
            self.process.wait()


def make_certificate(folder):
    """An authority, and a certificate that lacks key identifiers, as Strimzi's do."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 30"
    authority = "-subj /CN=authority -keyout authority.key -out certificate.pem"
    signed = (
        "-subj /CN=broker -keyout key.pem -out signed.pem -CA certificate.pem -CAkey authority.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE "
        "-addext authorityKeyIdentifier=none -addext subjectKeyIdentifier=none"
    )
    for arguments in (authority, signed):
        run([*request.split(), *arguments.split()], folder)
    both = "".join((folder / name).read_text() for name in ("key.pem", "signed.pem"))
    (folder / "both.pem").write_text(both)


def security_settings():
    """These expect the certificate in the folder above the node's."""
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "../both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "../certificate.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.sasl_plaintext.scram-sha-256.connections.max.reauth.ms": SESSION * 1000,
        "listener.name.sasl_plaintext.oauthbearer.connections.max.reauth.ms": SESSION * 1000,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",
    }
    modules = {
        "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
        "scram-sha-256": "scram.ScramLoginModule required",
        "scram-sha-512": "scram.ScramLoginModule required",
        "oauthbearer": "oauthbearer.OAuthBearerLoginModule required",  # takes unsigned tokens
    }
    for listener in ("sasl_plaintext", "sasl_ssl"):
        for mechanism, module in modules.items():
            name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
            settings[name] = f"org.apache.kafka.common.security.{module};"
    return settings
