"""Client properties as kafka-python's settings, and which of them an output may use.

Both Java's names and librdkafka's are understood. No error here quotes a property's value.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from stream_pca_connectors.kafka.address import Address
from stream_pca_connectors.kafka.logins import login_settings
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import WRITING, Properties
from stream_pca_connectors.kafka.tls import broker_context
from stream_pca_connectors.protocol import SourceError

log = logging.getLogger(__name__)

PROTOCOL = "security.protocol"
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_SECURITY_NAME = re.compile(r"(?<![a-z])(ssl|m?tls|sasl|jaas|secur)|(trust|key)store|kerberos")
_SECURE_VALUE = re.compile(
    r"""(^|[=:,\s"'])(sasl[\W_]?\w+|ssl|tls)($|[:,;\s"'])|loginmodule|begin certificate""", re.I
)


def client_settings(properties: Properties) -> dict[str, Any]:
    """Keyword arguments for kafka-python's connection."""
    stated = properties.get(PROTOCOL)
    if stated is None and properties.mentions(PROTOCOL):
        raise SourceError(f"{PROTOCOL} is in another property's value; give it a line of its own")
    protocol = "PLAINTEXT" if stated is None else stated.upper()
    if protocol not in PROTOCOLS:
        raise SourceError(f"{PROTOCOL} must be one of {', '.join(PROTOCOLS)}")
    settings: dict[str, Any] = {
        "client_id": properties.get("client.id") or "stream-pca",
        "security_protocol": protocol,
    }
    if protocol.startswith("SASL"):
        settings |= login_settings(properties, protocol)
    if protocol.endswith("SSL"):
        settings["ssl_context"] = broker_context(properties)
    else:
        _refuse_unmeant_plaintext(properties, stated=stated is not None)
    properties.list_unused()
    return settings


def _refuse_unmeant_plaintext(properties: Properties, *, stated: bool) -> None:
    """However it is misspelt, a wish for security shows in an entry's name or in its value."""
    for name, value, where in properties.unused():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", ".", name.replace("\0", "")).lower()
        if words.startswith("schema.registry.") or value.upper() == "PLAINTEXT":
            continue
        if SequenceMatcher(None, re.sub(r"[\W_]+", ".", words), PROTOCOL).ratio() > 0.75:
            raise SourceError(
                f"{where} looks like {PROTOCOL} misspelt, so nothing would be encrypted; "
                f"write {PROTOCOL}=..., or set {properties.prefix}SECURITY_PROTOCOL"
            )
        if not stated and (_SECURITY_NAME.search(words) or _SECURE_VALUE.search(f"{name}={value}")):
            raise SourceError(
                f"{where} is about TLS or a login, but there is no {PROTOCOL}; set it to SSL or "
                "SASL_SSL, or to PLAINTEXT or SASL_PLAINTEXT if nothing is to be encrypted"
            )


def for_output(
    address: Address, options: KafkaOptions, sources: Sequence[str]
) -> tuple[Address, Properties]:
    """Where and how to write. Only the brokers in a source's URL are given the source's login."""
    usual = Properties(options.kafka_config)
    own = Properties(options.output_kafka_config, WRITING)
    has_own = bool(options.output_kafka_config) or own.get(PROTOCOL) is not None
    if not has_own:
        _refuse_unmeant_plaintext(own, stated=False)
    if not (topics := [source for source in sources if source.startswith("kafka://")]):
        return address, own if has_own else usual
    read = Address.parse(topics)
    if {*read.servers} & {*address.servers}:
        if has_own:
            log.info("%s is on the source's brokers, and takes its settings", address.topics[0])
        return replace(address, servers=read.servers), usual
    if not has_own and (usual.get(PROTOCOL) or "PLAINTEXT").upper() != "PLAINTEXT":
        log.warning(
            "%s is not among the source's brokers, so it is written to with no TLS and no login; "
            "--output-kafka-config gives it settings",
            address.brokers,
        )
    return address, own
