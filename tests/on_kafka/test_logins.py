"""Tokens, Amazon's IAM and Kerberos; and whose login an output is given."""

import base64
import contextlib
import json
import logging
import ssl
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from scripts.kafka_node import PASSWORD, USER, make_certificate
from stream_pca_connectors.kafka.logins.msk import IamLogin
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.selection import Selection
from tests.on_kafka.mock import MockBroker
from tests.on_kafka.reading import filled, numbered, numbers, opened, read_all, until

OAUTH = "sasl.mechanism=OAUTHBEARER"
MODULE = (
    "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
)
ENDPOINT = "sasl.oauthbearer.token.endpoint.url={url}"
CLIENTS = {
    "Java": f'{ENDPOINT}\n{MODULE} clientId="me" clientSecret="S+CRET" scope="a b";',
    "Java 4.1": f"{ENDPOINT}\nsasl.oauthbearer.scope=a b\n"
    "sasl.oauthbearer.client.credentials.client.id=me\n"
    "sasl.oauthbearer.client.credentials.client.secret=S+CRET",
    "librdkafka": f"{ENDPOINT}\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.scope=a b\n"
    "sasl.oauthbearer.client.id=me\nsasl.oauthbearer.client.secret=S+CRET\n"
    "sasl.oauthbearer.extensions=x=1,y=2",
    "Strimzi": f'{MODULE} oauth.token.endpoint.uri="{{url}}" oauth.client.id="me" '
    'oauth.client.secret="S+CRET" oauth.scope="a b";',
}


@pytest.fixture
def config(tmp_path):
    def write(*lines, protocol="SASL_PLAINTEXT", name="client.properties"):
        (tmp_path / name).write_text("\n".join([f"security.protocol={protocol}", *lines]))
        return str(tmp_path / name)

    return write


def unsigned(life):
    parts = {"alg": "none"}, {"sub": USER, "exp": time.time() + life}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return b".".join([*encoded, b""]).decode().replace("=", "")


