"""Some features as an affine function of the others."""

from __future__ import annotations

from dataclasses import dataclass

from stream_pca.rows.arrays import Floats, Indices, Rows, to_numpy


@dataclass(frozen=True)
class Regression:
    """row[columns] = row @ left @ right + intercept. Two thin factors keep wide slopes small."""

    columns: Indices
    left: Floats
    right: Floats
    intercept: Floats

    def apply(self, rows: Rows, *, centred: bool = False) -> Floats:
        """A dense copy with those features replaced. Centred rows take no intercept."""
        result: Floats = to_numpy(rows).astype(float)
        result[..., self.columns] = result @ self.left @ self.right + (not centred) * self.intercept
        return result
