import json
import logging
import socket
import socketserver
import ssl
import threading
import traceback
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from scripts.kafka_node import PASSWORD, USER
from stream_pca import snapshot
from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.sink import TopicSink
from stream_pca_connectors.protocol import SourceError
from tests.decoders.registry import READING, avro, serve_registry
from tests.on_kafka.reading import filled, numbered, numbers, opened, read_all, until


@pytest.fixture(scope="module")
def topic(broker):
    return filled(broker, 5)


@pytest.fixture
def config(broker, tmp_path):
    def write(protocol, mechanism="PLAIN", password=PASSWORD, more="", user=USER):
        (tmp_path / "client.properties").write_text(
            f"# as Java's tools take it\nsecurity.protocol = {protocol}\n"
            f"sasl.mechanism: {mechanism}\r\n"
            "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n"
            f'    username="{user}" \\\n    password="{password}";\n'
            f"ssl.truststore.type=PEM\nssl.truststore.location={broker.certificate}\n{more}"
        )
        return str(tmp_path / "client.properties")

    return write


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_leaves_no_secret_anywhere(broker, topic, config, caplog, protocol, mechanism):
    caplog.set_level(logging.DEBUG)
    with opened(broker.url(topic, protocol), kafka_config=config(protocol, mechanism)) as source:
        parts = source.split()
        assert PASSWORD not in json.dumps(source.position()) + repr(vars(source)) + repr(parts)
    assert len(read_all(broker.url(topic, protocol), kafka_config=config(protocol, mechanism))) == 5
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_named_but_not_shown(broker, topic, config, caplog, mechanism):
    caplog.set_level(logging.DEBUG)
    wrong = PASSWORD.upper()
    with pytest.raises(SourceError, match="refused the login") as refusal:
        opened(broker.url(topic, "SASL_SSL"), kafka_config=config("SASL_SSL", mechanism, wrong))
    assert wrong not in "".join(traceback.format_exception(refusal.value)) + caplog.text


def test_tls_with_a_client_certificate(broker, topic, config):
    url = broker.url(topic, "SSL")
    keystore = f"ssl.keystore.type=PEM\nssl.keystore.location={broker.folder / 'both.pem'}"
    assert len(read_all(url, kafka_config=config("SSL", more=keystore))) == 5
    with pytest.raises(SourceError, match="cannot reach"):
        opened(url, kafka_config=config("SSL"), broker_timeout=1)


def test_settings_from_the_environment_and_an_untrusted_certificate(broker, topic, monkeypatch):
    settings = {"SECURITY_PROTOCOL": "SASL_SSL", "SASL_MECHANISM": "SCRAM-SHA-256"}
    for name, value in (settings | {"SASL_USERNAME": USER, "SASL_PASSWORD": PASSWORD}).items():
        monkeypatch.setenv(f"KAFKA_{name}", value)
    with pytest.raises(SourceError, match="not trusted"):
        opened(broker.url(topic, "SASL_SSL"))
    monkeypatch.setenv(
        "KAFKA_SSL_TRUSTSTORE_CERTIFICATES", broker.certificate.read_text().replace("\n", " ")
    )
    assert len(read_all(broker.url(topic, "SASL_SSL"))) == 5


def test_the_host_name_is_checked_unless_that_is_turned_off(broker, topic, config):
    url = broker.url(topic, "SASL_SSL").replace("127.0.0.1", "localhost")
    with pytest.raises(SourceError, match="not trusted"):
        opened(url, kafka_config=config("SASL_SSL"))
    unchecked = config("SASL_SSL", more="ssl.endpoint.identification.algorithm=")
    assert len(read_all(url, kafka_config=unchecked)) == 5


def test_a_certificate_without_key_identifiers_is_trusted(broker, topic, config, monkeypatch):
    def as_python_3_13(**authorities):
        context = create_default_context(**authorities)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    create_default_context = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    url = broker.url(topic, "SASL_SSL")
    [endpoint] = Address.parse([url]).endpoints().values()
    with (
        socket.create_connection(endpoint) as plain,
        pytest.raises(ssl.SSLCertVerificationError, match="Authority Key Identifier"),
    ):
        as_python_3_13(cafile=broker.certificate).wrap_socket(plain, server_hostname=endpoint[0])
    assert len(read_all(url, kafka_config=config("SASL_SSL"))) == 5


def test_a_sink_needs_only_the_rights_to_write_and_describe(broker, config, caplog):
    topic = broker.create_topic(2)
    url, login = broker.url(topic, "SASL_SSL"), config("SASL_SSL")
    resource = ResourcePattern(ResourceType.TOPIC, topic)
    rights = (ACLOperation.WRITE, ACLOperation.DESCRIBE)
    with broker.admin() as admin:
        allow = ACLPermissionType.ALLOW
        admin.create_acls([ACL(f"User:{USER}", "*", right, allow, resource) for right in rights])
    broker.produce(topic, numbered([1]), partition=1)
    with pytest.raises(SourceError, match="TopicAuthorizationFailed"):
        until(lambda: not read_all(url, kafka_config=login))
    with closing(TopicSink(url, KafkaOptions(kafka_config=login))) as sink:
        assert sink.holds_rows()
        saved = sink.position()
        sink.write(pl.DataFrame({"a": [2], "b": [0]}))
    with closing(TopicSink(url, KafkaOptions(kafka_config=login))) as sink:
        sink.seek(saved)
    assert "will be written again" in caplog.text
    assert sorted(read_all(broker.url(topic))) == [1, 2]


