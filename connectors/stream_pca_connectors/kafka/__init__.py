"""Reading and writing Kafka topics."""
