"""TLS and SASL: client properties as kafka-python's settings.

Both Java's names and librdkafka's are understood. No error here quotes a property's value,
other than a path.
"""

from __future__ import annotations

import logging
import re
import ssl
from typing import Any

import javaproperties

from stream_pca_connectors.kafka.properties import BAD_ESCAPE, Properties
from stream_pca_connectors.protocol import SourceError

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")
_USE_PEM = "It must be PEM; convert a JKS or PKCS12 store with keytool or `openssl pkcs12`"


def client_settings(properties: Properties) -> dict[str, Any]:
    """Keyword arguments for kafka-python's connection."""
    protocol = (properties.get("security.protocol") or "PLAINTEXT").upper()
    if protocol not in PROTOCOLS:
        raise SourceError(f"security.protocol must be one of {', '.join(PROTOCOLS)}")
    settings: dict[str, Any] = {
        "client_id": properties.get("client.id") or "stream-pca",
        "security_protocol": protocol,
    }
    user, password = _account(properties)
    if protocol.startswith("SASL"):
        mechanism = (properties.get("sasl.mechanism", "sasl.mechanisms") or "").upper()
        if mechanism not in MECHANISMS:
            raise SourceError(f"{protocol} needs a sasl.mechanism of {', '.join(MECHANISMS)}")
        if not user or password is None:
            raise SourceError(
                f"{protocol} needs a user name and a password: set sasl.jaas.config, or "
                "sasl.username and sasl.password (KAFKA_SASL_USERNAME, KAFKA_SASL_PASSWORD)"
            )
        settings.update(
            sasl_mechanism=mechanism, sasl_plain_username=user, sasl_plain_password=password
        )
        for name in ("kafka.protocol.parser", "kafka.net.connection"):
            logging.getLogger(name).addFilter(_above_debug)
    elif user and not properties.get("security.protocol"):
        raise SourceError(
            "a SASL user is set but no security.protocol; set it to SASL_SSL or SASL_PLAINTEXT"
        )
    if protocol.endswith("SSL"):
        settings["ssl_context"] = _tls_context(properties)
    return settings


def _above_debug(record: logging.LogRecord) -> bool:
    """At debug level kafka-python logs the bytes it sends, a PLAIN password among them."""
    return record.levelno > logging.DEBUG


def _account(properties: Properties) -> tuple[str | None, str | None]:
    options = _JAAS_OPTION.findall(properties.get("sasl.jaas.config") or "")
    try:
        jaas = {name: javaproperties.unescape("".join(value)) for name, *value in options}
    except javaproperties.InvalidUEscapeError:
        raise SourceError(f"sasl.jaas.config {BAD_ESCAPE}") from None
    return (
        jaas.get("username", properties.get("sasl.username")),
        jaas.get("password", properties.get("sasl.password")),
    )


def _tls_context(properties: Properties) -> ssl.SSLContext:
    authority = properties.get("ssl.truststore.location", "ssl.ca.location")
    inline = properties.get("ssl.truststore.certificates", "ssl.ca.pem")
    if inline:  # continuation lines leave a PEM block on one line
        inline = re.sub(r"\s*(-----[A-Z ]+-----)\s*", r"\n\1\n", inline)
    try:
        context = ssl.create_default_context(cafile=authority, cadata=inline)
    except (OSError, TypeError, ValueError) as error:
        where = authority or "ssl.truststore.certificates"
        raise SourceError(f"cannot load the truststore {where}: {error}. {_USE_PEM}") from None
    if properties.get("ssl.endpoint.identification.algorithm") in ("", "none"):
        context.check_hostname = False
    if properties.get("ssl.keystore.key", "ssl.key.pem"):
        raise SourceError("put the client's key in a PEM file, named by ssl.keystore.location")
    if certificate := properties.get("ssl.keystore.location", "ssl.certificate.location"):
        # With no password at all, OpenSSL would stop and ask for one on the terminal.
        password = properties.get("ssl.key.password") or ""
        try:
            context.load_cert_chain(certificate, properties.get("ssl.key.location"), password)
        except (OSError, ValueError) as error:
            raise SourceError(
                f"cannot load the client certificate {certificate} and its key: {error}. "
                f"Check ssl.key.password. {_USE_PEM}"
            ) from None
    return context
