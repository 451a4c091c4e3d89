"""What is refused or understood before any broker is asked."""

import itertools
import traceback

import pytest

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.kafka.security import client_settings, for_output
from stream_pca_connectors.protocol import SourceError


def test_urls():
    address = Address.parse(["kafka://a,[::1]:9093/x,y", "kafka://a:9092/z/"])
    assert address == Address(("a:9092", "[::1]:9093"), ("x", "y", "z"))


def test_addresses_overlap_in_a_topic_of_one_cluster():
    def overlap(*urls):
        one, other = (Address.parse([f"kafka://{url}"]) for url in urls)
        return one.overlaps(other)

    assert overlap("a,b/x,y", "b:9092/y")
    assert not overlap("a/x", "a/y")
    assert not overlap("a/x", "a:9093/x")


def test_the_host_and_port_of_an_ipv6_server():
    assert [*Address.parse(["kafka://[::1]/x"]).endpoints().values()] == [("::1", 9092)]


@pytest.mark.parametrize(
    "urls",
    [
        "a:9092",
        "a:x/t",
        "a:99999/t",
        "a..b/t",
        "[::..1]/t",
        "/t",
        "a/t/u",
        "me:secret@a/t",
        "a/t?password=secret",
        "a/t b/t",
        "a/t#token=secret",
        "a/t;password=secret",
        "me:secret/t",
    ],
)
def test_bad_urls(urls):
    with pytest.raises(SourceError) as refusal:
        Address.parse([f"kafka://{url}" for url in urls.split()])
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [
        {"message_format": "xml"},
        {"message_format": "avro"},
        {"message_format": "csv", "avro_schema": "s.avsc"},
        {"message_format": "protobuf"},
        {"protobuf_descriptor": "d", "schema_registry": "http://r"},
        {"protobuf_descriptor": "d", "avro_schema": "s.avsc"},
        {"protobuf_message": "Row"},
        {"message_format": "csv", "schema_registry": "http://r"},
        {"vector_length": 3},
        {"message_format": "float32", "vector_length": 0},
        {"message_fields": ("a", "a")},
        {"partitions": ("3-1",)},
        {"start": "yesterday"},
        {"broker_timeout": 0},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match="--"):
        KafkaOptions(**options)


def test_start_times():
    spellings = ["2023-11-14T22:13:20", "2023-11-14 23:13:20+01:00", "1700000000", "1700000000000"]
    assert {KafkaOptions(start=start).start_timestamp() for start in spellings} == {17 * 10**11}


def test_a_registrys_password_is_not_in_the_repr():
    assert "secret" not in repr(KafkaOptions(schema_registry="https://me:secret@registry"))


def settings(tmp_path, text):
    (tmp_path / "p").write_text(text)
    return client_settings(Properties(str(tmp_path / "p")))


def test_escapes_in_a_properties_file_and_a_password_from_the_environment(tmp_path, monkeypatch):
    common = "\ufeff! note \\\nsecurity.protocol sasl_plaintext \nsasl.mechanism=PLAIN\n"
    jaas = r"""sasl.jaas.config=M required username='m\u00e9' password="a\\"b;=\\\\";"""
    found = settings(tmp_path, common + jaas)
    assert (found["sasl_plain_username"], found["sasl_plain_password"]) == ("mé", 'a"b;=\\')
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", "x")
    assert settings(tmp_path, common + "sasl.username=me")["sasl_plain_password"] == "x"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("\ufeffa=b \t\r\n", "b"),
        ("a : b\\  \n   c\\", "bc"),
        ("# a=x\\\na=b=c # d", "b=c # d"),
        ("a=x\ra=\\ud83d\\ude00", "\U0001f600"),
        ("a=é\u2028b", "é\u2028b"),
        ("a", ""),
    ],
)
def test_awkward_properties(tmp_path, text, value):
    (tmp_path / "p").write_bytes(text.encode())
    assert Properties(str(tmp_path / "p")).get("a") == value


