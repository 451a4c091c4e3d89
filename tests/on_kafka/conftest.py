from tests.on_kafka.fixtures import broker  # noqa: F401
