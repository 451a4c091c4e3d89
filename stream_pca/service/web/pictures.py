"""The page's pictures, drawn when they are asked for, in a small share of the time."""

from __future__ import annotations

import asyncio
import io
from dataclasses import dataclass, field
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from stream_pca.errors import MissingExtraError, needs_extra
from stream_pca.jobs.view import KeyView, View
from stream_pca.service.progress import Tracker
from stream_pca.service.ticks import Budget
from stream_pca.service.web.schemas import RefusalError
from stream_pca.service.web.scoring import part_of

_KEPT = 64
_SIZES = {"chart": ((11, 3.8), (5.2, 3.6)), "scree": ((5.8, 4.4), (4.2, 3.2))}
"""In inches, wide and narrow. The loadings choose their own."""


@dataclass
class Picture:
    svg: bytes = b""
    tag: str = ""
    view_number: int = -1
    budget: Budget = field(default_factory=Budget)


class Pictures:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._kept = lru_cache(_KEPT)(lambda *which: Picture())
        self._drawing = asyncio.Lock()

    async def recent(self, view: View, name: str, key: str | None, narrow: bool) -> Picture:
        own = part_of(view, key, solved=name != "chart")
        if name == "chart" and own.trace is None:
            raise RefusalError(404, "only a monitor that has no keys has a control chart")
        picture = self._kept(name, key, narrow)

        def redraw() -> None:
            picture.svg, picture.view_number = _drawn(own, name, narrow), view.number
            picture.tag = f'"{xxh3_64_hexdigest(picture.svg)}"'

        async with self._drawing:
            if picture.view_number < view.number:
                await asyncio.to_thread(_load_plotting)  # which is no part of the budget
                behind = self._tracker.progress.behind
                await asyncio.to_thread(picture.budget.spend, redraw, behind=behind)
        return picture


def _load_plotting() -> None:
    try:
        with needs_extra("serve"):
            import matplotlib.backends.backend_svg  # noqa: F401
    except MissingExtraError as error:
        raise RefusalError(501, str(error)) from None
    import stream_pca.plot  # noqa: F401


def _drawn(own: KeyView, name: str, narrow: bool) -> bytes:
    from stream_pca.plot import canvas, control, spectrum, weights

    ax = canvas.new_figure(*_SIZES[name][narrow]).add_subplot() if name in _SIZES else None
    if name == "chart":
        assert own.trace
        figure = control.draw_chart(own.trace, own.episodes, own.drifts, ax)
    elif name == "scree":
        assert own.result
        figure = spectrum.draw_scree(own.result.basis, own.result.scree(), ax)
    else:
        assert own.result
        figure = weights.loadings(own.result.basis)
    canvas.write(figure, file := io.BytesIO(), "svg")
    return file.getvalue()
