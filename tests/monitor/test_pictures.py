import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from stream_pca import Monitor, NotFittedError, StreamingPCA, StreamPCAError, plot
from stream_pca.basis.html import summary_html
from tests.monitor.streams import plant
from tests.plot.looking import fits, svg_text
from tests.service.programs import write_csv

LONG = "north.plant.boiler_house.unit_{}.feed_pump.outlet_pressure_kPa"
NAMES = (r"$\frac{cost$", "<script>a<b & c\x07", LONG.format(1), LONG.format(2))


def test_the_pictures_show_the_model():
    rows = plant(0, 300, 4)
    pca = StreamingPCA(3, standardize=True).fit(rows)
    bars = plot.scree(pca).axes[0].patches[:3]
    np.testing.assert_allclose([bar.get_height() for bar in bars], pca.explained_variance_ratio_)
    grid = plot.loadings(pca.basis).axes[0].images[0].get_array()
    np.testing.assert_allclose(grid, pca.components_.T)
    ax = Figure().add_subplot()
    assert plot.scores(pca, pd.DataFrame(rows), ax=ax) is ax.figure
    np.testing.assert_allclose(ax.collections[0].get_offsets(), pca.transform(rows)[:, :2])


def test_names_stay_text_and_stay_distinct(tmp_path):
    rows = plant(1, 300, 4)
    figure = plot.overview(StreamingPCA().fit(rows, columns=NAMES), rows)
    text = svg_text(figure, tmp_path)
    assert {NAMES[0], NAMES[1][:-1]} <= {*text}
    assert all(any(f"unit_{i}" in line for line in text) for i in (1, 2))
    assert fits(figure)


def test_four_thousand_features(tmp_path):
    rows = np.random.default_rng(2).normal(size=(100, 4000))
    rows[:, 1234] *= 500
    names = [f"${i}$ <{LONG.format(i)}>" for i in range(4000)]
    figure = plot.overview(StreamingPCA(50, method="svd").fit(rows, columns=names), rows)
    assert any(line.startswith("+1.00  $1234$ <north") for line in svg_text(figure, tmp_path))
    assert (tmp_path / "picture.svg").stat().st_size < 500_000
    assert fits(figure)


@pytest.mark.parametrize("rows", [np.ones((5, 3)), np.arange(9.0)[:, None], np.eye(30)[:2]])
def test_degenerate_models(rows):
    assert fits(plot.overview(StreamingPCA().fit(rows), rows))


def test_an_empty_model_says_so():
    with pytest.raises(NotFittedError):
        plot.scree(StreamingPCA())


def test_the_control_chart_of_a_long_stream_hides_no_spike(tmp_path):
    rows = plant(3, 60_000, 4)
    rows[20_001, 0] = 1e100
    rows[50_000:51_000, 3] += 9 * rows[:, 3].std()
    monitor = Monitor(StreamingPCA())
    reports = [monitor.update(part, columns=NAMES) for part in np.split(rows, 12)]
    figure = plot.control_chart(monitor, reports)
    shown = figure.axes[0].lines[0].get_xdata()
    assert len(shown) <= 6000
    assert 20_001 in shown
    assert {NAMES[0], NAMES[3]} <= {*svg_text(figure, tmp_path)}
    assert fits(figure)


def test_with_times_both_pictures_have_a_time_axis(tmp_path):
    rows, times = plant(8, 3000, 4), np.datetime64("2026-03-01T08:00:00") + np.arange(3000)
    sound = rows[:, 1].copy()
    rows[:, 0] += np.linspace(0, 3, 3000) * rows[:, 0].std()
    rows[2000:2200, 1] += 20 * sound.std()
    monitor = Monitor(StreamingPCA())
    chart = plot.control_chart(monitor, monitor.update(rows, times=times, columns=NAMES))
    assert {"08:30", "time (UTC)", "drift"} <= {*svg_text(chart, tmp_path)}
    episode = monitor.episodes[-1]
    part = slice(1000, None)
    figure = plot.episode(monitor, episode, rows[part], first_row=1000, times=times[part])
    assert "08:35" in svg_text(figure, tmp_path)
    assert fits(chart)
    assert fits(figure)
    expected, seen = (line.get_ydata()[130:300] for line in figure.axes[0].lines)
    shown = slice(episode.start + 10, episode.start + 180)
    np.testing.assert_array_equal(seen, rows[shown, 1])
    assert abs(expected - sound[shown]).mean() < 1.2 * sound.std()
    with pytest.raises(StreamPCAError, match="not among"):
        plot.episode(monitor, episode, rows[:1000])
    with pytest.raises(StreamPCAError, match="give all that the monitor read"):
        plot.episode(monitor, episode, rows[500:], times=times[500:])


@pytest.mark.parametrize("n_rows", [0, 10, 200])
def test_the_control_chart_of_a_warm_up(n_rows):
    monitor = Monitor(StreamingPCA())
    assert fits(plot.control_chart(monitor, monitor.update(plant(4, n_rows, 3))))


def test_the_command_writes_each_format(cli):
    write_csv(Path("in.csv"), plant(5, 900, 4))
    cli("fit", "in.csv", "--standardize", "--snapshots", "models", "--every", 200, "-o", "m.npz")
    for name, magic in (("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")):
        cli("plot", "m.npz", "--only", "scree", "-o", name)
        assert Path(name).read_bytes().startswith(magic)
    next(Path("models").glob("*2.npz")).write_bytes(b"damaged")
    assert "left out of the picture" in cli("plot", "models", "in.csv", "-o", "a.svg").err
    text = Path("a.svg").read_text()
    for title in ("Variance explained", "Loadings", "Scores of 900 rows", "older components miss"):
        assert title in text
    assert ".png" in cli("plot", "m.npz", "-o", "a.gif", status=2).err
    assert "SOURCE" in cli("plot", "m.npz", "--only", "scores", "-o", "a.png", status=2).err
    assert "folder" in cli("plot", "m.npz", "--only", "history", "-o", "a.png", status=1).err


def test_letters_that_the_font_lacks_get_one_message(tmp_path, caplog, recwarn):
    pca = StreamingPCA().fit(plant(6, 50, 2), columns=["温度", "压力"])
    plot.save(plot.loadings(pca), tmp_path / "a.png")
    assert caplog.text.count(".svg") == 1
    assert not recwarn


def test_without_matplotlib_the_extra_is_named(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None; from stream_pca.cli import main; main()"
    call = [sys.executable, "-c", code, "plot", "m.npz", "-o", "a.png"]
    result = subprocess.run(call, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert '".[plot]"' in result.stderr
    assert "Traceback" not in result.stderr


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text.append(data)


def test_the_notebook_summary():
    names = ['"><script>alert(1)</script>', "$a$", "b", "c"]
    rows = np.random.default_rng(7).normal(size=(1200, 4)) * [4, 3, 2, 1]
    pca = StreamingPCA(2).fit(rows, columns=names)
    page = Page(pca._repr_html_())
    assert "script" not in page.tags
    assert names[0] in page.text
    assert f"{pca.explained_variance_ratio_[1]:.1%}" in page.text
    assert "1,200 rows" in page.text[0]
    wide = StreamingPCA(50, method="svd").fit(np.random.default_rng(7).normal(size=(99, 4000)))
    assert Page(summary_html(wide.basis)).tags.count("tr") == 11


def test_a_notebook_can_show_a_figure():
    assert plot.scree(StreamingPCA().fit(np.eye(3)))._repr_png_().startswith(b"\x89PNG")
