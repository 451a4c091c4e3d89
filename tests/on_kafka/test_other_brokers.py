"""What other implementations, tiered storage and a starting cluster are reported to do."""

import socket
import time
from contextlib import closing

import polars as pl
import pytest
from kafka import errors

from stream_pca_connectors.kafka.options import KafkaOptions
from stream_pca_connectors.kafka.sink import TopicSink
from stream_pca_connectors.protocol import SourceError
from tests.on_kafka.mock import MockBroker
from tests.on_kafka.reading import numbered, opened, read_all


def test_a_broker_that_hangs_up_on_a_newer_api_versions():
    class EventHubs(MockBroker):
        def api_versions(self, request):
            return None if request.API_VERSION > 2 else super().api_versions(request)

    with EventHubs(numbered(range(30))).serving() as url:
        assert read_all(url, broker_timeout=2) == list(range(30))


def test_the_socket_of_a_refused_connection_is_closed(monkeypatch):
    class Noted(socket.socket):
        def connect_ex(self, address):
            tried.append(self)
            return super().connect_ex(address)

    tried = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(socket, "socket", Noted)
        with pytest.raises(SourceError, match=r"cannot reach .*ECONNREFUSED"):
            opened(f"kafka://127.0.0.1:{deaf.getsockname()[1]}/t", broker_timeout=0.3)
    assert {each.fileno() for each in tried} == {-1}


def test_a_cluster_that_is_still_starting_is_waited_for():
    class Starting(MockBroker):
        ready_at = time.monotonic() + 1.5

        def metadata(self, request):
            ready = time.monotonic() > self.ready_at
            return super().metadata(request) if ready else {"brokers": [], "topics": []}

    with Starting(numbered(range(30))).serving() as url:
        with pytest.raises(SourceError, match="still starting"):
            opened(url, broker_timeout=0.2)
        assert read_all(url) == list(range(30))


@pytest.mark.parametrize("remote_read_ms", [400, 1500])
def test_a_remote_read_that_the_fetchs_wait_cuts_short(remote_read_ms):
    class Tiered(MockBroker):
        def fetch(self, request):
            waits.append(request.max_wait_ms)
            return super().fetch(request, most=10 * (request.max_wait_ms >= remote_read_ms))

    waits = []
    with Tiered(numbered(range(50))).serving() as url:
        assert read_all(url, ordered=True) == list(range(50))
    assert min(waits) == 500


@pytest.mark.parametrize(
    "error", [errors.OutOfOrderSequenceNumberError, errors.UnknownProducerIdError]
)
def test_a_producer_that_was_forgotten_goes_on_unless_its_records_were_too(error):
    class Forgetful(MockBroker):
        def store(self, batch):
            if batch.base_sequence != following.get(batch.producer_id, 0):
                return error.errno
            following[batch.producer_id] = batch.last_sequence + 1
            return super().store(batch)

    following, broker = {}, Forgetful()
    with broker.serving() as url, closing(TopicSink(url, KafkaOptions())) as sink:
        for start in (0, 10, 20):
            sink.write(pl.DataFrame({"a": range(start, start + 10)}))
            following.clear()
        assert read_all(url) == list(range(30))
        del broker.values[25:]
        with pytest.raises(SourceError, match="have lost messages"):
            sink.write(pl.DataFrame({"a": [30]}))