@contextlib.contextmanager
def serving(answer):
    """`answer` takes a form and an Authorization header, and gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            status, body = answer(form, self.headers["Authorization"])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Issuer:
    def __init__(self, life=600, failures=()):
        self.life, self.failures, self.issued = life, list(failures), []

    def __call__(self, form, login):
        if self.failures:
            return self.failures.pop(), "{}"
        if login != "Basic " + base64.b64encode(b"me:S+CRET").decode():
            return 401, '{"error": "invalid_client"}'
        assert form == {"grant_type": ["client_credentials"], "scope": ["a b"]}
        self.issued.append(unsigned(self.life))
        return 200, json.dumps({"access_token": self.issued[-1], "expires_in": self.life})


@pytest.mark.parametrize("client", CLIENTS)
def test_a_token_from_an_endpoint_that_is_down_at_first(broker, config, caplog, client):
    url = broker.url(filled(broker, 5), "SASL_SSL")
    caplog.set_level(logging.DEBUG)
    with serving(issuer := Issuer(failures=[503])) as endpoint:
        lines = OAUTH, CLIENTS[client].format(url=endpoint), f"ssl.ca.location={broker.certificate}"
        assert len(read_all(url, kafka_config=config(*lines, protocol="SASL_SSL"))) == 5
    [token] = issuer.issued
    assert not any(text in caplog.text for text in (token, "S+CRET", "ignored in"))


def test_extensions_go_with_the_token(config):
    with serving(issuer := Issuer()) as endpoint, (broker := MockBroker()).serving() as url:
        read_all(url, kafka_config=config(OAUTH, CLIENTS["librdkafka"].format(url=endpoint)))
    assert broker.logins[0] == f"n,,\1auth=Bearer {issuer.issued[0]}\1x=1\1y=2\1\1".encode()


def test_a_refused_client_is_named_at_once_without_its_secret(broker, config):
    url, began = broker.url("t", "SASL_PLAINTEXT"), time.monotonic()
    with serving(Issuer()) as endpoint, pytest.raises(SourceError, match="answers 401") as refusal:
        client = CLIENTS["Java"].format(url=f"{endpoint}/?key=WRONG").replace("S+CRET", "WRONG")
        opened(url, kafka_config=config(OAUTH, client), broker_timeout=100)
    assert "WRONG" not in "".join(traceback.format_exception(refusal.value))
    assert time.monotonic() - began < 100


def test_a_token_from_a_file_and_unsigned_ones(broker, config, tmp_path):
    url, file = broker.url(filled(broker, 5), "SASL_PLAINTEXT"), tmp_path / "a token"
    from_file = ENDPOINT.format(url=file.as_uri())
    file.write_text(unsigned(600) + "\n")
    as_java = f'{MODULE} unsecuredLoginStringClaim_sub="{USER}";'
    for line in (from_file, as_java, f"sasl.oauthbearer.config=principal={USER}"):
        assert len(read_all(url, kafka_config=config(OAUTH, line))) == 5
    file.write_text(unsigned(-600))
    with pytest.raises(SourceError, match="refused the login"):
        opened(url, kafka_config=config(OAUTH, from_file))


@pytest.mark.slow
def test_a_follower_outlives_its_tokens(broker, config):
    topic = filled(broker, 30)
    with serving(issuer := Issuer(life=2)) as endpoint:
        login = config(OAUTH, CLIENTS["Java"].format(url=endpoint))
        with opened(broker.url(topic, "SASL_PLAINTEXT"), follow=True, kafka_config=login) as source:
            numbers(source, 30)
            until(lambda: len(issuer.issued) > 2, source.read)
            broker.produce(topic, numbered([30]))
            assert numbers(source, 1) == [30]


@pytest.mark.parametrize(
    ("line", "library"),
    [
        ("sasl.mechanism=AWS_MSK_IAM", "botocore.session"),
        ("sasl.mechanism=GSSAPI", "gssapi"),
        ("sasl.kerberos.service.name=kafka", "gssapi"),
    ],
)
def test_a_missing_library_is_named(config, monkeypatch, line, library):
    monkeypatch.setitem(sys.modules, library, None)
    with MockBroker().serving() as url, pytest.raises(SourceError) as refusal:
        opened(url, kafka_config=config(line, protocol="SASL_SSL"))
    assert str(refusal.value).endswith(f"pip install {library.partition('.')[0]}")


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """Made-up keys, and nowhere else to look for any."""
    pytest.importorskip("botocore")
    (tmp_path / "keys").write_text("[other]\naws_access_key_id=OTHER\naws_secret_access_key=x")
    variables = {"ACCESS_KEY_ID": "OURS", "SECRET_ACCESS_KEY": "SECRET", "SESSION_TOKEN": ""}
    variables |= {"SHARED_CREDENTIALS_FILE": tmp_path / "keys", "CONFIG_FILE": tmp_path / "none"}
    variables |= {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "eu-west-1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    monkeypatch.delenv("AWS_PROFILE", raising=False)


def assume_role(form, login):
    assert ("Credential=OURS/" in login, form["RoleArn"]) == (True, ["arn:aws:iam::1:role/reader"])
    keys = "<AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>x</SecretAccessKey>"
    keys += "<SessionToken>y</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
    result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
    return 200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>"


@pytest.mark.parametrize(
    ("option", "key"),
    [
        ("", "OURS"),
        ("awsProfileName=other", "OTHER"),
        ('awsRoleArn="arn:aws:iam::1:role/reader"', "ROLE"),
    ],
)
def test_msk_is_sent_a_signature_of_the_chosen_identity(
    aws, config, tmp_path, monkeypatch, option, key
):
    make_certificate(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "both.pem")
    module = f"sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {option};"
    lines = "sasl.mechanism=AWS_MSK_IAM", module, f"ssl.ca.location={tmp_path / 'certificate.pem'}"
    broker = MockBroker(numbered(range(30)))
    with serving(assume_role) as sts, broker.serving(tls) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", sts)
        assert len(read_all(url, kafka_config=config(*lines, protocol="SASL_SSL"))) == 30
    named, _, *scope = json.loads(broker.logins[0])["x-amz-credential"].split("/")
    assert (named, scope) == (key, ["eu-west-1", "kafka-cluster", "aws4_request"])


def test_msks_region_is_in_the_brokers_name(aws):
    login = IamLogin(Properties(None)).begin("b-1.c.x1.c2.kafka.us-gov-east-1.amazonaws.com")
    assert b"/us-gov-east-1/" in login.auth_bytes()


def account(user, password):
    return "sasl.mechanism=PLAIN", f"sasl.username={user}", f"sasl.password={password}"


@pytest.mark.parametrize("own", ["none", "file", "variables"])
@pytest.mark.parametrize("flag", ["--publish", "--dead-letters", "-o"])
def test_another_cluster_is_never_sent_the_sources_login(cli, config, monkeypatch, flag, own):
    source, other = MockBroker([*numbered(range(30)), b"{"]), MockBroker()
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", PASSWORD)
    flags = ["--kafka-config", config(*account(USER, PASSWORD)[:2])]
    if own == "file":
        flags += ["--output-kafka-config", config(*account("writer", "w"), name="out")]
    elif own == "variables":
        for line in ["security.protocol=SASL_PLAINTEXT", *account("writer", "w")]:
            name, value = line.split("=")
            monkeypatch.setenv("KAFKA_OUTPUT_" + name.upper().replace(".", "_"), value)
    with source.serving() as url, other.serving() as target:
        cli("fit", url, *flags, "-o", "m.npz")
        command = ["transform", "m.npz"] if flag == "-o" else ["fit"]
        outcome = cli(*command, url, *flags, flag, target)
    assert other.values
    assert set(source.logins) == {f"{USER}\0{USER}\0{PASSWORD}".encode()}
    assert set(other.logins) == (set() if own == "none" else {b"writer\0writer\0w"})
    assert ("--output-kafka-config" in outcome.err) == (own == "none")


def test_an_outputs_own_file_takes_no_password_from_the_sources_variables(cli, config, monkeypatch):
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", PASSWORD)
    login = config(*account(USER, PASSWORD)[:2])
    flags = ["--kafka-config", login, "--output-kafka-config", login]
    with MockBroker().serving() as url, MockBroker().serving() as target:
        assert "KAFKA_OUTPUT_SASL" in cli("fit", url, *flags, "--publish", target, status=1).err


def test_the_sources_cluster_and_files_use_the_usual_login(broker, cli, config, monkeypatch):
    monkeypatch.setenv("KAFKA_OUTPUT_TOPIC", "of another program")
    source, results = filled(broker, 30), broker.create_topic()
    Path("a.csv").write_text("a,b\n1,2\n2,1\n4,4\n")
    flags = ["--publish", broker.url(results, "SASL_PLAINTEXT")]
    flags += ["--kafka-config", config(*account(USER, PASSWORD))]
    cli("fit", broker.url(source, "SASL_PLAINTEXT"), *flags)
    cli("fit", "a.csv", *flags)
    assert read_all(broker.url(results), selection=Selection(columns=("rows",))) == [30, 3]
    monkeypatch.setenv("KAFKA_OUTPUT_SECURITY_PROTCOL", "SSL")
    assert "misspelt" in cli("fit", "a.csv", "--publish", broker.url(results), status=1).err
