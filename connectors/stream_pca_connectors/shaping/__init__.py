"""From readings to rows: pivot, resample and rate. See docs/shaping.md."""
