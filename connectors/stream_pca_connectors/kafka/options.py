"""What a user can say about reading and writing Kafka topics."""

from __future__ import annotations

from dataclasses import dataclass

MESSAGE_FORMATS = ("json", "csv", "float32", "float64", "avro")


@dataclass(frozen=True)
class KafkaOptions:
    """Each field is also a flag of the same name."""

    message_format: str | None = None
    """json, csv, float32, float64 or avro. By default json, or avro where a schema is given."""
    message_fields: tuple[str, ...] = ()
    """Names for the values of a CSV line, a JSON array or a raw vector."""
    vector_length: int | None = None
    """Values in a row, where a float32 or float64 message holds many rows."""
    avro_schema: str | None = None
    """The .avsc file that Avro messages were written with."""
    schema_registry: str | None = None
    """The URL of a Confluent-style registry that holds the messages' schemas."""
    start: str = "earliest"
    """Where to begin when there is no snapshot: earliest, latest, an ISO time, or an age (2h)."""
    partitions: tuple[str, ...] = ()
    """Read only these partitions: numbers, or ranges such as 0-3."""
    kafka_config: str | None = None
    """A Java-style client properties file, for TLS and SASL."""
    group: str | None = None
    """Commit offsets to this consumer group after each snapshot, for lag tools."""
    dead_letters: str | None = None
    """Keep bad messages, with position and reason, in this JSON Lines file or kafka:// topic."""
    accept_data_loss: bool = False
    """Go on from the oldest record left when records were deleted before they were read."""
    broker_timeout: float = 30.0
    """Seconds to wait for the brokers. A follower that has begun waits for ever."""
