"""Noticing that a stream has left its normal behaviour. See docs/monitoring.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_pca.monitor.classic import spe_limit, t2_contributions, t2_limit
    from stream_pca.monitor.drift import Drift
    from stream_pca.monitor.episodes import Episode, Finding
    from stream_pca.monitor.report import Report
    from stream_pca.monitor.watching import Monitor

__all__ = [
    "Drift",
    "Episode",
    "Finding",
    "Monitor",
    "Report",
    "spe_limit",
    "t2_contributions",
    "t2_limit",
]

# On first use, so that the command can list its flags without importing NumPy.
_HOMES = {
    "Drift": "drift",
    "Episode": "episodes",
    "Finding": "episodes",
    "Monitor": "watching",
    "Report": "report",
    **dict.fromkeys(("spe_limit", "t2_contributions", "t2_limit"), "classic"),
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
