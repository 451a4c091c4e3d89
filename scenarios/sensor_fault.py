"""Three sensors of a plant's fifty fail in different ways. Each is caught and named.

Most of their readings stay within the usual range, so a limit on each sensor would see little.
`python scenarios/sensor_fault.py docs/images/control-chart.png` also draws the control chart.
"""

import sys

import numpy as np

from stream_pca import Monitor, StreamingPCA

KINDS = ("temperature", "pressure", "flow", "level", "current")
UNITS = ("boiler", "reactor", "separator", "stripper", "condenser")
NAMES = tuple(f"{unit}_{side}_{kind}" for unit in UNITS for side in "ab" for kind in KINDS)
N_ROWS, BATCH = 5000, 100


def plant():
    """The readings, and each fault as (sensor, first row, end, what happens)."""
    rng = np.random.default_rng(8)
    loads = rng.normal(size=(N_ROWS, 4)) @ rng.normal(size=(4, len(NAMES))) / 2
    rows = loads + 0.1 * rng.normal(size=loads.shape)
    faults = [
        ("reactor_a_pressure", 1500, 1800, "reads high"),
        ("separator_b_level", 2700, 2900, "turns noisy"),
        ("boiler_a_flow", 3800, 4400, "drifts"),
    ]
    errors = (np.full(300, 1.8), 2 * rng.normal(size=200), np.linspace(0.4, 2.5, 600))
    for (name, start, end, _), error in zip(faults, errors, strict=True):
        sensor = rows[:, NAMES.index(name)]
        sensor[start:end] += error * sensor.std()
    return rows * rng.uniform(0.1, 30, len(NAMES)) + rng.uniform(0, 500, len(NAMES)), faults


def main():
    rows, faults = plant()
    monitor = Monitor(StreamingPCA(), false_alarm_rate=0.005)
    reports = [monitor.update(rows[i : i + BATCH], columns=NAMES) for i in range(0, N_ROWS, BATCH)]
    alarms = np.concatenate([report.alarms for report in reports])
    normal = np.concatenate([np.isfinite(report.limits) for report in reports])
    print(f"{len(NAMES)} sensors; the first {np.argmax(normal):,} rows were the warm-up.")

    for name, start, end, what in faults:
        during = [e for e in monitor.episodes if e.start < end and e.end >= start]
        episode = max(during, key=lambda e: e.rows)
        print(f"From row {start:,} to {end - 1:,}, {name} {what}.")
        print(f"  Alarm from row {episode.start:,} to {episode.end:,}: {episode.explanation}")
        assert episode.culprit == name
        assert alarms[start:end].mean() > 0.9
        normal[start : end + 30] = False

    rate = alarms[normal].mean()
    print(f"Of the {normal.sum():,} other rows, {rate:.2%} raised an alarm (0.5% were allowed).")
    assert rate < 0.01
    assert monitor.pca.n_rows_seen_ <= N_ROWS - alarms.sum(), "no alarmed row was learned"

    if len(sys.argv) > 1:
        from stream_pca import plot

        plot.save(plot.control_chart(monitor, reports), sys.argv[1])


if __name__ == "__main__":
    main()
