"""Some features as an affine function of the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stream_pca.rows.arrays import Floats, Indices, Rows


@dataclass(frozen=True)
class Regression:
    """row[columns] = row @ left @ right + intercept. Two thin factors keep wide slopes small."""

    columns: Indices
    left: Floats
    right: Floats
    intercept: Floats

    def apply(self, rows: Rows, *, centred: bool = False) -> Floats:
        """A copy of dense rows with those features replaced. Centred rows take no intercept."""
        result: Floats = np.array(rows, float)
        result[..., self.columns] = rows @ self.left @ self.right + (not centred) * self.intercept
        return result
