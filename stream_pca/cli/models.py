"""The model that a command starts from, and how it has its sources read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_pca.cli.flags import Given
from stream_pca.errors import OptionError
from stream_pca.history import History, changed_setting, marked
from stream_pca.options import CHANGEABLE
from stream_pca_connectors.opening import settings
from stream_pca_connectors.options import flag, options_of
from stream_pca_connectors.shaping.options import meaning, passed_on
from stream_pca_connectors.sources import module_for

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Model


INHERITED = ("columns", "exclude", "time_column", "weight_column", "by")
"""The choices that a model passes on to a run that starts from it."""


def build_model(model: Given, start: Path | None, *, watched: bool = False) -> tuple[Any, History]:
    """A new model from the flags, or an existing one with those that can change.

    If it is to be `watched`, a monitor that was saved with it takes its place.
    """
    from stream_pca import snapshot
    from stream_pca.estimator import StreamingPCA
    from stream_pca.stored import model_from, with_monitor

    if model.get("align") == "none":
        model = model | {"align": None}
    if start is None:
        return StreamingPCA(**{"missing": "impute" if watched else "skip", **model}), History()
    pca, extra = snapshot.load(start, model_from)
    changes = {name: value for name, value in model.items() if name in CHANGEABLE}
    fixed = {name: value for name, value in model.items() if name not in CHANGEABLE}
    if cause := pca.options.difference(replace(pca.options, **fixed)):
        raise OptionError(f"{start} has other options than those given: {cause}")
    pca = with_monitor(pca, extra, **changes) if watched else pca.with_options(**changes)
    return pca, marked(History.from_extra(extra), start)


def reading_for(
    pca: Model, history: History, reading: Given, sources: Sequence[str], *inherited: str
) -> Given:
    """The flags, with what an existing model needs of its sources and the choices it passes on."""
    inherited += passed_on(history.settings, reading)
    reading = {
        name: history.settings[name] for name in inherited if name in history.settings
    } | reading
    if reading.get("by") == ("",):  # as for the shaping steps, this switches it off
        del reading["by"]
    reading |= history.with_gap_codes(reading.get("na", ()))
    if (
        pca.features
        and pca.features.names is None
        and "features" in options_of(module_for(sources[0]).Options)
    ):
        reading.setdefault("features", pca.features.width)
    return reading


def check_shaping(start: History, reading: Given) -> None:
    """Refuse to add rows of another meaning to a model, as `merge` does."""
    change = changed_setting(meaning(start.settings), meaning(settings(reading)))
    if change and start.positions:
        raise OptionError(f"the model's rows were shaped in another way: {change}")


def for_keys(model: Any, reading: Given, limits: Given) -> Any:
    """The model. Under `--by` it is a fleet with these limits, or else the template of one."""
    if not reading.get("by"):
        if isinstance(model, Mapping):
            raise OptionError("the model has many keys; name what tells them apart with --by")
        if limits:
            raise OptionError(f"{flag(min(limits))} goes with --by")
        return model
    from stream_pca.keyed.fleet import Keyed

    if not isinstance(model, Keyed):
        return Keyed(model, **limits)
    model.limits = replace(model.limits, **limits)
    return model
