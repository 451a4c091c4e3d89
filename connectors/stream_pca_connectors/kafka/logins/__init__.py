"""SASL logins. kafka-python speaks each mechanism; these modules find what it logs in with."""

from __future__ import annotations

import functools
import logging
from typing import Any

from kafka.net.sasl import get_sasl_mechanism, register_sasl_mechanism

from stream_pca_connectors.kafka.logins.kerberos import KerberosLogin
from stream_pca_connectors.kafka.logins.msk import IamLogin
from stream_pca_connectors.kafka.logins.oauth import token_provider
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.protocol import SourceError

_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_WITH_LIBRARY: dict[str, tuple[Any, str]] = {
    "AWS_MSK_IAM": (IamLogin, "botocore"),
    "GSSAPI": (KerberosLogin, "gssapi"),
}
MECHANISMS = (*_WITH_PASSWORD, "OAUTHBEARER", *_WITH_LIBRARY)


def login_settings(properties: Properties, protocol: str) -> dict[str, Any]:
    """Keyword arguments for a `Connection`."""
    mechanism = (properties.get("sasl.mechanism", "sasl.mechanisms") or "").upper()
    if not mechanism and KerberosLogin.is_described(properties):
        mechanism = "GSSAPI"  # Java's and librdkafka's default
    if mechanism not in MECHANISMS:
        raise SourceError(f"{protocol} needs a sasl.mechanism of {', '.join(MECHANISMS)}")
    if mechanism == "AWS_MSK_IAM" and protocol != "SASL_SSL":
        raise SourceError("AWS_MSK_IAM needs security.protocol=SASL_SSL")
    for name in ("kafka.protocol.parser", "kafka.net.connection"):
        logging.getLogger(name).addFilter(_above_debug)
    settings: dict[str, Any] = {"sasl_mechanism": mechanism}
    if mechanism in _WITH_PASSWORD:
        return settings | _account(properties, protocol)
    if mechanism == "OAUTHBEARER":
        return settings | {"sasl_oauth_token_provider": token_provider(properties)}
    login, library = _WITH_LIBRARY[mechanism]
    try:
        return settings | {"sasl_login": login(properties).begin}
    except ImportError:
        raise SourceError(f"{mechanism} needs a library: pip install {library}") from None


def _account(properties: Properties, protocol: str) -> dict[str, str]:
    jaas = properties.jaas()
    user = jaas.get("username", properties.get("sasl.username"))
    password = jaas.get("password", properties.get("sasl.password"))
    if not user or password is None:
        raise SourceError(
            f"{protocol} needs a user name and a password: set sasl.jaas.config, or sasl.username "
            f"and sasl.password ({properties.prefix}SASL_USERNAME and so on)"
        )
    return {"sasl_plain_username": user, "sasl_plain_password": password}


def _above_debug(record: logging.LogRecord) -> bool:
    """At debug level kafka-python logs the bytes it sends, a password or a token among them."""
    return record.levelno > logging.DEBUG


def _begin(shipped: Any, sasl_login: Any = None, **config: Any) -> Any:
    return sasl_login(config["host"]) if sasl_login else shipped(**config)


# As shipped, these two know only the process's default identity. Other clients still get that.
for _name in _WITH_LIBRARY:
    register_sasl_mechanism(_name, functools.partial(_begin, get_sasl_mechanism(_name)), True)