@pytest.mark.parametrize(
    "text",
    [r"sasl.password=\uSECR", r"sasl.password=SECR\ud800", r'sasl.jaas.config=password="\\uSECR"'],
)
def test_a_bad_escape_is_refused_without_showing_it(tmp_path, text):
    with pytest.raises(SourceError, match="four hex digits") as refusal:
        settings(tmp_path, f"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n{text}")
    assert "SECR" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("security.protocol=secret", "must be one of"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=secret", "needs a sasl.mechanism"),
        ("security.protocol=", "must be one of"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER", "token.endpoint.url"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=AWS_MSK_IAM", "needs .*SASL_SSL"),
        ("security.protocol=SSL\nssl.ca.location=C:\\\nssl.key.password=secret", "must be PEM"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.password=secret", "user name"),
        ("sasl.username=me\nsasl.password=secret", "no security.protocol"),
        ("security.protocol=SSL\nssl.truststore.location=trust.jks", "must be PEM"),
        ("security.protocol=SSL\nssl.keystore.location=k\nssl.key.password=secret", "must be PEM"),
    ],
)
def test_bad_properties(tmp_path, text, cause):
    with pytest.raises(SourceError, match=cause) as refusal:
        settings(tmp_path, text)
    assert "secret" not in str(refusal.value)


MISSPELT = [
    "security_protocol=SASL_SSL",
    "security.protcol=SSL",
    "securityProtocol=SSL",
    "SECURITY.PROTOCOL=SSL",
    "secuirty.protcol=SLL",
    "protocol=ssl",
    "consumer.security.protocol=SSL",
    "spring.kafka.properties.security.protocol: SASL_SSL",
    "export KAFKA_SECURITY_PROTOCOL=SSL",
    '{"security.protocol": "SSL"}',
    "security.protocol\u00a0=SSL",
    "group.id=a\\\nsecurity.protocol=SSL",
    "client.id=a\\\nsecurity.protocol=SSL",
    "bootstrap.servers=SASL_SSL://broker:9093",
    "ssl.truststore.location=ca.pem",
    "ssl_cafile=ca.pem",
    "sasl.mechanism=OAUTHBEARER",
    "sasl.password=secret",
    "useTLS=true",
    "protocol=TLS",
    "security.protocol=SSL\nsecurity.protocol=PLAINTEXT",
    "client.id=a\\\nsecurity.protcol=SSL",
    "client.id=a security_protocol=SSL",
    "security.protocol=PLAINTEXT\nclient.id=a\\\nsecurity.protocol=SSL",
    "security.protcol=SASL_PLAINTEXT",
    "tls.enabled=true",
    "security.protocol=PLAINTEXT\nsecurity_protocol=SSL",
    "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=me\n"
    "sasl.password=secret\nsecurity.protocl=SASL_SSL",
]


@pytest.mark.parametrize("text", MISSPELT)
def test_a_misspelt_wish_for_security_never_gives_plaintext(tmp_path, text):
    with pytest.raises(SourceError, match=r"security\.protocol") as refusal:
        settings(tmp_path, text)
    assert "secret" not in str(refusal.value)


def test_no_slip_of_one_character_gives_plaintext(tmp_path):
    line = "security.protocol=SASL_SSL"
    for at, slip in itertools.product(range(len(line)), ["", "x", " ", "_", "=", "\n"]):
        for text in (line[:at] + slip + line[at + 1 :], line[:at] + slip + line[at:]):
            with pytest.raises(SourceError):  # if it still reads as it should, for want of a login
                settings(tmp_path, text)


def test_a_file_in_utf_16_never_gives_plaintext(tmp_path):
    (tmp_path / "p").write_text("security.protocol=SSL\n", encoding="utf-16")
    with pytest.raises(SourceError, match="misspelt"):
        client_settings(Properties(str(tmp_path / "p")))


@pytest.mark.parametrize("name", ["SECURITY_PROTCOL", "PROTOCOL", "SSL_CA_LOCATION"])
def test_nor_does_a_misspelt_variable(monkeypatch, name):
    monkeypatch.setenv(f"KAFKA_{name}", "SSL")
    with pytest.raises(SourceError, match=f"the variable KAFKA_{name} "):
        client_settings(Properties(None))


