"""Opening a snapshot, whether it holds one model or one for each key."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_pca import snapshot
from stream_pca.errors import OptionError
from stream_pca.estimator import StreamingPCA
from stream_pca.history import History
from stream_pca.rows.arrays import State
from stream_pca_connectors.keys import FILE, key_text
from stream_pca_connectors.wording import listed, quoted

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Model


def model_from(state: State) -> Model:
    if "keyed" not in state:
        return StreamingPCA.from_state(state)
    from stream_pca.keyed.fleet import Keyed

    return Keyed.from_state(state)


def with_monitor(model: Model, extra: State | None, **changes: Any) -> Any:
    """The monitor that was saved with the model or, failing that, the model, with these changes."""
    from stream_pca.keyed.members import changed
    from stream_pca.monitor.watching import Monitor

    if isinstance(model, StreamingPCA):
        return changed(changes, Monitor.saved_with(model, extra) or model)
    return model.with_options(**changes) if changes else model


def load_model(path: Path, key: str | None = None, **changes: Any) -> tuple[Model, History]:
    """A snapshot, or the newest in a folder, with its history. With a `key`, that key's model.

    `changes` are those of `with_options`.
    """
    model: Any
    model, extra = snapshot.load(path, model_from)
    history = History.from_extra(extra)
    if key is not None:
        from stream_pca.keyed.members import model_of

        key = key_in(model, history, key, path)
        model, history = model_of(model[key]), replace(history, age=model.heard()[key][1])
    return model.with_options(**changes) if changes else model, history


def key_in(model: Model, history: History, key: str, path: Path) -> str:
    """The text of the key that `--key` means."""
    if isinstance(model, StreamingPCA):
        raise OptionError(f"--key is for a model of many keys, and {path} has none")
    if key not in model and FILE in history.settings.get("by", ()):
        key = next((own for own in model.heard() if _is_file_of(own, key)), key)
    if key not in model:
        known = listed(map(quoted, model.heard()), 8)
        raise OptionError(f"{path} has no key {quoted(key)}; it has {known}")
    return str(key_text(key))


def _is_file_of(key: str, name: str) -> bool:
    """Whether it is that path, perhaps with the endings of rotation and compression."""
    return f"{Path(name).resolve()}.".startswith(f"{key}.")


def single(model: Model, path: Path) -> StreamingPCA:
    if not isinstance(model, StreamingPCA):
        raise OptionError(f"{path} has a model for each of {len(model):,} keys; choose with --key")
    return model
