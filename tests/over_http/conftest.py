import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.over_http.servers import TOKEN, Receiver


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("STREAM_PCA_TOKEN", TOKEN)


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running
