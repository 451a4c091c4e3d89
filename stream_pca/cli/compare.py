"""`stream-pca compare`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_pca.cli import flags
from stream_pca.cli.layout import cells, field, name_of, page_width, some
from stream_pca.cli.messages import say

if TYPE_CHECKING:
    from stream_pca.comparison import Comparison

FEATURES_SHOWN = 5


@click.command("compare")
@click.argument("old", type=Path)
@click.argument("new", type=Path)
@click.option(
    "--continues/--no-continues",
    default=None,
    help="Whether the larger model is the other with more rows. By default, the models tell.",
)
@flags.key_flag
@flags.json_flag
def command(old: Path, new: Path, continues: bool | None, key: str | None, as_json: bool) -> None:
    """Tell whether a stream has changed between two models.

    OLD and NEW are snapshots, or folders of them (the newest). Two snapshots of one run are
    compared on the rows between them. The exit status is 0 with or without drift.
    """
    import msgspec

    from stream_pca.basis.solving import wild_rows_warning
    from stream_pca.comparison import compare
    from stream_pca.stored import load_model, single

    loaded = [(path, *load_model(path, key)) for path in (old, new)]
    models = [single(model, path) for path, model, _ in loaded]
    if continues is None and models[1].continues(models[0]) is None:
        # Models that do not record their own descent go by that of the runs which made them.
        shorter, longer = sorted((history.lineage for *_, history in loaded), key=len)
        continues = bool(shorter) and longer[: len(shorter)] == shorter
    result = compare(*models, continues=continues)
    for path, model in zip((old, new), models, strict=True):
        if wild := wild_rows_warning(model.basis, model.options):
            say(f"warning: wild rows can hide a change. In {path}, {wild}")
    if as_json:
        features = [moved._asdict() for moved in result.features]
        click.echo(msgspec.json.encode(vars(result) | {"features": features}))
    else:
        click.echo("\n".join(_report(result, page_width())))


def _report(result: Comparison, width: int) -> Iterator[str]:
    def against_chance(ratio: float, limit: float) -> str:
        verdict = "beyond" if ratio > limit else "within"
        return f"{ratio:,.2f} times what chance would give, {verdict} its limit of {limit:,.2f}"

    between = ", not counting those that both have" * result.between
    lines = {
        "Drift": "yes" if result.drifted else "no",
        "Rows": f"{result.n_old:,.0f} old and {result.n_new:,.0f} new{between}",
        "Mean": against_chance(result.mean_shift, result.mean_limit),
        "Shape": against_chance(result.shape_change, result.shape_limit),
        "Variance": f"the old components keep {result.variance_retained:.1%} of the new, and "
        f"{result.variance_explained:.1%} of the old",
    }
    for label, text in lines.items():
        yield from field(label, text.split(), width)
    if changed := [*map(name_of, result.spread_changed)]:
        yield from field("Spread", ["beyond chance in", *some(changed)], width)
    shown = result.features[:FEATURES_SHOWN]
    room = max(10, *(cells(name_of(moved.name)) for moved in shown))
    yield ""
    yield click.style(
        f"{'Moved most':{room}}{'Mean':>12}{'Spread':>10}{'Correlation':>13}", bold=True
    )
    for name, shift, spread, correlation in shown:
        padding = " " * (room - cells(name := name_of(name)))
        yield f"{name}{padding}{shift:+9.2f} sd{spread:9.2f}x{correlation:13.2f}"
    if result.assumes_independence:
        note = (
            "These models do not record how their rows vary, so chance is that of independent, "
            "normal rows. Autocorrelated or heavy-tailed rows would show as drift."
        )
        yield ""
        yield from field("Note", note.split(), width, margin=6)
