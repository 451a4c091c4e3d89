"""What is refused or understood before any broker is asked."""

import traceback

import pytest

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.kafka.security import client_settings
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
        "/t",
        "a/t/u",
        "me:secret@a/t",
        "a/t?password=secret",
        "a/t b/t",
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


@pytest.mark.parametrize("text", [r"sasl.password=\uSECR", r'sasl.jaas.config=password="\\uSECR"'])
def test_a_bad_escape_is_refused_without_showing_it(tmp_path, text):
    with pytest.raises(SourceError, match="four hex digits") as refusal:
        settings(tmp_path, text)
    assert "SECR" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("security.protocol=secret", "must be one of"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI", "needs a sasl.mechanism"),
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


def test_dead_letters_at_another_kind_of_url_are_refused_without_showing_it():
    with pytest.raises(ValueError, match="a local file") as refusal:
        KafkaOptions(dead_letters="kafka+ssl://me:secret@broker/letters")
    assert "secret" not in str(refusal.value)
