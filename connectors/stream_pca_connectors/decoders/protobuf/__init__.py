"""Protobuf: `descriptors` finds a type, `messages` reads one, and `columns` reads many."""
