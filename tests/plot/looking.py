"""What a reader would see in a figure."""

from itertools import combinations
from xml.etree import ElementTree

from matplotlib.text import Text

from stream_pca import plot


def text_of(path):
    return [text.strip() for text in ElementTree.parse(path).getroot().itertext()]


def svg_text(figure, folder):
    plot.save(figure, folder / "picture.svg")
    return text_of(folder / "picture.svg")


def fits(figure):
    """Whether everything is on the page, and leaves the axes room."""
    figure.draw_without_rendering()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches
    inside = drawn.x0 > -0.05 and drawn.x1 < page.x1 + 0.05 and drawn.y1 < page.y1 + 0.05
    return inside and all(ax.bbox.width > 200 for ax in figure.axes if ax.get_title("left"))


def readable(texts):
    """Those that are shown, once it is sure that none covers another."""
    shown = [text for text in texts if text.get_text()]
    if shown:
        shown[0].figure.figure.draw_without_rendering()
    shown = [text for text in shown if text.get_visible()]
    boxes = [Text.get_window_extent(text).padded(-0.5) for text in shown]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    return {text.get_text(): text for text in shown}


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def arrows_of(ax):
    return [text.xy for text in ax.texts if not text.get_text()]
