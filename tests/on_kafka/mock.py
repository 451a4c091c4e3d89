"""A broker of one partition, for what Apache Kafka cannot be made to do."""

import contextlib
import socketserver
import struct
import threading

from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from kafka.record import MemoryRecords, MemoryRecordsBuilder

VERSIONS = {
    ApiVersionsRequest: 2,
    MetadataRequest: 4,
    ListOffsetsRequest: 2,
    FetchRequest: 4,
    InitProducerIdRequest: 1,
    ProduceRequest: 3,
    SaslHandshakeRequest: 1,
    SaslAuthenticateRequest: 1,
}


class MockBroker:
    """Each method gives the fields of a response of the version above, or None to hang up."""

    def __init__(self, values=()):
        self.values, self.logins, self.producers = list(values), [], 0

    def api_versions(self, request):
        return {"api_keys": [(kind.API_KEY, 0, most) for kind, most in VERSIONS.items()]}

    def metadata(self, request):
        partition = (0, 0, 0, [0], [0])
        topics = [(0, topic.name, False, [partition]) for topic in request.topics]
        return {"brokers": [(0, "127.0.0.1", self.port, None)], "topics": topics}

    def list_offsets(self, request):
        [topic] = request.topics
        offset = len(self.values) if topic.partitions[0].timestamp == -1 else 0
        return {"topics": [(topic.name, [(0, 0, -1, offset)])]}

    def fetch(self, request, most=10):
        [topic], end = request.topics, len(self.values)
        first, builder = topic.partitions[0].fetch_offset, MemoryRecordsBuilder(2, 0, 2**20)
        for value in (values := self.values[first : first + most]):
            builder.append(None, None, value)
        builder.close()
        records = first.to_bytes(8) + builder.buffer()[8:] if values else b""
        return {"responses": [(topic.topic, [(0, 0, end, end, [], records)])]}

    def init_producer_id(self, request):
        self.producers += 1
        return {"producer_id": self.producers, "producer_epoch": 0}

    def produce(self, request):
        [topic], offset = request.topic_data, len(self.values)
        code = self.store(MemoryRecords(bytes(topic.partition_data[0].records)).next_batch())
        return {"responses": [(topic.name, [(0, code, offset, -1)])]}

    def store(self, batch):
        self.values += [record.value for record in batch]
        return 0

    def sasl_handshake(self, request):
        return {"mechanisms": [request.mechanism]}

    def sasl_authenticate(self, request):
        self.logins.append(bytes(request.auth_bytes))
        return {"auth_bytes": b"{}" if request.auth_bytes[:1] == b"{" else b""}

    def _answer(self, frame):
        key, version, correlation = struct.unpack_from(">hhi", frame)
        [kind] = (kind for kind in VERSIONS if key == kind.API_KEY)
        name = "".join(f"_{c.lower()}" if c.isupper() else c for c in kind.__name__)[1:-8]
        request = kind.decode(frame, version, header=True)
        request.API_VERSION = version
        if (fields := getattr(self, name)(request)) is None:
            return None
        response = request.header.get_response_class()(**fields)
        response.with_header(correlation)
        return response.encode(header=True, framed=True)

    @contextlib.contextmanager
    def serving(self, tls=None):
        """Gives the URL of a topic."""
        broker = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError):
                    line = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                    with line, line.makefile("rb") as file:
                        while (size := int.from_bytes(file.read(4))) in range(1, 2**24):
                            if (answer := broker._answer(file.read(size))) is None:
                                return
                            line.sendall(answer)

        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
            self.port, server.daemon_threads = server.server_address[1], True
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield f"kafka://127.0.0.1:{self.port}/t"
            finally:
                server.shutdown()
