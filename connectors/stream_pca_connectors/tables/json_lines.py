"""Rows of results as JSON, alike in a file and in a topic."""

import io

import polars as pl


def json_lines(rows: pl.DataFrame) -> bytes:
    """One object a line. NaN, which JSON lacks, is null, and bytes are in base64."""
    text = io.BytesIO()
    rows.with_columns(pl.col(pl.Binary).bin.encode("base64")).write_ndjson(text)
    return text.getvalue()
