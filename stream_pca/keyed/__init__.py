"""A model or a monitor for each key of one stream, such as each device of a fleet."""
