"""A result in forms that other programs read: JSON, CSV, .npz and ONNX."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import msgspec
import numpy as np

from stream_pca.basis.basis import Basis
from stream_pca.basis.loadings import Kind
from stream_pca.basis.scree import Scree
from stream_pca.errors import NotFittedError, needs_extra
from stream_pca.estimator import StreamingPCA
from stream_pca.history import History
from stream_pca.options import Options
from stream_pca.rows.arrays import Indices
from stream_pca.rows.features import Features

if TYPE_CHECKING:
    from stream_pca.keyed.fleet import Model

ONNX_OPSET, ONNX_IR = 13, 7
"""Old enough for any runtime in use; the graph needs nothing newer."""


def _arrays(basis: Basis) -> dict[str, Any]:
    return {
        "mean": basis.mean,
        "scale": basis.scale,
        "explained_variance": basis.explained_variance,
        "explained_variance_ratio": basis.explained_variance_ratio,
        "components": basis.components,
        "projection": basis.projection,
    }


class Result(NamedTuple):
    """A basis, and the counts of the model that it came from."""

    basis: Basis
    features: Features
    rows: int
    skipped_rows: int
    gaps: Indices
    scree: Callable[[], Scree]
    """Of the same rows. It takes a solve, which few readers need."""
    outliers: int = 0
    age: int = 0
    """Of a key's result. That of one model is in its history."""

    @classmethod
    def of(cls, pca: StreamingPCA) -> Result:
        basis = pca.basis
        counts = pca.n_rows_seen_, pca.n_skipped_rows_, pca.gap_counts_
        scree = cache(partial(pca.copy().scree, quick=True))
        return cls(basis, basis.features, *counts, scree, pca.n_outliers_)


Results = Mapping[str | None, Result | None]
"""By each key's text, with one model under None. It is None where there are too few rows."""


def results_of(model: Model) -> Results:
    if not isinstance(model, StreamingPCA):
        return dict(model.results())
    try:
        return {None: Result.of(model)}
    except NotFittedError:
        return {None: None}


def gaps_by_column(features: Features | None, gaps: Indices) -> dict[str, int]:
    """Missing cells in the columns that have any, the most first."""
    counts = zip(features.labels if features else (), gaps.tolist(), strict=True)
    return dict(sorted((pair for pair in counts if pair[1]), key=lambda pair: -pair[1]))


def objects(results: Results, options: Options, history: History) -> dict[str | None, bytes | None]:
    """The JSON object of each result."""
    plain = options.as_json()
    return {key: own and _encoded(key, own, plain, history) for key, own in results.items()}


def joined(each: Mapping[str | None, bytes | None]) -> bytes:
    """What `--json` prints and `latest.json` holds."""
    if alone := each.get(None):
        return alone + b"\n"
    whole: dict[str, object] = {"keys": {key: msgspec.Raw(o) for key, o in each.items() if o}}
    if pending := [key for key, own in each.items() if not own]:
        whole["too_few_rows"] = pending
    return msgspec.json.encode(whole) + b"\n"


def result_json(model: Model, history: History) -> bytes:
    if isinstance(model, StreamingPCA):
        _ = model.basis  # with too few rows, its error says what is lacking
    return joined(objects(results_of(model), model.options, history))


def _encoded(key: str | None, own: Result, options: dict[str, Any], history: History) -> bytes:
    basis, scree = own.basis, own.scree()
    result = {
        "features": own.features.labels,
        "rows": int(own.rows),
        "skipped_rows": int(own.skipped_rows),
        "outliers": own.outliers,
        "age_rows": history.age,
        "bad_messages": history.set_aside,
        "late_readings": history.late,
        "n_samples": float(basis.n_samples),
        "gaps": gaps_by_column(own.features, own.gaps),
        "left_out": history.left_out,
        "options": options,
        "method": basis.method,
        "error_bound": None if basis.error_bound is None else float(basis.error_bound),
        "vouched": basis.vouched.tolist(),
        "near_ties": [[int(first), int(second)] for first, second in basis.near_ties()],
        "wild_rows": basis.wild
        and dict(zip(("component", "rows", "share"), basis.wild, strict=True)),
        "suggested": {
            "n_components": scree.suggested,
            "at_least": scree.at_least,
            "share": round(float(scree.shares[: scree.suggested].sum()), 6),
            "rule": scree.rule,
        },
        "total_variance": float(basis.total_variance),
        "noise_variance": float(basis.noise_variance),
        **{name: array.tolist() for name, array in _arrays(basis).items()},
        **({} if key is None else {"key": key, "age_rows": own.age}),
    }
    return msgspec.json.encode(result)


def write_npz(basis: Basis, file: BinaryIO) -> None:
    np.savez(file, features=np.array(basis.features.labels), **_arrays(basis))


def write_loadings(basis: Basis, file: BinaryIO, kind: Kind) -> None:
    from stream_pca_connectors.sinks.text import CsvWriter

    CsvWriter(file).write(basis.loadings(kind))


def write_onnx(basis: Basis, file: BinaryIO, dtype: str) -> None:
    """`scores = (rows - mean) @ projection`, for complete rows in the model's column order."""
    with needs_extra("onnx"):
        from onnx import helper, numpy_helper

    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    features, components = basis.projection.shape
    mean = basis.mean.astype(dtype)
    # What rounding took from the mean is given back after the product, where it is not small.
    constants = {
        "mean": mean,
        "projection": basis.projection,
        "rounding": (mean - basis.mean) @ basis.projection,
    }
    graph = helper.make_graph(
        [
            helper.make_node("Sub", ["rows", "mean"], ["centred"]),
            helper.make_node("Gemm", ["centred", "projection", "rounding"], ["scores"]),
        ],
        "stream-pca",
        [helper.make_tensor_value_info("rows", kind, ["n", features])],
        [helper.make_tensor_value_info("scores", kind, ["n", components])],
        [numpy_helper.from_array(array.astype(dtype), name) for name, array in constants.items()],
    )
    model = helper.make_model(
        graph,
        producer_name="stream-pca",
        ir_version=ONNX_IR,
        opset_imports=[helper.make_opsetid("", ONNX_OPSET)],
    )
    helper.set_model_props(model, {"features": msgspec.json.encode(basis.features.labels).decode()})
    file.write(model.SerializeToString())
