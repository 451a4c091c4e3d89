"""A model's summary in a notebook: plain HTML, with no script and no need of matplotlib."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

import numpy as np

from stream_pca_connectors.wording import shortened

if TYPE_CHECKING:
    from stream_pca.basis.basis import Basis

_MOST_COMPONENTS, _MOST_FEATURES, _LONGEST_NAME = 10, 3, 40
_LEFT = 'style="text-align:left"'


def summary_html(basis: Basis) -> str:
    """A table of the first components, with their shares and their largest loadings."""
    k, width = basis.components.shape
    shares = basis.explained_variance_ratio
    more = f"; the first {_MOST_COMPONENTS} are shown" if k > _MOST_COMPONENTS else ""
    caption = (
        f"{k:,} of {width:,} components explain {shares.sum():.1%} of the variance of "
        f"{basis.n_samples:,.0f} rows (method {escape(basis.method)}){more}"
    )
    rows = "".join(_row(basis, i) for i in range(min(k, _MOST_COMPONENTS)))
    return (
        f"<div><p>{caption}.</p><table><thead><tr><th></th><th>variance</th><th>share</th><th></th>"
        f"<th>total</th><th {_LEFT}>largest loadings</th></tr></thead>"
        f"<tbody>{rows}</tbody></table></div>"
    )


def _row(basis: Basis, i: int) -> str:
    shares, weights = basis.explained_variance_ratio, basis.components[i]
    length = 6 * shares[i] / (shares[0] or 1)
    bar = f'<div style="width:{length:.2f}em;height:0.8em;background:#2b6ca3"></div>'
    top = np.argsort(-abs(weights), kind="stable")[:_MOST_FEATURES].tolist()
    notable = [j for j in top if abs(weights[j]) > abs(weights[top[0]]) / 100]
    largest = ", ".join(f"{_name(basis, j)}&nbsp;{weights[j]:+.2f}" for j in notable)
    return (
        f"<tr><th>PC{i + 1}</th><td>{basis.explained_variance[i]:.4g}</td><td>{shares[i]:.1%}</td>"
        f"<td>{bar}</td><td>{shares[: i + 1].sum():.1%}</td>"
        f"<td {_LEFT}>{largest if shares[i] else ''}</td></tr>"
    )


def _name(basis: Basis, place: int) -> str:
    """Inside `code`, where neither MathJax nor KaTeX takes a dollar sign for mathematics."""
    name = basis.features.labels[place]
    return f'<code title="{escape(name[:500])}">{escape(shortened(name, _LONGEST_NAME))}</code>'
