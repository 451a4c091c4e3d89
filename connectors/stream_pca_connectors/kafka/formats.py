"""The decoder that the options ask for."""

from __future__ import annotations

from stream_pca_connectors.decoders.csv import CsvDecoder
from stream_pca_connectors.decoders.decoded import Decoder
from stream_pca_connectors.decoders.json import JsonDecoder
from stream_pca_connectors.decoders.raw import RawDecoder
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import Properties
from stream_pca_connectors.selection import Selection


def decoder_for(options: KafkaOptions, properties: Properties, selection: Selection) -> Decoder:
    kind, names = options.format_name(), options.message_fields
    if kind.startswith("float"):
        return RawDecoder(selection, kind, options.vector_length, names)
    if kind != "avro":
        return (CsvDecoder if kind == "csv" else JsonDecoder)(selection, names=names)
    from stream_pca_connectors.decoders.avro import AvroDecoder, read_schema
    from stream_pca_connectors.decoders.registry import Registry

    if options.avro_schema:
        schema = read_schema(options.avro_schema)
    else:
        schema = Registry(
            options.schema_registry or "",
            properties.get("schema.registry.basic.auth.user.info", "basic.auth.user.info"),
            properties.get("schema.registry.ssl.truststore.location"),
        )
    return AvroDecoder(selection, schema, names=names)
