"""The estimator's options, checked once."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from stream_pca.errors import OptionError
from stream_pca.methods import ABILITIES, EXACT_FEATURES, METHODS
from stream_pca_connectors.times import parse_duration

Span = int | float | timedelta
"""A stretch of a stream: a number of rows, or a time."""
EFFORT = ("refresh", "passes")
"""The options that say only how hard to work. Models that differ in them can merge and resume."""
CHANGEABLE = ("n_components", "center", "standardize", "whiten", "align", *EFFORT)
"""Those that `with_options` takes. The others decide which rows count, or what is kept of them."""


def parse_span(span: Any, name: str = "a span") -> Span:
    """A positive number of rows or time.

    >>> parse_span("100000"), parse_span("1h30m")
    (100000, datetime.timedelta(seconds=5400))
    """
    try:
        value: Any = parse_duration(span) or float(span) if isinstance(span, str) else span
        if getattr(getattr(value, "dtype", None), "kind", None) == "m":  # numpy.timedelta64
            value = value.astype("timedelta64[us]").item()
        if isinstance(value, timedelta) and value > timedelta(0):
            return timedelta(seconds=value.total_seconds())
        if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf:
            return int(float(value)) if float(value).is_integer() else float(value)
    except (ValueError, OverflowError):
        pass
    raise OptionError(
        f"{name} must be a positive number of rows, or a time such as 30s, 10m, 2h or 7d; "
        f"got {span!r}"
    )


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


@dataclass(frozen=True)
class Options:
    """The arguments of `StreamingPCA`, in plain Python types."""

    n_components: int | float | str | None = None
    method: str = "auto"
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    half_life: Span | None = None
    window: Span | None = None
    missing: str = "raise"
    align: str | None = "sign"
    random_state: int | None = None
    refresh: float | None = None
    passes: int | None = None
    outliers: str = "keep"

    def __post_init__(self) -> None:
        self._choose("method", ("auto", *METHODS))
        self._choose("missing", ("raise", "skip", "impute", "zero"))
        self._choose("outliers", ("keep", "skip"))
        self._choose("align", ("sign", "rotate", None))
        for name in ("center", "standardize", "whiten"):
            self._choose(name, (True, False))
        for name in ("half_life", "window"):
            if getattr(self, name) is not None:
                self._set(name, parse_span(getattr(self, name), name))
        self._check_numbers()
        self._check_effort()
        if self.half_life is not None and self.window is not None:
            raise OptionError("half_life and window do not go together; choose one")
        if self.align == "rotate" and self.chooses_k:
            raise OptionError('align="rotate" needs a count for n_components, not a share or "mle"')
        if self.method != "auto":
            self.method_for(0)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _choose(self, name: str, choices: tuple[Any, ...]) -> None:
        value = getattr(self, name)
        if value not in choices:
            allowed = ", ".join(map(repr, choices))
            raise OptionError(f"{name} must be one of {allowed}; got {value!r}")
        self._set(name, choices[choices.index(value)])

    def _check_numbers(self) -> None:
        k, seed = self.n_components, self.random_state
        if isinstance(k, str) and k == "mle":
            self._set("n_components", "mle")
        elif k is not None:
            if _is_whole(k) and int(k) >= 1:
                self._set("n_components", int(k))
            elif isinstance(k, Real) and 0 < float(k) < 1:
                self._set("n_components", float(k))
            else:
                raise OptionError(
                    "n_components must be a count of 1 or more, a share of the variance between "
                    f'0 and 1, "mle", or None for all; got {k!r}'
                )
        if seed is not None:
            if not _is_whole(seed) or seed < 0:
                raise OptionError(f"random_state must be an integer from 0, or None; got {seed!r}")
            self._set("random_state", int(seed))
        if isinstance(self.window, float) or self.window == 1:
            raise OptionError(f"window must be a whole number of 2 rows or more; got {self.window}")

    def _check_effort(self) -> None:
        refresh, passes = self.refresh, self.passes
        if refresh is not None:
            if isinstance(refresh, bool) or not (
                isinstance(refresh, Real) and 0 <= float(refresh) <= 1
            ):
                raise OptionError(
                    f"refresh must be a share of the rows from 0 to 1, or None; got {refresh!r}"
                )
            self._set("refresh", float(refresh))
        if passes is not None:
            if not _is_whole(passes) or passes < 1:
                raise OptionError(f"passes must be a count of 1 or more, or None; got {passes!r}")
            self._set("passes", int(passes))

    def changed(self, **changes: Any) -> Options:
        """These with other values of the `CHANGEABLE`."""
        if unknown := changes.keys() - vars(self).keys():
            raise OptionError(f"{min(unknown)} is no option; there are {', '.join(CHANGEABLE)}")
        other = replace(self, **changes)
        for name in changes.keys() - CHANGEABLE:
            if getattr(other, name) != getattr(self, name):
                raise OptionError(
                    f"{name} is fixed when a model is made, since it decides what is kept of the "
                    "rows; fit them again to change it"
                )
        return other

    @property
    def chooses_k(self) -> bool:
        """Whether the rows decide the number of components, so that it changes as they come."""
        return isinstance(self.n_components, float | str)

    @property
    def effort(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in EFFORT}

    @property
    def timed(self) -> bool:
        """Whether rows need times."""
        return isinstance(self.half_life or self.window, timedelta)

    @property
    def order_matters(self) -> bool:
        """Whether a row's place in the stream decides how much it counts."""
        return isinstance(self.half_life or self.window, int | float)

    @property
    def takes_gaps(self) -> bool:
        """Whether rows with gaps are learned, so that named features may come and go."""
        return self.missing in ("impute", "zero")

    def method_for(self, n_features: int) -> str:
        """The method that runs at this width, provided that it supports the other options."""
        method = self.method
        if method == "auto":
            method = "covariance" if n_features <= EXACT_FEATURES else "svd"
        every = self.n_components == "mle"  # a share, or None, can make do with the leading ones
        if every or (not isinstance(self.n_components, int) and self.method != "auto"):
            self.require(method, "all_components")
        if self.window is not None:
            self.require(method, "window")
        if self.missing == "impute":
            self.require(method, "impute")
        if self.outliers == "skip":
            self.require(method, "outliers")
        return method

    def room(self, n_features: int) -> int:
        """How many named features may join a model that has so many."""
        if not self.takes_gaps:
            return 0
        return max(0, METHODS[self.method_for(n_features)].max_features - n_features)

    def require(self, method: str, ability: str) -> None:
        if ability in METHODS[method].abilities:
            return
        able = " or ".join(f'"{name}"' for name, m in METHODS.items() if ability in m.abilities)
        count = "give a count of components, or " if ability == "all_components" else ""
        raise OptionError(
            f'method "{method}" does not support {ABILITIES[ability]}; {count}use method {able}'
        )

    def same_axes(self, other: Options) -> bool:
        """Whether the same rows have the same leading components under both."""
        return (self.center, self.standardize) == (other.center, other.standardize)

    def difference(self, other: Options) -> str | None:
        """The options that differ, in words, or None. Those of `EFFORT` do not count."""
        mine, theirs = self.as_json(), other.as_json()
        names = [name for name in mine if mine[name] != theirs[name] and name not in EFFORT]
        return "; ".join(f"{n} is {mine[n]!r} against {theirs[n]!r}" for n in names) or None

    def as_json(self) -> dict[str, Any]:
        """Plain values, from which `Options(**values)` gives these options back."""
        return {
            name: f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
            if isinstance(value, timedelta)
            else value
            for name, value in asdict(self).items()
        }
