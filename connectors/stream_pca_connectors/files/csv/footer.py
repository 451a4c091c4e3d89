"""The lines that people put under a table: totals and notes."""

from __future__ import annotations

import re

from stream_pca_connectors.cells import any_number
from stream_pca_connectors.files.csv.dialect import BadQuote
from stream_pca_connectors.files.csv.layout import Layout

_TOTAL = re.compile(
    r"(grand )?totals?|totale|sum|summe|somme|suma|gesamt|mean|average|合计|合計|итого",
    re.IGNORECASE,
)
_NOTE = re.compile(r"```|\(\d+ rows?\b|[*©]|(sources?|notes?|end)\b|\S+ \S+ \S", re.IGNORECASE)
_DEPTH = 30


def cut_footer(layout: Layout, block: bytes, last: bool) -> tuple[bytes, list[tuple[int, str]]]:
    """The block without its footer, and the offset and kind of each line that was cut.

    Notes are cut only from the `last` block. Anywhere else they are faults.
    """
    width, end = len(layout.names), len(block)
    cuts: list[tuple[int, str]] = []
    for _ in range(0 if layout.words or width == 1 else _DEPTH):
        start = block.rfind(b"\n", 0, max(end - 1, 0)) + 1
        try:
            cells = next(layout.dialect.records(block[start:end]), (0, []))[1]
        except BadQuote:
            break
        filled = [cell.strip() for cell in cells if cell.strip()]
        label = next((cell for cell in filled[:2] if _TOTAL.fullmatch(cell.rstrip(":"))), None)
        if label and _only_once(layout, block, start, label):
            cuts.append((start, "a row of totals"))
        elif last and filled and _is_note(layout, cells, block[max(0, start - 3) : start]):
            cuts.append((start, "a note"))
        elif filled and not filled[0].startswith("#"):
            break
        end = start
    return (block[: cuts[-1][0]], cuts[::-1]) if cuts else (block, cuts)


def without_blank_end(layout: Layout, block: bytes) -> bytes:
    """The block without the lines of bare separators that spreadsheets leave under a table."""
    filled = len(block.rstrip(b" \t\r\n" + layout.dialect.separator.encode()))
    return block[: block.find(b"\n", filled) + 1] if filled else b""


def _only_once(layout: Layout, block: bytes, start: int, label: str) -> bool:
    """A label that other rows have too is a category, whose rows are data."""
    earlier = re.compile(
        rb'(?:^|[\t ,;|"])%b(?:$|[\t\r,;|"]| [-+.\d])' % re.escape(label.encode()), re.M
    )
    sampled = any(column.count(label) > 1 for column in layout.sample[:3])
    return not sampled and not earlier.search(block, max(0, start - (1 << 18)), start)


def _is_note(layout: Layout, cells: list[str], before: bytes) -> bool:
    text = " ".join(cells).strip()
    spaced = layout.dialect.separator == " "
    if not spaced and any(any_number(cell) is not None for cell in cells if cell.strip()):
        return False
    if len(cells) >= len(layout.names) and any(map(str.strip, cells[1:])) and not spaced:
        return False
    if spaced and 2 * sum(any_number(cell) is not None for cell in cells) >= len(cells):
        return False
    marked = _NOTE.match(text) or before.endswith((b"\n\n", b"\n\r\n"))
    return bool(marked) and not text.startswith("#")
