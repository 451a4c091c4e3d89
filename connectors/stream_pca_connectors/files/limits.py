"""How large input may be. docs/formats.md states the same figures."""

BLOCK = 8 << 20
"""Bytes parsed at a time."""
MAX_LINE = 32 << 20
"""Bytes in a line, a quoted record or an element of a JSON array."""
MAX_SPARSE_COLUMNS = 100_000_000
MAX_WHOLE = 2 << 30
"""Unpacked bytes of a workbook or MatrixMarket file, which must be read in one piece."""
MAX_SHEET_CELLS = 100_000_000
