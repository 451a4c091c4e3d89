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
    from stream_pca.keyed.fleet import Keyed, Model
    from stream_pca.monitor.watching import Monitor


INHERITED = ("columns", "exclude", "time_column", "weight_column", "by")
"""The choices that a model passes on to a run that starts from it."""


def build_model(
    model: Given, start_from: Path | None, *, watched: bool = False
) -> tuple[Model, History, Any]:
    """A new model from the flags, or an existing one with those that can change.

    With it come its history, and all the `extra` of its snapshot. If it is to be `watched`, the
    changes must suit any monitor that was saved with it.
    """
    from stream_pca import snapshot
    from stream_pca.estimator import StreamingPCA
    from stream_pca.stored import model_from

    if model.get("align") == "none":
        model = model | {"align": None}
    if start_from is None:
        return StreamingPCA(**{"missing": "skip", **model}), History(), None
    pca, extra = snapshot.load(start_from, model_from)
    changes = {name: value for name, value in model.items() if name in CHANGEABLE}
    fixed = {name: value for name, value in model.items() if name not in CHANGEABLE}
    if cause := pca.options.difference(replace(pca.options, **fixed)):
        raise OptionError(f"{start_from} has other options than those given: {cause}")
    if watched and isinstance(pca, StreamingPCA):
        from stream_pca.keyed.members import changed, model_of
        from stream_pca.monitor.watching import Monitor

        pca = model_of(changed(changes, Monitor.saved_with(pca, extra) or pca))
    return pca.with_options(**changes), marked(History.from_extra(extra), start_from), extra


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


def for_keys(model: Model | Monitor, reading: Given, limits: Given) -> Keyed | None:
    """Under `--by`: the fleet, with these limits, or a new one of this template."""
    is_fleet = isinstance(model, Mapping)
    if not reading.get("by"):
        if is_fleet:
            raise OptionError("the model has many keys; name what tells them apart with --by")
        if limits:
            raise OptionError(f"{flag(min(limits))} goes with --by")
        return None
    from stream_pca.keyed.fleet import Keyed

    if not isinstance(model, Keyed):
        return Keyed(model, **limits)
    model.limits = replace(model.limits, **limits)
    return model
