"""What requests and answers hold. The OpenAPI description is made from these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta, Struct

from stream_pca.service.progress import Progress

Key = Annotated[str, Meta(min_length=1, description="One key, of a model that has many.")]
Most = Annotated[int, Meta(ge=0, description="The most items to list.")]
Records = Annotated[
    dict[str, Any] | list[Any],
    Meta(description="A record or an array of them. A record is an object, or an array of values."),
]


class Nothing(Struct, forbid_unknown_fields=True):
    pass


class OfKey(Nothing):
    key: Key | int | None = None


class Listing(OfKey):
    limit: Most = 1000


class Drawing(OfKey):
    narrow: bool = False


class Problem(Struct):
    error: str


class RefusalError(Exception):
    """Is answered with its status and a `Problem`."""

    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status, self.headers = status, headers


class Health(Struct):
    healthy: bool
    problems: list[str]


class KeyStatus(Struct):
    """`rank` 1 is the worst. `oddity` is in robust standard deviations among the keys."""

    rank: int
    rows: int
    oddity: float | None
    remark: str
    in_alarm: bool
    limit: float | None


@dataclass(frozen=True, kw_only=True)
class Status(Progress):
    """Times are in seconds since the epoch. What does not apply, or is not known, is null."""

    healthy: bool
    problems: dict[str, str]
    time: float
    monitors: bool
    open_episodes: int
    keys: dict[str, KeyStatus] | None


class Finding(Struct):
    feature: str
    share: float
    direction: str | None
    seen: float | None
    expected: float | None
    explanation: str


class Episode(Struct):
    """A key's silence is episode 0."""

    key: str | None
    episode: int
    start: int
    end: int
    start_time: datetime | None
    end_time: datetime | None
    when: str
    peak: float
    ongoing: bool
    culprit: str | None
    explanation: str
    findings: list[Finding]


class Episodes(Struct):
    total: int
    episodes: list[Episode]


class Transformed(TypedDict):
    """`absent` names the features that no record had, and that were filled in."""

    scores: list[list[float | None] | None]
    absent: NotRequired[list[str]]


class Scored(TypedDict, total=False):
    """A monitor gives the first four. A model that has no monitor gives `t2` and `spe`."""

    scores: list[float | None]
    limits: list[float | None]
    alarms: list[bool | None]
    culprits: list[str | None]
    t2: list[float | None]
    spe: list[float | None]
    absent: list[str]


class Accepted(Struct):
    """`saved` is whether it is in a snapshot by now."""

    key: str | None
    saved: bool
