"""What a cell says about its row: that it is dated, sums up others, or holds a sensor's fault."""

from __future__ import annotations

import re

from stream_pca_connectors.cells import DATE, GapCodes

TOTAL = re.compile(
    r"(grand )?totals?|totale|sum|summe|somme|suma|gesamt|mean|average|合计|合計|итого",
    re.IGNORECASE,
)
NOT_A_DATE = rf"(?i)\b(sub)?({TOTAL.pattern})\b|^\D+:\s*$"
"""Among dated rows, the label of one that is surely not data. For `re` and polars alike."""
FAULT = re.compile(
    r"err(or)?\d*|off(line)?|fail(ed|ure)?|invalid|bad|timeout|<.*|.*\d\.\d.*", re.IGNORECASE
)
_YEAR = re.compile(r"(?<![\w.,])(19|20)\d\d(\d{4})?(?![\d.,])")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PERIOD = re.compile(rf"({_MONTH}|FY|[QHW](?=\d\d?\D))?[-\d/.: ]++[A-Z]?\d*", re.IGNORECASE)
"""With a year in it, as in 1959Q1 or May 2020."""


def is_date(label: str) -> bool:
    return bool(DATE.match(label) or (_PERIOD.fullmatch(label) and _YEAR.search(label)))


def is_undated(label: str, gaps: GapCodes) -> bool:
    """Whether a label is a word with no year, that stands for neither a gap nor a fault."""
    word = label.strip()
    known = _YEAR.search(word) or FAULT.fullmatch(word) or gaps.number(word) is not None
    return word[:1].isalpha() and not known
