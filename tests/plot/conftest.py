import pandas as pd
import pytest

from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture
def decathlon(data):
    """Ten events, then `Classement`, `Points` and `Competition`, by athlete."""
    return pd.read_csv(data / "published" / "decathlon.csv", sep=";", index_col=0)
