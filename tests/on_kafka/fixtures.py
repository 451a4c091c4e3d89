"""The real broker, for any test that asks for `broker`."""

import pytest


@pytest.fixture(scope="session")
def broker():
    from scripts.broker import Broker, unavailable

    class Prompt(Broker):
        def producer(self, **settings):
            """kafka-python waits 100 ms before it asks about a topic, whatever it is told."""
            producer = super().producer(**settings)
            producer._metadata.config["retry_backoff_ms"] = 5
            return producer

    if reason := unavailable():
        pytest.skip(reason)
    with Prompt(secure=True) as running:
        yield running
