"""Rows on their way in and out: their kinds, names, checks and buffers."""
