"""What a picture is of: a model's basis, or two of its components."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from matplotlib.axes import Axes

from stream_pca.basis.attributes import FittedAttributes
from stream_pca.basis.basis import Basis
from stream_pca.errors import OptionError
from stream_pca.plot.canvas import GREY
from stream_pca.rows.arrays import Floats

Model = FittedAttributes | Basis
Components = Sequence[int] | None
"""Two of them, counted from 1 as their names are. By default, the first two."""

MOST_NAMED_FEATURES, LONGEST_NAME = 64, 56


def basis_of(model: Model) -> Basis:
    if not isinstance(model, Model):
        raise OptionError(f"expected a StreamingPCA or a Basis, got {type(model).__name__}")
    return model if isinstance(model, Basis) else model.basis


def room_for_names(basis: Basis) -> float:
    """About the width of the longest, in inches."""
    return 0.065 * min(LONGEST_NAME, max(map(len, basis.features.labels)))


class Plane:
    """The components along the x and the y axis; just one, if the model has no more."""

    def __init__(self, model: Model, components: Components = None) -> None:
        whole = basis_of(model)
        places = _places(components, len(whole.components))
        self.basis = replace(
            whole,
            components=whole.components[places],
            explained_variance=whole.explained_variance[places],
            rotation=None,  # turned axes would have neither these shares nor these loadings
        )
        self.titles = [f"PC{i + 1} ({whole.explained_variance_ratio[i]:.1%})" for i in places]

    @property
    def deviations(self) -> Floats:
        """Of the scores along each axis; 1 where they do not vary."""
        variances = self.basis.explained_variance
        return np.where((variances > 0) & (not self.basis.whiten), np.sqrt(variances), 1.0)

    def distances(self, points: Floats) -> Floats:
        """Of scores from 0, in standard deviations."""
        return np.asarray(np.hypot(*(points / self.deviations).T))

    def draw_axes(self, ax: Axes) -> None:
        ax.set_xlabel(self.titles[0])
        ax.set_ylabel(self.titles[1])
        if self.basis.mean.any():  # uncentred scores may lie far from 0
            for line in (ax.axhline, ax.axvline):
                line(0, color=GREY, linewidth=0.5, alpha=0.6, zorder=0)


def _places(components: Components, k: int) -> list[int]:
    if components is None:
        return [0, 1][:k]
    numbers = list(components) if isinstance(components, Iterable) else []
    counts = all(isinstance(number, Integral) and number >= 1 for number in numbers)
    if not counts or len(numbers) != 2 or numbers[0] == numbers[1]:
        raise OptionError(
            f"components must be two different numbers, counted from 1, such as 2,3; "
            f"got {components!r}"
        )
    if max(numbers) > k:
        raise OptionError(
            f"there is no component {max(numbers)}, since the model keeps {k:,}; ask for more "
            "with -k or with_options(n_components=)"
        )
    return [number - 1 for number in numbers]
