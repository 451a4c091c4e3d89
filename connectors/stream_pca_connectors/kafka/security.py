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
_SECURITY_NAME = re.compile(r"\b(ssl|m?tls|sasl|jaas|secur(e|ity)\b)|(trust|key)store|kerberos")
_SECURE_VALUE = re.compile(
    r"""(^|[=+\s"'])(sasl[\W_]?(ssl|plaintext)|ssl|tls)($|[:,;\s"'])"""
    "|loginmodule|begin certificate"
)
_OTHER_NAME = re.compile(r"^schema\.registry\.|\b(host|port|topic|group)\b")
_NO = re.compile(r"^(false|no|none|off|0)$|\bplaintext\b")


def client_settings(properties: Properties) -> dict[str, Any]:
    """Keyword arguments for kafka-python's connection."""
    protocol = _protocol(properties)
    settings: dict[str, Any] = {
        "client_id": properties.get("client.id") or "stream-pca",
        "security_protocol": protocol,
    }
    if protocol.startswith("SASL"):
        settings |= login_settings(properties, protocol)
    if protocol.endswith("SSL"):
        settings["ssl_context"] = broker_context(properties)
    properties.list_unused()
    return settings


def _protocol(properties: Properties) -> str:
    """An empty variable, as Compose gives for one that is not set, states nothing."""
    stated = (properties.get(PROTOCOL) or "").upper()
    if stated not in PROTOCOLS and (stated or properties.in_file(PROTOCOL)):
        raise SourceError(f"{PROTOCOL} must be one of {', '.join(PROTOCOLS)}")
    if not stated.endswith("SSL"):
        _refuse_unmeant_plaintext(properties, stated=bool(stated))
    return stated or "PLAINTEXT"


def _refuse_unmeant_plaintext(properties: Properties, *, stated: bool) -> None:
    """However it is misspelt, a wish for security shows in an entry's name or in its value."""
    for spelt, given, where in properties.entries():
        name = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", ".", spelt).strip(".").lower()
        value = given.lower()
        scoped = name.endswith(f".{PROTOCOL}")  # such as a producer's, which may differ
        is_protocol = not scoped and SequenceMatcher(None, name, PROTOCOL).ratio() > 0.85
        if is_protocol and "plaintext" not in value:
            raise SourceError(
                f"{where} is a {PROTOCOL} that is misspelt or overruled, so nothing would be "
                f"encrypted; state it once, as {PROTOCOL}=... or {properties.prefix}"
                "SECURITY_PROTOCOL"
            )
        if stated or _OTHER_NAME.search(name):
            continue
        if _SECURE_VALUE.search(value) or (_SECURITY_NAME.search(name) and not _NO.search(value)):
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
    has_own = bool(options.output_kafka_config or own.get(PROTOCOL))
    wants_tls = _protocol(own).endswith("SSL")
    if not (topics := [source for source in sources if source.startswith("kafka://")]):
        return address, own if has_own else usual
    read = Address.parse(topics)
    if {*read.servers} & {*address.servers}:
        if wants_tls and not _protocol(usual).endswith("SSL"):
            raise SourceError(
                f"the output's settings ask for TLS, but {address.topics[0]} is on the source's "
                "brokers, which are reached without it; name a TLS listener in the output's URL"
            )
        if has_own:
            log.info("%s is on the source's brokers, and takes its settings", address.topics[0])
        return replace(address, servers=read.servers), usual
    if not has_own and _protocol(usual) != "PLAINTEXT":
        log.warning(
            "%s is not among the source's brokers, so it is written to with no TLS and no login; "
            "--output-kafka-config gives it settings",
            address.brokers,
        )
    return address, own
