"""OAUTHBEARER: tokens from an endpoint, from a file, or unsigned ones for a test cluster."""

from __future__ import annotations

import base64
import functools
import json
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import quote_plus, urlencode
from urllib.request import url2pathname

from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_pca_connectors.endpoints import JsonService, http_host
from stream_pca_connectors.kafka.logins.errors import LoginError, LoginServiceDownError
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.kafka.tls import trusting
from stream_pca_connectors.protocol import SourceError, UnavailableError

Issuer = Callable[[], tuple[str, float]]
"""Gives a token, and the seconds for which it is good."""
ENDPOINT = "sasl.oauthbearer.token.endpoint.url"
RENEW_AT = 0.8
"""Of a token's life. Connections log in again from 0.85 of it, and must find a new one."""
UNSTATED_LIFE = 60


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, issue: Issuer, extensions: dict[str, str]) -> None:
        self._issue, self._extensions = issue, extensions
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        if (now := time.time()) >= self._renew_at:
            self._token, life = self._issue()
            self._renew_at = now + RENEW_AT * life
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions


def token_provider(properties: Properties) -> Tokens:
    """In JAAS options, the names with `oauth.` are Strimzi's."""
    options = _pairs(properties.get("sasl.oauthbearer.config"), None) | properties.jaas()
    # These choose among the kinds of issuer, which the other properties tell apart.
    properties.get("sasl.oauthbearer.method", "enable.sasl.oauthbearer.unsecure.jwt")
    extensions = _pairs(properties.get("sasl.oauthbearer.extensions"), ",")
    extensions |= _named(options, "extension_") | _named(options, "unsecuredLoginExtension_")
    url = properties.get(ENDPOINT) or options.get("oauth.token.endpoint.uri")
    if not url:
        return Tokens(_unsigned(options), extensions)
    if found := re.match(r"file:(?://[^/]*)?([^?#]*)", url):
        path = Path(url2pathname(found[1]))
        return Tokens(functools.partial(_from_file, path), extensions)
    return Tokens(_client_credentials(url, properties, options), extensions)


def _pairs(text: str | None, separator: str | None) -> dict[str, str]:
    parts = (part.strip().partition("=") for part in (text or "").split(separator))
    return {name: value for name, _, value in parts if name}


def _named(options: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {name[len(prefix) :]: options[name] for name in options if name.startswith(prefix)}


def _unsigned(options: Mapping[str, str]) -> Issuer:
    """RFC 7515, appendix A.5: what a broker takes when it has been given no validator."""
    claims = _named(options, "unsecuredLoginStringClaim_")
    if "principal" in options:
        claims[options.get("principalClaimName", "sub")] = options["principal"]
    if not claims:
        raise SourceError(f"OAUTHBEARER needs {ENDPOINT}; for Amazon MSK, use AWS_MSK_IAM")

    def issue() -> tuple[str, float]:
        now, life = int(time.time()), 3600
        parts = map(json.dumps, ({"alg": "none"}, claims | {"iat": now, "exp": now + life}))
        encoded = (base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)
        return ".".join([*encoded, ""]), life

    return issue


def _from_file(path: Path) -> tuple[str, float]:
    """Read at each login, since whoever writes it renews it."""
    try:
        return path.read_text(errors="replace").strip(), 0
    except OSError as error:
        raise LoginError(f"cannot read the token file of {ENDPOINT}: {error.strerror}") from None


def _client_credentials(url: str, properties: Properties, options: Mapping[str, str]) -> Issuer:
    """RFC 6749, section 4.4."""

    def setting(name: str, in_jaas: str) -> str | None:
        names = f"sasl.oauthbearer.client.credentials.{name}", f"sasl.oauthbearer.{name}"
        return properties.get(*names) or options.get(in_jaas) or options.get(f"oauth.{name}")

    client, secret = setting("client.id", "clientId"), setting("client.secret", "clientSecret")
    if not client or not secret:
        raise SourceError(
            f"{ENDPOINT} needs a client and its secret: set clientId and clientSecret in "
            "sasl.jaas.config, or sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret"
        )
    if not (host := http_host(url)):
        raise SourceError(f"{ENDPOINT} takes a URL such as https://host/token or file:///token")
    if (properties.get("sasl.oauthbearer.header.urlencode") or "").lower() == "true":
        client, secret = quote_plus(client), quote_plus(secret)
    form = {"grant_type": "client_credentials"}
    if scope := setting("scope", "scope"):
        form["scope"] = scope
    authority = properties.get("https.ca.location") or options.get(
        "ssl.truststore.location", options.get("oauth.ssl.truststore.location")
    )
    tls = trusting("of the token endpoint", authority, properties.get("https.ca.pem"))
    title = f"the token endpoint at {host}"
    service = JsonService(title, "https.ca.location", tls, f"{client}:{secret}")
    return functools.partial(_ask, service, url, urlencode(form).encode())


def _ask(service: JsonService, url: str, form: bytes) -> tuple[str, float]:
    try:
        status, answer = service.ask(url, form)
    except UnavailableError as error:
        raise LoginServiceDownError(str(error)) from None
    except SourceError as error:
        raise LoginError(str(error)) from None
    if status >= 300:
        advice = "check the URL, the client's id and secret, and the scope"
        raise LoginError(f"{service.title} answers {status}; {advice}")
    try:
        return answer["access_token"].strip(), float(answer.get("expires_in") or UNSTATED_LIFE)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise LoginError(f"{service.title} gives no access_token; check the URL") from None
