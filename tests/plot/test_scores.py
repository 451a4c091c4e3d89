from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose

from stream_pca import StreamingPCA, StreamPCAError, plot
from stream_pca.plot.model import Plane
from stream_pca.plot.sample import MOST_POINTS, Sample
from stream_pca_connectors.protocol import Batch
from tests.monitor.streams import plant
from tests.plot.looking import fits, legend_of, readable, svg_text, text_of

FRAME = pd.DataFrame(plant(0, 120, 4), columns=[*"abcd"])
PCA = StreamingPCA(3).fit(FRAME)
SCORES = PCA.transform(FRAME).to_numpy()
DAYS = [date(2026, 1, 1) + timedelta(day) for day in range(120)]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_each_dot_has_the_colour_of_its_category(kind):
    pumps = np.array(["pump 10", "pump 2", "$x$", None] * 30)
    ax = plot.scores(PCA, kind(FRAME.assign(Pump=pumps)), color="pump", components=(3, 2)).axes[0]
    assert legend_of(ax) == [r"\$x\$", "pump 2", "pump 10", "missing"]
    assert (ax.get_xlabel()[:3], ax.get_ylabel()[:3]) == ("PC3", "PC2")
    dots, crosses = ax.collections
    for name, mark in zip(["$x$", "pump 2", "pump 10"], ax.get_legend().get_lines(), strict=False):
        own = dots.get_offsets()[(dots.get_facecolors()[:, :3] == mark.get_color()).all(axis=1)]
        assert_allclose(np.sort(own, axis=0), np.sort(SCORES[pumps == name][:, [2, 1]], axis=0))
    assert_allclose(crosses.get_offsets(), SCORES[3::4, [2, 1]])


@pytest.mark.parametrize(
    ("values", "legend"),
    [
        ([10, 2, 1] * 40, ["1", "2", "10"]),
        (pd.array([1, None] * 60, "Int64"), ["1", "missing"]),
        ([True, False] * 60, ["false", "true"]),
        (pd.Categorical(["NA", "EU"] * 60), ["EU", "NA"]),
        (np.array(["a", 1, None] * 40, object), ["1", "a", "missing"]),
        ([None] * 120, ["missing"]),
        (
            ["z"] * 90 + [f"id{i}" for i in range(30)],
            [*map("id{}".format, range(17)), "z", "13 more"],
        ),
    ],
)
def test_what_gets_a_legend(values, legend):
    [ax] = plot.scores(PCA, FRAME.to_numpy(), color=values).axes
    assert legend_of(ax) == legend


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        [*map(str, DAYS)],
        np.array(DAYS, "datetime64[s]"),
        pl.Series(DAYS),
        pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"),
        pd.Series(np.array(DAYS, "datetime64[ms]").astype(int), name="timestamp"),
    ],
)
def test_dates_get_a_colour_bar(values):
    ax, bar = plot.scores(PCA, FRAME, color=values).axes
    assert_allclose(ax.collections[0].get_array(), dates.date2num(DAYS))
    assert isinstance(bar.yaxis.get_major_formatter(), dates.ConciseDateFormatter)


def test_a_wild_value_does_not_flatten_the_colours():
    values = np.linspace(0, 1, 120)
    values[[50, 60]] = 1e9, np.nan
    figure = plot.scores(PCA, FRAME, color=values)
    assert figure.axes[0].collections[0].get_clim() == (0, 1)
    assert legend_of(figure.axes[0]) == ["missing"]
    assert fits(figure)


def test_a_small_table_has_its_row_names(decathlon):
    pca = StreamingPCA(standardize=True).fit(decathlon.iloc[:, :10])
    names = readable(plot.scores(pca, decathlon).axes[0].texts)
    assert_allclose(
        [names[row].xy for row in decathlon.index], pca.transform(decathlon).iloc[:, :2]
    )
    assert len(plot.scores(pca, pl.from_pandas(decathlon.reset_index())).axes[0].texts) == 41
    dated = decathlon.reset_index(drop=True).assign(Competition=[*map(str, DAYS[:41])])
    assert not plot.scores(pca, dated).axes[0].texts
    assert not plot.scores(pca, decathlon, label=False).axes[0].texts
    assert not plot.scores(pca, decathlon.reset_index(drop=True)).axes[0].texts  # none is unique


def test_a_large_table_has_its_farthest_rows_named():
    frame = FRAME.assign(id=range(120))
    frame.loc[7, "a"] = np.nan
    frame.loc[77, [*"abcd"]] += 9 * SCORES[:, 1].std() * PCA.components_[1]
    pca = StreamingPCA(3, missing="skip").fit(FRAME)
    ax = plot.scores(pca, frame, label="id").axes[0]
    assert ax.get_title("left") == "Scores of 119 of 120 rows"
    assert len(ax.texts) == 25
    assert ax.texts[0].get_text() == "77"
    assert_allclose(ax.texts[0].xy, pca.transform(frame).iloc[77, :2])


