"""A model that is left running on a source: ticks, snapshots, resuming and metrics."""
