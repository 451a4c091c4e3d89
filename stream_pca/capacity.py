"""Refusing a model that cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

from stream_pca.errors import StreamPCAError
from stream_pca.machine import machine_bytes
from stream_pca.methods import METHODS
from stream_pca.options import Options
from stream_pca.summaries import summary_class


def check_capacity(method: str, n_features: int, options: Options) -> None:
    need = summary_class(method).footprint(n_features, options)
    window = options.window if isinstance(options.window, int) else 0
    if need + 8 * window * n_features <= machine_bytes():
        return
    if need <= machine_bytes():
        advice = "use a shorter window, or a half_life, which keeps no rows"
    else:
        advice = _lighter(n_features, options)
    raise StreamPCAError(
        f'method "{method}" needs {(need + 8 * window * n_features) / 2**30:,.1f} GiB for '
        f"{n_features:,} features, and there are {machine_bytes() / 2**30:,.1f} GiB; "
        f"{advice}"
    )


def most_models(n_features: int, options: Options) -> float:
    """How many can be held at once, and copied for a snapshot."""
    exact = options.method_for(n_features) == "covariance"
    window = options.window if isinstance(options.window, int) else 0
    return machine_bytes() // (8 * n_features * (4 * (n_features if exact else 1024) + 2 * window))


def _lighter(n_features: int, options: Options) -> str:
    """The first method that fits as many components, or else half as many, and so on."""
    k = options.n_components if isinstance(options.n_components, int) else 10
    while k:
        for name in METHODS:
            if summary_class(name).footprint(n_features, Options(k, name)) <= machine_bytes():
                return f'method="{name}" with n_components={k} would fit'
        k //= 2
    return "use fewer features"
