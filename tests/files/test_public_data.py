"""Real files, with the values that their README gives."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tests.files.reading import read

MONTHS = {"columns": ("Jan:Dec",)}
METRICS = ("metrics.cpu.usage", "metrics.mem.usage", "metrics.service.loop_cost_ms")
# file, choices, shape, missing cells, the top eigenvalues of the correlation matrix
FACTS = [
    ("published/USArrests.csv", {}, (50, 4), 0, (2.4802416, 0.9897652, 0.3565632)),
    (
        "published/wine.csv",
        {"exclude": ("Class",)},
        (178, 13),
        0,
        (4.7058503, 2.4969737, 1.4460720),
    ),
    (
        "published/decathlon.csv",
        {"columns": ("100m:1500m",)},
        (41, 10),
        0,
        (3.2719055, 1.7371310, 1.4049167),
    ),
    (
        "messy/AirQualityUCI.csv",
        {"na": ("-200",)},
        (1499, 13),
        1775,
        (9.2841420, 1.8746946, 0.9367710),
    ),
    ("messy/AirQualityUCI.csv", {}, (1499, 13), 0, (6.1693836, 3.8196453, 1.8249217)),
    ("messy/winequality-red.csv", {}, (1599, 12), 0, (3.1211677, 2.2418820, 1.6829197)),
    ("messy/household_power_consumption.txt", {}, (3286, 7), 7, (3.0942917, 1.1026092, 1.0066641)),
    ("messy/train_FD001.txt", {}, (2000, 26), 0, (9.6776800, 2.3274990, 1.0799649)),
    (
        "messy/train_FD001.txt",
        {"columns": ("6:26",)},
        (2000, 21),
        0,
        (9.2051032, 2.1920735, 0.9589195),
    ),
    ("messy/co2_mm_mlo.csv", {}, (798, 8), 0, (6.0379646, 1.0014208, 0.8748816)),
    (
        "messy/co2_mm_mlo.csv",
        {"na": ("ndays=-1", "-9.99", "-0.99")},
        (798, 8),
        585,
        (4.3942475, 2.0441110, 0.9501613),
    ),
    ("messy/GLB.Ts+dSST.csv", {}, (139, 19), 19, (17.5136593, 0.5073971, 0.2405841)),
    ("messy/GLB.Ts+dSST.csv", MONTHS, (139, 12), 11, (10.9480430, 0.3885780, 0.1331904)),
    ("messy/ozoneNA.csv", {}, (112, 11), 292, (6.9311116, 1.6282825, 0.9806383)),
    ("formats/test_glove.txt", {}, (76, 50), 0, (7.0295267, 6.3390004, 5.5629616)),
    ("formats/lee_fasttext.vec", {}, (1762, 10), 0, (2.8219374, 2.5266636, 1.7848752)),
    ("formats/siftsmall_query.fvecs", {}, (100, 128), 0, (25.4332227, 10.6572710, 7.0265346)),
    ("formats/heart_scale", {}, (270, 13), 0, (3.0453190, 1.6076679, 1.2411360)),
    ("formats/bp___200.mtx", {}, (822, 822), 0, (55.4436950, 18.4737661, 11.6572517)),
    (
        "formats/metrics.jsonl",
        {"columns": METRICS},
        (435, 3),
        None,
        (1.5137194, 0.9263773, 0.5599032),
    ),
]


def top_eigenvalues(values):
    rows = values[~np.isnan(values).any(axis=1)].astype(float)
    with threadpool_limits(1):  # BLAS's threads crawl beside another test process
        return np.linalg.eigvalsh(np.corrcoef(rows[:, np.ptp(rows, axis=0) > 0].T))[:-4:-1]


@pytest.mark.parametrize(("name", "choices", "shape", "gaps", "eigenvalues"), FACTS)
def test_known_values(data, parser, name, choices, shape, gaps, eigenvalues):
    values = read(data / name, **choices).values
    assert values.shape == shape
    assert gaps is None or np.isnan(values).sum() == gaps
    np.testing.assert_allclose(top_eigenvalues(values), eigenvalues, atol=1e-7)


def test_every_file_has_its_facts(data):
    folders = (data / name for name in ("messy", "published", "formats"))
    names = {f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir()}
    assert names == {fact[0] for fact in FACTS}


@pytest.mark.parametrize(
    ("number", "rows", "mean", "deviation"),
    [
        (1, 3, 10000002, 1),
        (2, 1001, 1.2, 0.1),
        (3, 1001, 1000000.2, 0.1),
        (4, 1001, 10000000.2, 0.1),
    ],
)
def test_values_under_prose(data, number, rows, mean, deviation):
    values = read(data / "nist" / f"NumAcc{number}.dat").values
    assert values.shape == (rows, 1)
    assert (values.mean(), values.std(ddof=1)) == pytest.approx((mean, deviation), rel=1e-8)


def test_tennessee_eastman(data):
    folder = data / "tennessee-eastman"
    training = read(folder / "d00.dat.gz").values
    np.testing.assert_allclose(
        top_eigenvalues(training.T), (6.6074444, 3.9332363, 2.8093550), atol=1e-7
    )
    expected = np.vstack([np.loadtxt(path) for path in sorted(folder.glob("d0[0-3]_te.dat.gz"))])
    np.testing.assert_array_equal(read(folder / "d0[0-3]_te.dat.gz").values, expected)


def test_what_is_left_out_and_why(data):
    assert read(data / "published/decathlon.csv").left_out == {
        "column_1": "row names or an index",
        "Competition": "text",
    }
    assert read(data / "messy/AirQualityUCI.csv").left_out == {
        "Date": "dates or times",
        "Time": "dates or times",
        "column_16": "empty",
        "column_17": "empty",
    }


def test_an_undeclared_code_is_pointed_out(data, caplog):
    read(data / "messy/AirQualityUCI.csv")
    assert caplog.text.count("--na -200") == 1
