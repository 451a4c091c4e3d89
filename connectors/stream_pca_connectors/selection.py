"""Which columns are learned, and why the others are not."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise
from typing import Any

from stream_pca_connectors.keys import FILE, MESSAGE_KEY
from stream_pca_connectors.names import find_name
from stream_pca_connectors.options import option
from stream_pca_connectors.protocol import SourceError
from stream_pca_connectors.wording import listed, quoted

SAMPLE_ROWS = 100
LONG_VECTOR = 8
"""A shorter one may be a few measurements among others, such as the axes of a sensor."""
Sample = Callable[[str], Sequence[float]]
"""A column's name -> its values in the first `SAMPLE_ROWS` rows, gaps left out."""

_COUNTER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|idx|rowid|rownames?|level 0|index level \d+"
    r"|unnamed 0( \d+)*|seq|seqno"
    r"|(row|line|record|seq|sequence|serial) (n|no|nr|num|number|index|idx)"
)
_CLOCK = re.compile(
    r"(.* )?(timestamp|time stamp|datetime|unixtime)( .*)?|date|date time|ts( (s|ms|us|ns))?"
    r"|(unix|epoch) (time|ts|s|sec|secs|seconds|ms|millis|us|ns)|(created|updated) (at|on)"
)
# A "time" may be a runner's and an "n" a count, so these names need the values to agree.
_MAYBE_COUNTER = re.compile(
    r"|i|n|no|nr|num|number|row|line|record|obs|sample|step|frame|tick|count|counter|sequence"
    r"|offset|epoch|iter|iteration|t"
)
_MAYBE_CLOCK = re.compile(r"(.* )?(time|ts|epoch|clock|date|at)( .*)?|t")
_PLAIN_CLOCK = re.compile(r"time( (s|sec|seconds|ms|us|ns))?|clock")
_EMBEDDING = re.compile(r"(?i)emb|vec|feat|latent|^v$|^column_\d")
"""In the name of a short vector that is more than a few measurements. Or it has no name."""
_LONGEST_NAME = 200
"""Of a counter or a clock. The patterns take a time that grows as its square."""


class Kind(StrEnum):
    """What a column holds. Snapshots store these values; people are told `_REASONS`."""

    NUMBER = "numbers"
    EMPTY = "no values so far"
    TEXT = "text"
    BOOLEAN = "true or false"
    TIME = "time"
    ROW_NAMES = "row names"
    MIXED = "mixed"
    NUMERIC_TEXT = "numeric text"
    CATEGORY = "category"
    OTHER = "other"


_REASONS = {
    Kind.EMPTY: "empty",
    Kind.TEXT: "text",
    Kind.BOOLEAN: "true or false",
    Kind.TIME: "dates or times",
    Kind.ROW_NAMES: "row names or an index",
    Kind.MIXED: "text among numbers; --na names a code for a gap",
    Kind.NUMERIC_TEXT: "numbers saved as text; --columns takes it by name",
    Kind.CATEGORY: "categories; --columns takes it by name",
    Kind.OTHER: "lists or other data",
}
NOT_NUMBERS = _REASONS[Kind.TEXT], _REASONS[Kind.MIXED], _REASONS[Kind.TIME]
"""Why columns are left out that may seem to hold numbers in another file."""
LABELS = _REASONS[Kind.TEXT], _REASONS[Kind.BOOLEAN]
"""Why the columns that may name groups of rows are left out."""


@dataclass(frozen=True)
class Pick:
    used: tuple[str, ...]
    left_out: dict[str, str]
    """Name -> why, for people."""
    empty: frozenset[str]
    """Those left out only for want of a value."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What the work that is done on the rows needs of their source."""

    needs: tuple[str, ...] = ()
    """Exactly these columns. If any is present, they replace the usual choice."""
    known: tuple[str, ...] = ()
    """Columns that a model has already, and that are used whatever they seem to be."""
    grow: bool = True
    """Whether columns may come and go."""
    ordered: bool = False
    """Whether the rows of several partitions must be merged by time."""
    carry: bool = False
    """Whether batches bring the columns left out along."""
    texts: tuple[str, ...] = ()
    """Columns that are never learned, and are carried as `pl.String` even without `carry`.

    They keep the table's spelling of their names: see `find_name`. Records bring such a column
    only once one of them has had the field.
    """
    lenient: bool = False
    """Whether a column of numbers may also hold booleans, as 1 and 0, and text, as `cells.TEXT`."""
    keys: bool = False
    """Whether batches bring their messages' keys along."""
    typed: bool = False
    """Whether carried numbers must be numbers, rather than text as it was written."""
    every_row: bool = False
    """Whether a line of bare separators, unless it is among the last, is a row of gaps."""
    advise: bool = True
    """Whether to suggest `--by` and say how a file is read. A second pass need not, again."""
    notation: Mapping[str, Any] = field(default_factory=dict)
    """The `Status.notation` of the source that a model learned, so that this one is read alike."""


