"""How a run is doing, for people and for Prometheus."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stream_pca.errors import StreamPCAError
from stream_pca.service.ticks import Budget
from stream_pca_connectors.wording import quoted

if TYPE_CHECKING:
    from stream_pca.basis.basis import Basis
    from stream_pca.estimator import StreamingPCA
    from stream_pca_connectors.protocol import Status

RATE_SECONDS = 5.0
COMPARED_ROWS = 64
"""Fewer new rows wait for a later tick."""
_OF_KEYS = {
    "keys_in_alarm": "{:,} in alarm",
    "silent_keys": "{:,} silent",
    "retired_keys": "{:,} retired",
}
_OF_TROUBLE = {
    "skipped_rows": "{:,} skipped",
    "outliers": "{:,} wild",
    "age": "result {:,} rows old",
    "set_aside": "{:,} bad messages",
    "late": "{:,} late",
    "undelivered": "{:,} alerts undelivered",
}
"""How to say the counts that are worth saying only above 0."""


@dataclass(frozen=True)
class Progress:
    rows: int = 0
    learned_rows: int = 0
    """Those in the model. A monitor has had others too."""
    learned_time: float | None = None
    """When the last of them came."""
    skipped_rows: int = 0
    outliers: int = 0
    """Those of the `rows` that were left out as wild."""
    age: int | None = None
    """The rows that were skipped after the last one that was learned."""
    set_aside: int = 0
    late: int = 0
    rate: float = 0.0
    """Rows read a second, over the last few seconds."""
    done: float | None = None
    lag: int | None = None
    components: int | None = None
    explained: float | None = None
    """The share of the variance that the components hold."""
    drifted: bool | None = None
    """Whether the rows since the last comparison differ from those before, beyond chance."""
    drift: float | None = None
    """By how many times what chance would give, in the mean or the shape."""
    moved: str | None = None
    """The feature that moved most, if they have `drifted`."""
    snapshot_time: float | None = None
    alarms: int | None = None
    alarming: bool | None = None
    """Whether the latest row raised an alarm."""
    score: float | None = None
    """Of the latest row or, with keys, of the latest batch's highest against its `limit`."""
    limit: float | None = None
    warming_up: int | None = None
    """The monitors that have no limit yet."""
    undelivered: int = 0
    """Records that wait for a webhook."""
    n_keys: int | None = None
    retired_keys: int | None = None
    keys_in_alarm: int | None = None
    """Those whose monitor has an episode open."""
    silent_keys: int | None = None

    @property
    def behind(self) -> bool:
        """Whether more than a second's work is waiting."""
        return (self.done or 1) < 1 if self.lag is None else self.lag > self.rate

    def phrases(self) -> dict[str, str]:
        """The figures that apply, in words, for the log and the live view alike."""
        said = {"rows": f"{self.rows:,} rows", "rate": f"{self.rate:,.0f} rows/s"}
        if self.n_keys is not None:
            some = ", ".join(self._counts(_OF_KEYS).values())
            said["keys"] = f"{self.n_keys:,} keys" + (some and f" ({some})")
        said |= self._counts(_OF_TROUBLE)
        if self.lag is not None:
            said["lag"] = f"lag {self.lag:,}"
        if self.explained is not None:
            verb = "component explains" if self.components == 1 else "components explain"
            said["explained"] = f"{self.components:,} {verb} {self.explained:.1%}"
        if self.drift is not None:
            size = f"{self.drift:,.1f}x chance"
            where = f", most in {quoted(self.moved)}" if self.drifted else ""
            said["drift"] = f"{'drift' if self.drifted else 'no drift'} ({size}{where})"
        if self.alarms is not None:
            said["alarms"] = f"{self.alarms:,} alarms" + (", in alarm now" if self.alarming else "")
        return said

    def _counts(self, forms: dict[str, str]) -> dict[str, str]:
        return {name: form.format(n) for name, form in forms.items() if (n := getattr(self, name))}

    def line(self) -> str:
        """
        >>> Progress(rows=12000, rate=950.2, late=4, lag=3, components=2, explained=0.9).line()
        '12,000 rows, 950 rows/s, 4 late, lag 3, 2 components explain 90.0%'
        """
        return ", ".join(self.phrases().values())


Watcher = Callable[[Progress, bool], object]
"""Hears of progress a few times a second, and whether that is at a tick."""


class Tracker:
    """Turns what a run sees into its `progress`, a frozen value that any thread may read."""

    def __init__(self) -> None:
        self.progress = Progress()
        self.at_start: Progress | None = None
        self.rows_read = 0
        self._samples = deque([(time.monotonic(), 0)])
        self._compared: StreamingPCA | None = None
        self._budget = Budget()

    def note(self, **figures: Any) -> None:
        self.progress = replace(self.progress, **figures)

    def begin(self, status: Status, **of_job: Any) -> None:
        """Note the counts that came with a snapshot or a model."""
        self.count(status, learned_time=self.progress.snapshot_time, **of_job)
        self.at_start = self.progress

    def count(self, status: Status, **of_job: Any) -> None:
        now = time.monotonic()
        while len(self._samples) > 1 and now - self._samples[1][0] > RATE_SECONDS:
            self._samples.popleft()
        then, rows_then = self._samples[0]
        self._samples.append((now, self.rows_read))
        if of_job.get("learned_rows", 0) > self.progress.learned_rows:
            of_job.setdefault("learned_time", time.time())
        of_source = {name: getattr(status, name) for name in ("set_aside", "late", "done", "lag")}
        self.note(rate=(self.rows_read - rows_then) / max(now - then, 1e-9), **of_source, **of_job)

    def look(self, basis: Basis | None) -> None:
        """With no basis, as after a new normal, the last one's figures go too."""
        k = explained = None
        if basis is not None:
            k, explained = len(basis.components), float(basis.explained_variance_ratio.sum())
        self.note(components=k, explained=explained)

    def compare(self, model: StreamingPCA | None) -> None:
        """Judge the rows that the model has learned since it was last compared."""
        if model is None:
            return
        from stream_pca.comparison import compare  # before any rows, so that memory is level

        if model.n_rows_seen_ < COMPARED_ROWS:
            return
        if (before := self._compared) is None:
            self._compared = model.copy()
            return

        def judge() -> None:
            self._compared = model.copy()
            with suppress(StreamPCAError):  # such as a window that has emptied
                result = compare(before, model)
                moved = result.features[0].name if result.drifted else None
                drift = max(result.mean_shift, result.shape_change)
                self.note(drifted=result.drifted, drift=drift, moved=moved)

        if abs(model.n_rows_seen_ - before.n_rows_seen_) >= COMPARED_ROWS:
            self._budget.spend(judge, behind=self.progress.behind)
