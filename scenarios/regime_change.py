"""A stream changes regime. How soon does each kind of memory find the new subspace?"""

import math

import numpy as np

from stream_pca import StreamingPCA

BEFORE, AFTER, BATCH, FOUND = 20_000, 10_000, 100, 5.0


def regime(rng, n_rows):
    """20 noisy sensors that follow 3 hidden factors."""
    factors = np.linalg.qr(rng.standard_normal((20, 3)))[0].T * [[5], [4], [3]]
    return rng.standard_normal((n_rows, 3)) @ factors + 0.3 * rng.standard_normal((n_rows, 20))


def main():
    rng = np.random.default_rng(0)
    old, new = regime(rng, BEFORE), regime(rng, AFTER)
    truth = StreamingPCA(3).fit(new).basis
    marks = (500, 1000, 2000, 4000, AFTER)
    print(f"Degrees from the new subspace, after {BEFORE:,} rows of the old regime\n")
    print(f"{'rows since the change':<24}", *(f"{mark:>7,}" for mark in marks), f"  under {FOUND}°")
    found = {}
    for name, memory in {
        "all rows": {},
        "half_life=1000": {"half_life": 1000},
        "half_life=250": {"half_life": 250},
        "window=1000": {"window": 1000},
    }.items():
        pca, angles = StreamingPCA(3, **memory).fit(old), {}
        for start in range(0, AFTER, BATCH):
            basis = pca.partial_fit(new[start : start + BATCH]).basis
            angles[start + BATCH] = math.degrees(basis.angle_to(truth))
        found[name] = next((rows for rows, angle in angles.items() if angle < FOUND), math.inf)
        when = "never" if found[name] == math.inf else f"{found[name]:,} rows"
        print(f"{name:<24}", *(f"{angles[mark]:>7.1f}" for mark in marks), f"  {when}")
    assert found["window=1000"] <= 1000
    assert found["half_life=250"] < found["half_life=1000"] < found["all rows"] == math.inf


if __name__ == "__main__":
    main()
