"""The real broker, for any test that asks for `broker`."""

import pytest


@pytest.fixture(scope="session")
def broker():
    from scripts.broker import Broker, unavailable

    if reason := unavailable():
        pytest.skip(reason)
    with Broker(secure=True) as running:
        yield running
