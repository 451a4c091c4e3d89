"""What a user can say about reading and writing Kafka topics."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from stream_pca_connectors.options import option
from stream_pca_connectors.times import date_seconds, parse_duration, to_seconds

MESSAGE_FORMATS = ("json", "csv", "float32", "float64", "avro", "protobuf")
EARLIEST, LATEST = -2, -1
"""The protocol's stand-ins for a timestamp."""
CONNECTION = frozenset({"kafka_config", "output_kafka_config", "broker_timeout"})
"""The options that matter for writing too, and so go with any source."""


@dataclass(frozen=True)
class KafkaOptions:
    """Each field is also a flag of the same name."""

    message_format: str | None = option(
        None,
        None,
        "What a message holds. By default json, or what its schema says.",
        choices=MESSAGE_FORMATS,
    )
    message_fields: tuple[str, ...] = option(
        (), "A,B", "Names for the values of a CSV line, a JSON array or a raw vector."
    )
    vector_length: int | None = option(
        None, "N", "Values in a row, where a float32 or float64 message holds many rows."
    )
    avro_schema: str | None = option(None, "FILE", "The schema that Avro messages were written in.")
    protobuf_descriptor: str | None = option(
        None, "FILE", "The Protobuf types, from protoc --include_imports --descriptor_set_out."
    )
    protobuf_message: str | None = option(
        None, "NAME", "The messages' type, where the descriptor file has several."
    )
    schema_registry: str | None = option(
        None, "URL", "A Confluent-style registry of Avro, Protobuf or JSON schemas.", secret=True
    )
    start: str = option(
        "earliest",
        "WHEN",
        "Where to begin without a snapshot: earliest, latest, an ISO time, or an age such as 2h.",
    )
    partitions: tuple[str, ...] = option((), "0,2-5", "Read only these partitions.")
    kafka_config: str | None = option(None, "FILE", "A client properties file, for TLS and SASL.")
    output_kafka_config: str | None = option(
        None, "FILE", "The same for output topics on another cluster than the source's."
    )
    group: str | None = option(
        None, "NAME", "Commit offsets to this consumer group after each snapshot, for lag tools."
    )
    dead_letters: str | None = option(
        None, "FILE|URL", "Keep bad messages in this JSON Lines file or kafka:// topic."
    )
    accept_data_loss: bool = option(
        False, None, "Go on when records were deleted before they could be read."
    )
    broker_timeout: float = option(
        30.0, "SECONDS", "How long to wait for the brokers. A running follower waits for ever."
    )

    def __post_init__(self) -> None:
        kind = self.format_name()
        if kind not in MESSAGE_FORMATS:
            raise ValueError(f"--message-format is one of {', '.join(MESSAGE_FORMATS)}: {kind!r}")
        self._check_schemas(kind)
        if self.vector_length is not None:
            if not kind.startswith("float"):
                raise ValueError("--vector-length is for --message-format float32 or float64")
            if self.vector_length < 1 or len(self.message_fields) not in (0, self.vector_length):
                raise ValueError("--vector-length must be positive, and match --message-fields")
        if len(set(self.message_fields)) < len(self.message_fields):
            raise ValueError("--message-fields holds a name twice")
        if re.match(r"(?!kafka://)[\w+.-]+://", str(self.dead_letters)):  # may hold a password
            raise ValueError("--dead-letters takes a local file, or kafka://host:port/topic")
        if not 0 < self.broker_timeout <= 86400:
            raise ValueError("--broker-timeout must be above 0, and at most 86400 seconds")
        self.chosen_partitions()
        self.start_timestamp()

    def _check_schemas(self, kind: str) -> None:
        for name, flag, file in (
            ("avro", "--avro-schema", self.avro_schema),
            ("protobuf", "--protobuf-descriptor", self.protobuf_descriptor),
        ):
            if bool(file) != (kind == name and not self.schema_registry):
                raise ValueError(
                    f"{name.title()} messages, and no others, need either {flag} or "
                    "--schema-registry"
                )
        if self.schema_registry and kind not in ("avro", "protobuf", "json"):
            raise ValueError("--schema-registry is for Avro, Protobuf and JSON messages")
        if self.protobuf_message and not self.protobuf_descriptor:
            raise ValueError("--protobuf-message names a type in a --protobuf-descriptor file")

    @property
    def letters_to_topic(self) -> bool:
        return str(self.dead_letters).startswith("kafka://")

    def format_name(self) -> str:
        """Snapshots hold it. With a registry, each message's schema overrules it."""
        implied = "avro" if self.avro_schema or self.schema_registry else "json"
        return self.message_format or ("protobuf" if self.protobuf_descriptor else implied)

    def chosen_partitions(self) -> frozenset[int] | None:
        chosen: set[int] = set()
        for part in self.partitions:
            found = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", str(part).strip())
            numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
            if not numbers:
                raise ValueError(f"--partitions takes numbers and ranges such as 0,2-5: {part!r}")
            chosen.update(numbers)
        return frozenset(chosen) or None

    def start_timestamp(self) -> int:
        """Milliseconds since the epoch, or EARLIEST or LATEST. A time with no zone is UTC."""
        ends = {"earliest": EARLIEST, "beginning": EARLIEST, "latest": LATEST, "end": LATEST}
        start = str(self.start)
        if start in ends:
            return ends[start]
        if (age := parse_duration(start)) is not None:
            seconds: float | None = time.time() - age.total_seconds()
        elif re.fullmatch(r"\d{9,}(\.\d+)?", start):  # fewer digits are an ISO date
            seconds = to_seconds(start)
        else:
            seconds = date_seconds(start)
        if seconds is None:
            raise ValueError(
                "--start takes earliest, latest, a time such as 2026-03-01T12:00Z, "
                f"or an age such as 2h: {start!r}"
            )
        return max(0, round(seconds * 1000))