def test_other_properties_are_listed_once_and_a_stray_password_is_not(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setenv("KAFKA_OPTS", "-Xmx1g")
    lines = ["group.id=tls-metrics", "group.protocol=consumer", "session.timeout.ms=45000"]
    lines += [
        "my.secret",
        "secret of mine",
        "client.id=classless",
        "isolation.level=read_committed",
    ]
    lines += ["schema.registry.ssl.truststore.location=ca.pem", "basic.auth.user.info=me:secret"]
    for _ in range(2):
        assert settings(tmp_path, "\n".join(lines))["security_protocol"] == "PLAINTEXT"
    [message] = caplog.messages
    assert message.endswith(": group.id, group.protocol, session.timeout.ms, 2 more")


def test_plaintext_that_is_asked_for_is_given(tmp_path, caplog):
    found = settings(tmp_path, "security.protocol=PLAINTEXT\nssl.protocol=TLS")
    assert (found["security_protocol"], "ssl.protocol" in caplog.text) == ("PLAINTEXT", True)


def test_a_file_does_not_overrule_a_variable_that_asks_for_tls(tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_SECURITY_PROTOCOL", "SSL")
    with pytest.raises(SourceError, match=r"variable KAFKA_SECURITY_PROTOCOL .* overruled"):
        settings(tmp_path, "security.protocol=PLAINTEXT")
    monkeypatch.setenv("KAFKA_SECURITY_PROTOCOL", "PLAINTEXT")
    assert settings(tmp_path, "security.protocol=SSL")["security_protocol"] == "SSL"


@pytest.mark.parametrize("line", ["", "security.protocol=SSL", "security.protcol=SSL"])
def test_nor_does_a_plaintext_source_overrule_an_output(tmp_path, monkeypatch, line):
    def output(**options):
        address = Address.parse(["kafka://a/out"])
        return for_output(address, KafkaOptions(**options), ["kafka://a/in"])[1]

    (tmp_path / "out").write_text(line)
    monkeypatch.setenv("KAFKA_OUTPUT_SECURITY_PROTOCOL", "" if line else "SSL")
    with pytest.raises(SourceError, match=r"ask for TLS|misspelt"):
        output(output_kafka_config=str(tmp_path / "out") if line else None)
    monkeypatch.setenv("KAFKA_SECURITY_PROTOCOL", "SSL")
    assert client_settings(output())["security_protocol"] == "SSL"


@pytest.mark.parametrize(
    "entries",
    [
        "KAFKA_SECURITY_PROTOCOL=PLAINTEXT KAFKA_SECURITY_TOPIC=x",
        "KAFKA_SECURITY_PROTOCOL=PLAINTEXT KAFKA_SOURCE_SECURITY_PROTOCOL=SSL",
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=PLAINTEXT:PLAINTEXT,SSL:SSL",
        "KAFKA_SSL_ENABLED=false",
        "KAFKA_SASL_USERNAME= KAFKA_SASL_PASSWORD= KAFKA_SECURITY_PROTOCOL=",
        "KAFKA_SERVICE_PORT_TCP_TLS=9093",
        "KAFKA_SECURITIES_TOPIC=trades KAFKA_SECURITY_TOPIC=x",
        "KAFKA_TOPIC=sasl_audit",
        "KAFKA_JMX_OPTS=-Dcom.sun.management.jmxremote.ssl=false",
        "group.id=tls sasl.username= #security.protocol=SSL",
        "security.protocol=PLAINTEXT producer.security.protocol=SSL",
        "security.protocol=PLAINTEXT security.inter.broker.protocol=SSL security.providers=x",
        "security.protocol=SASL_PLAINTEXT producer.security.protocol=SASL_PLAINTEXT "
        "sasl.mechanism=PLAIN sasl.username=me sasl.password=x",
    ],
)
def test_what_is_no_wish_for_tls_is_not_refused(tmp_path, monkeypatch, entries):
    lines = []
    for entry in entries.split():
        if entry.startswith("KAFKA_"):
            monkeypatch.setenv(*entry.split("=", 1))
        else:
            lines.append(entry)
    expected = "SASL_PLAINTEXT" if "SASL_PLAINTEXT" in entries else "PLAINTEXT"
    assert settings(tmp_path, "\n".join(lines))["security_protocol"] == expected


def test_dead_letters_at_another_kind_of_url_are_refused_without_showing_it():
    with pytest.raises(ValueError, match="a local file") as refusal:
        KafkaOptions(dead_letters="kafka+ssl://me:secret@broker/letters")
    assert "secret" not in str(refusal.value)
