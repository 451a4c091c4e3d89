"""The decoder that the options ask for."""

from __future__ import annotations

from stream_pca_connectors.decoders.csv import CsvDecoder
from stream_pca_connectors.decoders.decoded import Decoder
from stream_pca_connectors.decoders.encoded import EncodedDecoder, Find, unframed
from stream_pca_connectors.decoders.json import FramedJsonDecoder
from stream_pca_connectors.decoders.raw import RawDecoder
from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.properties import REGISTRY_ACCOUNT, REGISTRY_AUTHORITY, Properties
from stream_pca_connectors.kafka.tls import trusting
from stream_pca_connectors.protocol import needs_library
from stream_pca_connectors.selection import Selection


def decoder_for(options: KafkaOptions, properties: Properties, selection: Selection) -> Decoder:
    kind, names = options.format_name(), options.message_fields
    if kind.startswith("float"):
        return RawDecoder(selection, kind, options.vector_length, names)
    if kind in ("csv", "json"):
        return (CsvDecoder if kind == "csv" else FramedJsonDecoder)(selection, names=names)
    if options.protobuf_descriptor:
        with needs_library("Protobuf messages", "protobuf", "protobuf"):
            from stream_pca_connectors.decoders.protobuf.descriptors import read_type
            from stream_pca_connectors.decoders.protobuf.messages import ProtobufDecoder

        found = read_type(options.protobuf_descriptor, options.protobuf_message)
        return ProtobufDecoder(selection, found, names=names)
    return EncodedDecoder(selection, _schemas(options, properties), names=names)


def _schemas(options: KafkaOptions, properties: Properties) -> Find:
    if options.avro_schema:
        from stream_pca_connectors.decoders.avro import read_schema

        return unframed(read_schema(options.avro_schema))
    from stream_pca_connectors.decoders.registry import Registry

    url, tls = str(options.schema_registry), None
    if url.startswith("https:"):
        tls = trusting("of the registry", properties.get(*REGISTRY_AUTHORITY))
    return Registry(url, properties.get(*REGISTRY_ACCOUNT), tls).find
