"""`stream-pca export`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import click

from stream_pca.cli import flags
from stream_pca.cli.flags import Given
from stream_pca.cli.outputs import check_output
from stream_pca.errors import OptionError
from stream_pca_connectors.atomic import atomic_write


@click.command("export", cls=flags.Command)
@click.argument("model", type=Path)
@click.option(
    "-o", "--output", type=Path, required=True, metavar="FILE", help="A .csv, .json, .npz or .onnx."
)
@click.option(
    "--kind",
    metavar="KIND",
    help="What a .csv holds: loading (default), coordinate, correlation, cos2 or contribution.",
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    default="float32",
    show_default=True,
    help="The type that an ONNX graph takes and gives.",
)
@flags.key_flag
@flags.change_flags
def command(
    model: Path, output: Path, kind: Any, dtype: str, key: str | None, changes: Given
) -> None:
    """Write a model's result for other programs.

    The ending of FILE decides what: the loadings (.csv), the basis (.json, .npz) or the
    projection (.onnx).
    """
    from stream_pca import export
    from stream_pca.stored import load_model, single

    check_output(output, (), model)
    if kind and output.suffix.lower() != ".csv":
        raise OptionError("--kind is for a table of loadings; name a .csv file")
    pca, history = load_model(model, key, **changes)

    def basis() -> Any:
        return single(pca, model).basis

    writers: dict[str, Callable[[BinaryIO], object]] = {
        ".csv": lambda file: export.write_loadings(basis(), file, kind or "loading"),
        ".json": lambda file: file.write(export.result_json(pca, history)),
        ".npz": lambda file: export.write_npz(basis(), file),
        ".onnx": lambda file: export.write_onnx(basis(), file, dtype),
    }
    if (write := writers.get(output.suffix.lower())) is None:
        raise OptionError(f"cannot tell a format from {output}; use {', '.join(writers)}")
    with atomic_write(output) as file:
        write(file)