@pytest.mark.parametrize(
    "flags",
    [
        "kafka://me:SECRET@127.0.0.1/t",
        "{url}#SECRET",
        "{url} --publish kafka://me:SECRET@127.0.0.1/t",
        "{url} --publish kafka://127.0.0.1/t;key=SECRET",
        "{url} --dead-letters kafka://127.0.0.1/t?key=SECRET",
        "{url} --schema-registry {registry} --dead-letters bad.jsonl",
        "{url} --schema-registry {registry}/elsewhere?key=SECRET",
    ],
)
def test_no_secret_of_a_url_is_shown_or_kept(broker, cli, caplog, flags):
    caplog.set_level(logging.DEBUG)
    topic = broker.create_topic()
    broker.produce(topic, [avro(READING, {"a": a, "b": a % 3}, 1 + a // 28) for a in range(30)])
    with serve_registry({"/schemas/ids/1": {"schema": json.dumps(READING)}}, "me:SECRET") as server:
        given = flags.format(
            url=broker.url(topic), registry=server.url.replace("//", "//me:SECRET@")
        )
        works = flags.endswith("bad.jsonl")
        outcome = cli("fit", *given.split(), "--snapshots", "s", status=0 if works else 1)
    files = [path for path in Path().rglob("*") if path.is_file()]
    kept = [repr(snapshot.read(p)) for p in files if p.suffix == ".npz"]
    kept += [path.read_text(errors="replace") for path in files]
    assert not works or len(files) >= 3
    assert "SECRET" not in "".join([outcome.out, outcome.err, caplog.text, *kept])


def test_the_wrong_protocol_is_hinted_at(broker, topic):
    with pytest.raises(SourceError, match=r"security\.protocol=PLAINTEXT"):
        opened(broker.url(topic, "SASL_PLAINTEXT"), broker_timeout=1)


def test_writing_logs_in_too(broker, config, caplog):
    topic = broker.create_topic()
    caplog.set_level(logging.DEBUG)
    options = KafkaOptions(kafka_config=config("SASL_SSL"))
    sink = TopicSink(broker.url(topic, "SASL_SSL"), options)
    sink.write(pl.DataFrame({"a": [1, 2]}))
    sink.close()
    with opened(broker.url(topic)) as source:
        assert numbers(source) == [1, 2]
    assert PASSWORD not in caplog.text


def test_tls_carries_more_than_a_socket_holds(broker, config):
    topic = broker.create_topic(configs={"max.message.bytes": str(2**24)})
    url, login = broker.url(topic, "SASL_SSL"), config("SASL_SSL")
    with closing(TopicSink(url, KafkaOptions(kafka_config=login))) as sink:
        sink.write(pl.DataFrame({"a": [1, 5, 2], "note": ["", "x" * 2**23, ""]}))
    assert read_all(url, kafka_config=login) == [1, 5, 2]


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\0\0\0\2no"])
def test_a_server_that_is_no_broker(reply):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(reply)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            with pytest.raises(SourceError, match="cannot reach"):
                opened(f"kafka://127.0.0.1:{server.server_address[1]}/t", broker_timeout=0.3)
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_login_is_renewed_and_a_follower_stops_once_it_is_revoked(broker, config, caplog):
    def set_password(password):
        account = UserScramCredentialUpsertion("guest", ScramMechanism.SCRAM_SHA_256, password)
        with broker.admin() as admin:
            admin.alter_user_scram_credentials([account])

    set_password("first")
    caplog.set_level(logging.INFO)
    topic = filled(broker, 30)
    url, login = (
        broker.url(topic, "SASL_PLAINTEXT"),
        config("SASL_PLAINTEXT", "SCRAM-SHA-256", "first", user="guest"),
    )
    with opened(url, follow=True, kafka_config=login, broker_timeout=6) as source:
        numbers(source, 30)
        caplog.clear()
        until(lambda: caplog.text.count("Authenticated as guest") >= 4, source.read)
        broker.produce(topic, numbered(range(30, 40)))
        assert numbers(source, 10) == list(range(30, 40))
        set_password("second")
        until(lambda: "refused the login" in caplog.text, source.read)
        set_password("first")
        broker.produce(topic, numbered([40]))
        assert numbers(source, 1) == [40]
        set_password("second")
        with pytest.raises(SourceError, match="refused the login"):
            numbers(source, 1)
