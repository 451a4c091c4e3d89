"""Pictures of a model and of a monitor. See docs/plots.md.

Each function returns a matplotlib figure, and none touches pyplot's state.
"""

from stream_pca.errors import needs_extra

with needs_extra("plot"):
    from stream_pca.plot.canvas import save
    from stream_pca.plot.control import control_chart
    from stream_pca.plot.model import loadings, scores, scree
    from stream_pca.plot.sheet import history, overview
    from stream_pca.plot.traces import episode

__all__ = ["control_chart", "episode", "history", "loadings", "overview", "save", "scores", "scree"]
