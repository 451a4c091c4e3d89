"""Which rows count: all, exponentially fewer, or a window. Each works over any summary."""

from __future__ import annotations

from datetime import timedelta

from stream_pca.memory.clock import Clocked
from stream_pca.memory.fading import Everything, Fading
from stream_pca.memory.protocol import CompleteMemory
from stream_pca.memory.window import Window
from stream_pca.options import Options
from stream_pca.summaries.protocol import Summary

_LEAP_HALF_LIVES = 4
"""A row this far ahead would take 94% of the weight from all the others."""


def new_memory(empty: Summary, options: Options, n_features: int) -> CompleteMemory:
    """The memory that the options ask for, over a summary of no rows."""
    span = options.half_life or options.window
    memory: CompleteMemory
    if span is None:
        memory = Everything(empty)
    else:
        length = span.total_seconds() if isinstance(span, timedelta) else span
        memory = Fading(empty, length) if options.half_life else Window(empty, length)
        if options.timed:
            leap = length * (_LEAP_HALF_LIVES if options.half_life else 1)
            memory = Clocked(memory, leap, n_features)
    return memory