@dataclass(frozen=True)
class Selection(Demand):
    """What the user asked for. With no `columns`, the numeric ones that measure something."""

    columns: tuple[str, ...] = option(
        (), "A,B", "Use only these columns: names, patterns (T*), ranges (A:B) or positions."
    )
    """The name of a vector or of a nested object stands for all that is in it."""
    exclude: tuple[str, ...] = option((), "A,B", "Leave these columns out.")
    na: tuple[str, ...] = option(
        (), "VALUE", "Another code for a missing value, such as -200, off or COLUMN=-1."
    )
    time_column: str | None = option(None, "NAME", "The column of ISO dates or epoch numbers.")
    weight_column: str | None = option(None, "NAME", "The column of row weights.")
    by: tuple[str, ...] = option(
        (), "A,B|@key|@file", "Keep a model for each value of these columns, message key or file."
    )
    declined: Mapping[str, str] = field(default_factory=dict)
    """The columns that earlier tables of the source left out for good, and why."""

    @property
    def roles(self) -> list[str]:
        """The columns that say something about each row, and are not learned."""
        return [name for name in (self.time_column, self.weight_column) if name is not None]

    @property
    def verbatim(self) -> list[str]:
        """The columns that are carried as text: the `texts`, and those of the key."""
        return [*self.texts, *(term for term in self.by if term not in (MESSAGE_KEY, FILE))]

    def verbatim_among(self, names: Collection[str]) -> dict[str, str]:
        """Those of a table's columns -> the term that names each."""
        found = ((find_name(term, names), term) for term in self.verbatim)
        return {name: term for name, term in found if name is not None}

    def pick(
        self, kinds: Mapping[str, Kind], sample: Sample | None = None, complete: bool = True
    ) -> Pick:
        """Choose among columns, given in order. Every source chooses here.

        A column that is asked for by its own name is used whatever it holds. If the columns are
        `complete`, asking for one that is not there is a `SourceError`.

        >>> kinds = {**dict.fromkeys(["id", "a", "b1"], Kind.NUMBER), "c": Kind.TEXT}
        >>> pick = Selection(exclude=("b*",)).pick(kinds)
        >>> pick.used, pick.left_out
        (('a',), {'id': 'a counter', 'b1': 'excluded', 'c': 'text'})
        """
        names = _Names(kinds)
        roles = {"--time-column": self.time_column, "--weight-column": self.weight_column}
        for flag, name in roles.items():
            if complete and name is not None and name not in kinds:
                raise no_such_column(flag, name, kinds)
        for term in self.verbatim if complete else ():
            if find_name(term, kinds) is None:
                raise no_such_column("--by" if term in self.by else "--pivot", term, kinds)
        verbatim = self.verbatim_among(kinds)
        asked = names.matching(self.columns, "--columns" if complete else None)
        needed = {name: True for name in self.needs if name in kinds}
        asked, known = needed or asked, set(self.known)
        excluded = names.matching(self.exclude, "--exclude" if complete else None)
        left_out, empty = {}, set()
        for name, kind in kinds.items():
            holds = _REASONS.get(kind)
            if name in verbatim:
                left_out[name] = "the key" if verbatim[name] in self.by else "the tag"
            elif name in self.declined:
                left_out[name] = self.declined[name]
            elif name == self.time_column:
                left_out[name] = "the time column"
            elif name == self.weight_column:
                left_out[name] = "the weight column"
            elif name in excluded:
                left_out[name] = "excluded"
            elif (needed or self.columns) and name not in asked:
                left_out[name] = holds or ("not in the model" if needed else "not in --columns")
            elif (
                asked.get(name)
                or name in known
                or ("*" in self.columns and kind in (Kind.NUMBER, Kind.BOOLEAN))
            ):
                continue
            elif why := holds or _bookkeeping(name, sample):
                left_out[name] = why
                if kind is Kind.EMPTY:
                    empty.add(name)
        if not (needed or self.columns):
            beside = _beside_vectors([n for n in kinds if n not in left_out], known, sample)
            left_out |= dict.fromkeys(beside, "beside a vector; --columns takes both")
        used = tuple(name for name in asked or kinds if name not in left_out)
        return Pick(used, left_out, frozenset(empty))

    def depends_on_values(self, names: Iterable[str]) -> bool:
        """Whether the names of numeric columns alone fail to settle the choice among them."""
        sampled: list[str] = []

        def sample(name: str) -> list[float]:
            sampled.append(name)
            return []

        self.pick(dict.fromkeys(names, Kind.NUMBER), sample, complete=False)
        return bool(sampled)


def no_such_column(flag: str, term: str, names: Iterable[str]) -> SourceError:
    from difflib import get_close_matches

    known = list(names)
    if close := get_close_matches(term, known[:5000], 1):
        hint = f"did you mean {quoted(close[0])}?"
    else:
        hint = f"the columns are {listed(map(quoted, known), 12)}"
    return SourceError(f"no column matches {quoted(term)} ({flag}); {hint}")


def matching(terms: Iterable[str], names: Iterable[str], flag: str | None = None) -> list[str]:
    """The names that terms such as those of `--columns` stand for. With a `flag`, each must."""
    return [*_Names(names).matching(terms, flag)]


