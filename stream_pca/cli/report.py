"""A result, for a person to read."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.scree import Scree
from stream_pca.cli.layout import cells, field, name_of, page_width, some
from stream_pca.estimator import StreamingPCA
from stream_pca.export import gaps_by_column, result_json
from stream_pca.history import History
from stream_pca_connectors.wording import printable

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Keyed, Model

COMPONENTS_SHOWN, KEYS_SHOWN = 20, 30
LOADINGS_SHOWN = 4


def print_result(model: Model, history: History, *, json: bool) -> None:
    width = page_width()
    if json:
        click.echo(result_json(model, history), nl=False)
    elif isinstance(model, StreamingPCA):
        click.echo("\n".join(_of_one(model, history, width)))
    else:
        click.echo("\n".join(_of_keys(model, history, width)))


def _of_keys(fleet: Keyed, history: History, width: int) -> Iterator[str]:
    from stream_pca.keyed.ranking import ranking

    retired = [f"{fleet.n_retired:,} more retired"] * bool(fleet.n_retired)
    yield from field("Keys", some([f"{len(fleet):,}", *retired]), width)
    yield from _intake(fleet, history, width)
    episodes = fleet.episodes
    standings = ranking(dict(fleet.results()), [episodes.get(k, []) for k in fleet], fleet.features)
    keys = [name_of(standing.key) for standing in standings[:KEYS_SHOWN]]
    room = max([3, *map(cells, keys)])
    yield ""
    yield click.style(f"{'Key':{room}}{'Rows':>13}{'Oddity':>9}  What stands out", bold=True)
    for key, (_, rows, oddity, remark) in zip(keys, standings, strict=False):
        size = "" if np.isnan(oddity) else f"{oddity:.3g}" if oddity >= 1e5 else f"{oddity:,.1f}"
        yield f"{key}{' ' * (room - cells(key))}{rows:13,}{size:>9}  {printable(remark)}".rstrip()
    more = f"and {len(fleet) - len(keys):,} more; " * (len(fleet) > len(keys))
    yield f"{more}show --key KEY gives one, and --json all"


def _intake(model: Model, history: History, width: int) -> Iterator[str]:
    names = [name_of(name) for name in model.features.labels] if model.features else []
    yield from field("Rows", _rows(model, history), width)
    yield from field("Columns", [f"{len(names):,} used:", *some(names)], width)
    yield from _left_out(history.left_out, width)
    if gaps := gaps_by_column(model.features, model.gap_counts_):
        counts = [f"{name_of(name)} ({count:,})" for name, count in gaps.items()]
        yield from field("Gaps", some(counts), width)


def _of_one(pca: StreamingPCA, history: History, width: int) -> Iterator[str]:
    basis, names = pca.basis, [name_of(name) for name in pca.basis.features.labels]
    yield from _intake(pca, history, width)
    yield from field("Method", _method(pca).split(), width)
    yield ""
    yield from _variances(basis, width)
    yield ""
    yield from field("Suggested", _suggestion(pca.scree(quick=True)).split(), width)
    yield ""
    yield click.style("Heaviest loadings", bold=True)
    labels = basis.score_names[:COMPONENTS_SHOWN]
    for label, component in zip(labels, basis.components, strict=False):
        heaviest = np.argsort(-np.abs(component), kind="stable")[:LOADINGS_SHOWN]
        items = [f"{component[at]:+.3f} {names[at]} " for at in heaviest if component[at]]
        yield from field(label, items, width, margin=6)
    for note in (*_doubts(basis), *_near_ties(basis)):
        yield ""
        yield from field("Note", note.split(), width, margin=6)


def _rows(pca: Model, history: History) -> list[str]:
    learned = pca.n_rows_seen_ - (wild := pca.n_outliers_)
    parts = [f"{learned:,} learned"]
    if isinstance(pca, StreamingPCA) and (weight := pca.basis.n_samples) != learned:
        parts.append(f"counting as {weight:,.10g}")
    if wild:
        parts.append(f"{wild:,} left out as wild")
    if pca.n_skipped_rows_:
        parts.append(f"{pca.n_skipped_rows_:,} skipped as incomplete")
    if history.age:
        parts.append(f"the last {history.age:,} among them")
    if history.set_aside:
        parts.append(f"bad messages set aside: {history.set_aside:,}")
    if history.late:
        parts.append(f"late readings: {history.late:,}")
    return some(parts)


def _left_out(left_out: dict[str, str], width: int) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name, why in left_out.items():
        by_reason.setdefault(why, []).append(name_of(name))
    for index, (why, names) in enumerate(by_reason.items()):
        items = [*some(names), *f"({printable(why)})".split()]
        yield from field("" if index else "Left out", items, width)


def _method(pca: StreamingPCA) -> str:
    basis, options = pca.basis, pca.options.as_json()
    exact = basis.method == "covariance" or basis.error_bound == 0
    parts = [f"{basis.method} ({'exact' if exact else 'approximate'})"]
    if basis.error_bound:
        parts.append(f"error bound {basis.error_bound:.4g} on each variance")
    said = {
        "not centred": not options["center"],
        "standardized": options["standardize"],
        "whitened": options["whiten"],
        "gaps imputed": options["missing"] == "impute",
        "gaps taken as zero": options["missing"] == "zero",
        "scores rotated to match earlier ones": options["align"] == "rotate",
    }
    parts += [words for words, holds in said.items() if holds]
    for name in ("half_life", "window"):
        if (span := options[name]) is not None:
            length = span if isinstance(span, str) else f"{span:,} rows"
            parts.append(f"{name.replace('_', '-')} of {length}")
    return ", ".join(parts)


def _number(value: float) -> str:
    if value == 0 or 0.01 <= value < 1000:
        return f"{value:.7f}"
    return f"{value:,.2f}" if 1000 <= value < 1e7 else f"{value:.5e}"


def _variances(basis: Basis, width: int) -> Iterator[str]:
    shares = basis.explained_variance_ratio
    heading = f"{'':4}{'Std dev':>13}{'Variance':>14}{'Share':>8}{'Cumulative':>12}"
    yield click.style(heading, bold=True)
    block = "\N{FULL BLOCK}" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    room = min(max(width - len(heading) - 2, 0), 40)
    shown = basis.score_names[:COMPONENTS_SHOWN]
    rows = zip(shown, basis.explained_variance, shares, shares.cumsum(), strict=False)
    for label, variance, share, total in rows:
        line = f"{label:4}{_number(variance**0.5):>13}{_number(variance):>14}"
        bar = block * round(room * share / shares.max()) if share else ""
        yield f"{line}{share:8.1%}{total:12.1%}" + (bar and f"  {click.style(bar, fg='cyan')}")
    if more := len(shares) - len(shown):
        yield f"and {more:,} more, to {shares.sum():.1%} in all; --json lists them"


def _suggestion(scree: Scree) -> str:
    k, share = scree.suggested, scree.shares[: scree.suggested].sum()
    if not k:
        return f"no k: no component is {scree.rule}"
    if scree.at_least:
        return f"k = {k:,} or more: all that were solved for are {scree.rule}"
    return f"k = {k:,}, with {share:.1%} of the variance: the components {scree.rule}"


def _doubts(basis: Basis) -> Iterator[str]:
    if basis.method == "svd" and not (vouched := basis.vouched).all():
        names = [name for name, sure in zip(basis.score_names, vouched, strict=True) if sure]
        which = f"only {' '.join(some(names))}" if names else "no component"
        yield (
            f"The error bound vouches for {which}, as within 8 degrees of batch PCA. The "
            "variances of the rest are too close to their neighbours' for it to tell."
        )


def _near_ties(basis: Basis) -> Iterator[str]:
    groups: list[list[int]] = []
    for first, second in basis.near_ties():
        if groups and groups[-1][1] == first:
            groups[-1][1] = second
        elif first < COMPONENTS_SHOWN:
            groups.append([first, second])
    if groups:
        ties = "; ".join(f"pc{a + 1} {'and' if b == a + 1 else 'to'} pc{b + 1}" for a, b in groups)
        yield (
            f"These variances nearly tie: {ties}. Such components could have come out in any "
            "mix, so their directions mean little; only the space that they span does."
        )
