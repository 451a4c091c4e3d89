"""Messages as rows, for Kafka topics and JSON files alike."""