def is_clock(name: str, values: Sequence[float]) -> bool:
    return _bookkeeping(name, lambda _: values) == "a clock"


class _Names:
    """The names of a table, looked up as the user may type them."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self.places = {name: place for place, name in enumerate(self.names)}

    def matching(self, terms: Iterable[str], flag: str | None) -> dict[str, bool]:
        """Name -> whether a term named it alone. With a `flag`, each term must match."""
        found: dict[str, bool] = {}
        for term in terms:
            if (place := self._place(term)) is not None:
                found[self.names[place]] = True
            elif several := self._range(term) or self._pattern(term.strip()):
                found |= {name: found.get(name, False) for name in several}
            elif flag:
                raise no_such_column(flag, term, self.names)
        return found

    def _place(self, term: str) -> int | None:
        if (name := find_name(term, self.places)) is not None:
            return self.places[name]
        term = term.strip()
        # Among names that are numbers, such as wavelengths, a position would be a trap.
        if re.fullmatch("[0-9]{1,9}", term) and not any(map(str.isdecimal, self.names)):
            return int(term) - 1 if 1 <= int(term) <= len(self.names) else None
        return None

    def _range(self, term: str) -> list[str]:
        for colon in re.finditer(":", term):
            start, end = term[: colon.start()], term[colon.end() :]
            first = self._place(start) if start else 0
            last = self._place(end) if end else len(self.names) - 1
            if first is not None and last is not None:
                return self.names[min(first, last) : max(first, last) + 1]
        return []

    def _pattern(self, term: str) -> list[str]:
        # Not fnmatch: brackets are part of names such as `v[3]` and `speed [m/s]`.
        wild = re.sub(r"(\\\*)+", ".*", re.escape(term)).replace(r"\?", ".")
        pattern = re.compile(wild + r"(\[\d+\].*|\..+)?", re.DOTALL)
        return [name for name in self.names if pattern.fullmatch(name)]


def vector_lengths(names: Iterable[str]) -> dict[str, int]:
    """The vectors that these columns are elements of.

    >>> vector_lengths(["v[0]", "v[1]", "T[1]", "speed [m/s]"])
    {'v': 2}
    """
    lengths: dict[str, int] = {}
    for name in (name for name in names if name.endswith("]")):
        vector, _, index = name[:-1].rpartition("[")
        if index == str(lengths.get(vector, 0)):
            lengths[vector] = int(index) + 1
    return lengths


def _beside_vectors(names: list[str], known: set[str], sample: Sample | None) -> list[str]:
    """The columns that say something about a vector, on a scale that would swamp it."""
    lengths = vector_lengths(names)
    longest = max(lengths.values(), default=0)
    if longest >= LONG_VECTOR:  # a short list beside it, of labels say, is among the others
        lengths = {vector: length for vector, length in lengths.items() if length >= LONG_VECTOR}
    others = [name for name in names if name.rpartition("[")[0] not in lengths] if lengths else []
    if longest <= max(2, len(others)) or not known.isdisjoint(others):
        return []
    if longest >= LONG_VECTOR:
        return others
    if not any(map(_EMBEDDING.search, lengths)):
        return []
    return [] if sample and any(v % 1 for name in others for v in sample(name)) else others


def _bookkeeping(name: str, sample: Sample | None) -> str | None:
    """Whether a numeric column numbers or dates the rows instead of measuring them."""
    if len(name) > _LONGEST_NAME:
        return None
    if name.endswith("]") and name[:-1].rpartition("[")[2].isdigit():
        return None
    key = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r".*\.(?=[^\W\d])", "", name))
    words = " ".join(re.findall(r"[^\W_]+", key.lower()))
    if _CLOCK.fullmatch(words):
        return "a clock"
    if not any(rule.fullmatch(words) for rule in (_COUNTER, _MAYBE_COUNTER, _MAYBE_CLOCK)):
        return None
    values = sample(name) if sample else ()
    if _COUNTER.fullmatch(words):
        return "a counter" if all(value % 1 == 0 for value in values) else None
    if _MAYBE_COUNTER.fullmatch(words) and counts_up(values):
        return "a counter"
    if _MAYBE_CLOCK.fullmatch(words) and like_epochs(values):
        return "a clock"
    if _PLAIN_CLOCK.fullmatch(words) and all(a <= b for a, b in pairwise(values)):
        return "a clock"
    return None


def counts_up(values: Sequence[float]) -> bool:
    """By ones, or in a longer run by any whole steps, as in one partition of a topic."""
    steps = [b - a for a, b in pairwise(values)]
    whole = all(step > 0 and step % 1 == 0 for step in steps)
    return whole and (len(values) >= 10 or (len(values) >= 3 and max(steps) == 1))


def like_epochs(values: Sequence[float]) -> bool:
    """Whether all are times from 2001 to 2096 in one of s, ms, µs and ns."""
    return len(values) > 0 and any(
        unit <= min(values) and max(values) < 4 * unit for unit in (1e9, 1e12, 1e15, 1e18)
    )
