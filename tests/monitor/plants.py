"""The real plants' data, each judged as its own benchmark does."""

import numpy as np
import polars as pl

from stream_pca import Monitor, StreamingPCA
from tests.monitor.streams import FAULT_ROW, eastman

SKAB_WARM_UP = 400


def skab_run(path):
    """(the sensors, whether each row is faulty)"""
    table = pl.read_csv(path, separator=";", infer_schema_length=None)
    faulty = table["anomaly"] > 0 if "anomaly" in table else np.zeros(len(table), bool)
    return table[:, 1:9], np.asarray(faulty)


def skab_normal(data):
    return skab_run(data / "skab" / "anomaly-free.csv.gz")[0]


def skab_faults(data, part=slice(None), **options):
    """(F1, the share of normal rows that alarm), over all runs together."""
    alarms, labels = [], []
    for path in sorted((data / "skab").glob("[ov]*.csv.gz"))[part]:
        rows, faulty = skab_run(path)
        alarms.append(Monitor(StreamingPCA(), **options).update(rows).alarms[SKAB_WARM_UP:])
        labels.append(faulty[SKAB_WARM_UP:])
    alarms, faulty = np.concatenate(alarms), np.concatenate(labels)
    return 2 * (alarms & faulty).sum() / (alarms.sum() + faulty.sum()), alarms[~faulty].mean()


def batadal(data):
    """(the normal year, the later rows, whether each of those is faulty)"""
    year, later = (
        pl.read_csv(data / "batadal" / f"dataset0{number}.csv.gz", infer_schema_length=None)
        for number in (3, 4)
    )
    return year[:, 1:44].to_numpy(), later[:, 1:44].to_numpy(), later[:, 44].to_numpy() > 0


def batadal_score(alarms, faulty):
    """(S, the share of normal rows that alarm)"""
    spans = np.flatnonzero(np.diff(faulty, prepend=False, append=False)).reshape(-1, 2)
    delays = [alarms[a:b].argmax() / (b - a) if alarms[a:b].any() else 1 for a, b in spans]
    false = alarms[~faulty].mean()
    return (1 - np.mean(delays) + (alarms[faulty].mean() + 1 - false) / 2) / 2, false


def frozen_on(rows, **options):
    monitor = Monitor(StreamingPCA())
    monitor.update(rows)
    return monitor.with_options(afresh=True, frozen=True, **options)


def eastman_as_it_learns(data):
    """As `missed`, for a monitor that goes on from the training rows. Reported drift is found."""
    training, normal, faults = eastman(data)
    (monitor := Monitor(StreamingPCA())).update(training)
    reports = [monitor.with_options(afresh=True).update(rows) for rows in (normal, *faults)]
    limit, shares = np.sort(reports[0].scores)[-10], []
    for report in reports[1:]:
        drifted = min((d.row for d in report.drifts if d.row >= FAULT_ROW), default=None)
        shares.append(np.sum(report.scores[FAULT_ROW:drifted] <= limit) / (len(normal) - FAULT_ROW))
    return np.array(shares)
