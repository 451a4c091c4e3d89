import pytest

from stream_pca_connectors.files import limits
from stream_pca_connectors.files.csv import bulk
from stream_pca_connectors.tables import slicing


@pytest.fixture
def save(tmp_path):
    def write(content, name="a.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=["careful", "bulk", "bulk-wide"])
def parser(request, monkeypatch):
    """Each way of parsing text, whatever the file's size."""
    monkeypatch.setattr(bulk, "_SMALLEST", 1 << 30 if request.param == "careful" else 64)
    if request.param == "bulk-wide":
        monkeypatch.setattr(bulk, "_WIDE", 1)


@pytest.fixture
def small_blocks(monkeypatch):
    """Files of a few kilobytes come in several blocks."""
    monkeypatch.setattr(limits, "BLOCK", 2048)
    monkeypatch.setattr(slicing, "SLICE", 2048)
