"""A run's progress as Prometheus metrics."""

from __future__ import annotations

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_pca.service.progress import Tracker

COUNTERS = {
    "rows": ("rows", "Rows learned."),
    "skipped_rows": ("skipped_rows", "Incomplete rows skipped."),
    "bad_messages": ("set_aside", "Messages set aside."),
    "late_readings": ("late", "Readings that came after their row was complete."),
    "alarms": ("alarms", "Rows that raised an alarm."),
    "retired_keys": ("retired_keys", "Keys that were forgotten as idle."),
}
"""Of this process. Prometheus takes any fall for a restart from 0, so a counter that went on from
a snapshot's value would have its whole history counted again after a kill."""
GAUGES = {
    "model_rows": ("rows", "Rows learned, those before a resume included."),
    "rows_per_second": ("rate", "Rows read a second, over the last five seconds."),
    "result_age_rows": ("age", "Rows skipped since the last one that was learned."),
    "lag_messages": ("lag", "Messages waiting in the source."),
    "explained_variance_ratio": ("explained", "The share of the variance in the components."),
    "drifted": ("drifted", "1 if the latest rows differ from those before, beyond chance."),
    "drift_ratio": ("drift", "Their change of mean or shape, over what chance would give."),
    "outlier_rows": ("outliers", "Rows left out as wild. The latest may yet be taken back."),
    "last_snapshot_timestamp_seconds": ("snapshot_time", "When the last snapshot was written."),
    "in_alarm": ("alarming", "1 if the latest row raised an alarm."),
    "score": ("score", "The latest row's score. With keys, the highest against its limit."),
    "limit": ("limit", "The score above which that row raises an alarm."),
    "warming_up": ("warming_up", "Monitors that have no limit yet."),
    "undelivered_records": ("undelivered", "Records that wait for a webhook."),
    "keys": ("n_keys", "Keys that have a model."),
    "keys_in_alarm": ("keys_in_alarm", "Keys whose monitor has an episode open."),
    "silent_keys": ("silent_keys", "Keys that have fallen silent."),
}


class ProgressCollector(Collector):
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def collect(self) -> Iterator[Metric]:
        progress = self._tracker.progress
        start = self._tracker.at_start or progress
        for name, (field, meaning) in COUNTERS.items():
            if (value := getattr(progress, field)) is not None:
                own = value - getattr(start, field)  # below 0 once a new normal empties the model
                yield CounterMetricFamily(f"stream_pca_{name}", meaning, value if own < 0 else own)
        for name, (field, meaning) in GAUGES.items():
            if (value := getattr(progress, field)) is not None:
                yield GaugeMetricFamily(f"stream_pca_{name}", meaning, value)
        if progress.learned_time is not None:
            age, meaning = time.time() - progress.learned_time, "Since the last row was learned."
            yield GaugeMetricFamily("stream_pca_result_age_seconds", meaning, age)


def registry_of(tracker: Tracker) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(ProgressCollector(tracker))
    ProcessCollector(registry=registry)
    return registry
