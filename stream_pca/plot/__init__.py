"""Pictures of a model and of a monitor. See docs/plots.md.

Each function returns a matplotlib figure, and none touches pyplot's state.
"""

from stream_pca.errors import needs_extra

with needs_extra("plot"):
    from stream_pca.plot.arrows import biplot, correlation_circle
    from stream_pca.plot.canvas import save
    from stream_pca.plot.control import control_chart
    from stream_pca.plot.points import scores
    from stream_pca.plot.sheet import history, overview
    from stream_pca.plot.spectrum import scree
    from stream_pca.plot.traces import episode
    from stream_pca.plot.weights import loadings

__all__ = [
    "biplot",
    "control_chart",
    "correlation_circle",
    "episode",
    "history",
    "loadings",
    "overview",
    "save",
    "scores",
    "scree",
]
