from tests.cli.conftest import cli, rows  # noqa: F401
