"""TLS contexts for the brokers, the schema registry and the token endpoint."""

from __future__ import annotations

import re
import ssl
from pathlib import Path

from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.protocol import SourceError

_USE_PEM = "It must be PEM; convert a JKS or PKCS12 store with keytool or `openssl pkcs12`"


def trusting(what: str, path: str | None, inline: str | None = None) -> ssl.SSLContext:
    """Trusts the authorities in a file, a folder or a text, or else the system's."""
    if inline:  # continuation lines leave a PEM block on one line
        inline = re.sub(r"\s*(-----[A-Z ]+-----)\s*", r"\n\1\n", inline)
    path = None if path == "probe" else path  # librdkafka's word for the system's
    try:
        file, folder = (None, path) if path and Path(path).is_dir() else (path, None)
        context = ssl.create_default_context(cafile=file, capath=folder, cadata=inline)
    except (OSError, TypeError, ValueError) as error:
        raise SourceError(f"cannot load the truststore {what}: {_why(error)}. {_USE_PEM}") from None
    # As Java and librdkafka. Python 3.13 demands key identifiers, which private authorities omit.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def broker_context(properties: Properties) -> ssl.SSLContext:
    context = trusting(
        "of the brokers",
        properties.get("ssl.truststore.location", "ssl.ca.location"),
        properties.get("ssl.truststore.certificates", "ssl.ca.pem"),
    )
    properties.get("ssl.truststore.type", "ssl.keystore.type")  # any but PEM fails to load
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
                f"cannot load the client's certificate and key: {_why(error)}. "
                f"Check ssl.keystore.location and ssl.key.password. {_USE_PEM}"
            ) from None
    return context


def _why(error: Exception) -> object:
    """Without the path, where a key may have been pasted in its place."""
    return getattr(error, "strerror", None) or error
