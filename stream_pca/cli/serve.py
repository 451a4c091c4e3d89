"""`stream-pca serve`."""

from __future__ import annotations

import time
from pathlib import Path

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.service.options import HttpOptions

PORT, POLL_SECONDS = 8000, 0.25


@click.command("serve", cls=flags.Command)
@click.argument("model", type=Path)
@flags.flags_of(HttpOptions, "serving", "Serving")
@flags.change_flags
def command(model: Path, serving: Given, changes: Given) -> None:
    """Answer HTTP requests from a saved model or monitor, by default on port 8000.

    MODEL is a snapshot, or a folder of them. Each newer snapshot takes its place.
    """
    serving.setdefault("http", PORT)
    options = HttpOptions(**serving)

    from stream_pca.service.board import Board
    from stream_pca.service.progress import Tracker
    from stream_pca.service.reloading import Reloader
    from stream_pca.service.signals import Stop
    from stream_pca.service.web.server import serve_all

    board, stop = Board(Tracker(), options.patience), Stop()
    reloader = Reloader(model, board, **changes)
    reloader.begin()
    with stop.listening(), serve_all(board, options):
        while not stop.signal:
            time.sleep(POLL_SECONDS)
            reloader.poll()