def test_the_sample_is_bounded_fair_and_keeps_wild_rows():
    scores = np.random.default_rng(1).normal(size=(160_000, 2))
    scores[123_457] = 1e3
    pumps = pl.DataFrame({"pump": np.arange(160_000) % 8})
    samples = []
    for size in (7_001, 160_000):
        sample = Sample(Plane(PCA), "pump")
        for start in range(0, len(scores), size):
            part = slice(start, start + size)
            sample.add(Batch(scores[part], None, carried=pumps[part]), scores[part])
            assert len(sample.rows) <= MOST_POINTS
        samples.append(sample.rows)
    rows, whole = samples
    assert rows.equals(whole)
    assert 123_457 in rows["row"]
    assert_allclose(rows["color"].value_counts()["count"], MOST_POINTS / 8, rtol=0.02)
    assert_allclose(np.bincount(rows["row"] // 16_000), MOST_POINTS / 10, rtol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"components": (0, 1)}, "counted from 1"),
        ({"components": (2, 2)}, "two different"),
        ({"components": 2}, "two different"),
        ({"components": (1, 4)}, "keeps 3"),
        ({"color": "aa"}, 'did you mean "a"'),
        ({"label": [1, 2]}, "120 rows"),
        ({"color": pl.Series([[1, 2]] * 120)}, "several values"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(StreamPCAError, match=message):
        plot.scores(PCA, FRAME, **arguments)


def test_labels_stay_text(tmp_path):
    names = [r"$\frac{a$", "<b>&\x07", "_hidden"]
    frame = FRAME[:3].assign(**{"$$": names})
    text = svg_text(plot.biplot(PCA, frame, color="$$"), tmp_path)
    assert [text.count(name) for name in (names[0], "<b>&", "_hidden", "$$")] == [2, 2, 2, 1]


def test_the_command_on_the_decathlon(cli, data):
    source = data / "published" / "decathlon.csv"
    cli("fit", source, "--columns", "100m:1500m", "-k", 2, "-o", "m.npz")

    def drawn(*flags):
        cli("plot", "m.npz", source, "--standardize", "-o", "a.svg", *flags)
        return {*text_of("a.svg")}

    assert drawn("--color", "competition") >= {"Decastar", "JO", "Karpov", "kept: 2 (50.1%)"}
    text = drawn(
        "--only", "biplot", "-k", 3, "--components", "2,3", "--color", "Perche", "--label", ""
    )
    assert text >= {"Biplot of 41 rows", "PC3 (14.0%)", "Javelot"}
    assert "Karpov" not in text
    assert "8893" in drawn("--only", "scores", "--label", "Points")
    assert "Correlation circle" in drawn("--only", "circle")


def test_the_command_reads_colours_as_it_reads_features(cli):
    heat = ["-200", "off", *(f"{i},5" for i in range(118))]
    FRAME.assign(heat=heat).to_csv("in.csv", sep=";", decimal=",", index=False)
    cli("fit", "in.csv", "--exclude", "heat", "--na", "-200", "--na", "off", "-o", "m.npz")
    cli("plot", "m.npz", "in.csv", "--only", "scores", "--color", "heat", "-o", "a.svg")
    text = text_of("a.svg")
    assert {"heat", "100", "missing"} <= {*text}
    assert not any(line.endswith("200") for line in text)


def test_a_column_that_the_first_batch_lacks_is_told_of_at_once(caplog):
    sample, batch = Sample(Plane(PCA), color="aa"), Batch(FRAME.to_numpy(), tuple("abcd"))
    for _ in range(3):
        sample.add(batch, SCORES)
    assert ['did you mean "a"' in message for message in caplog.messages] == [True]
    sample.add(Batch(FRAME.to_numpy(), ("aa", *"bcd")), SCORES)
    sample.check_columns()
    assert sample.rows["color"].count() == len(FRAME)


def test_the_command_says_what_is_wrong(cli):
    FRAME.to_csv("in.csv", index=False)
    PCA.save("m.npz")
    for flags, message in [
        ("in.csv --color aa", 'did you mean "a"'),
        ("in.csv --components 1,4", "-k"),
        ("in.csv --components 1", "such as 2,3"),
        ("--color a", "SOURCE"),
        ("--components 2,3", "SOURCE"),
        ("--only biplot", "SOURCE"),
        ("--only circle -k 1", "two components"),
    ]:
        assert message in cli("plot", "m.npz", *flags.split(), "-o", "a.png", status=2).err
    assert not Path("a.png").exists()
