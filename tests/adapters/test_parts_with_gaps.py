"""A sensor that is empty in some parts is learned from the others, by every route."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from stream_pca import StreamingPCA, load
from stream_pca.dask import fit
from tests.cli.conftest import cli  # noqa: F401
from tests.engine.test_gaps import low_rank, top_variances


@pytest.mark.parametrize("empty", [(0, 1), (2, 3), (0, 2)])
def test_a_sensor_that_is_empty_in_two_of_four_parts(empty, cli, monkeypatch):  # noqa: F811
    monkeypatch.setattr("stream_pca.dask.fitting._TASK_CELLS", 1)
    rows = low_rank(17, 4000, 6, 2)
    rows[:, 0] *= 3
    expected = top_variances(rows, 2)
    rows[np.isin(np.arange(4000) // 1000, empty), 0] = np.nan
    frame, files = pd.DataFrame(rows, columns=[*"abcdef"]), [f"{i}.csv" for i in range(4)]
    for part, file in enumerate(files):
        frame[1000 * part :][:1000].to_csv(file, index=False)
        cli("fit", file, "-k", 2, "--missing", "impute", "-o", f"{part}.npz")
    cli("merge", *(f"{part}.npz" for part in range(4)), "-o", "all.npz")
    for pca in (
        load("all.npz"),
        *(
            fit(parts, StreamingPCA(2, missing="impute"), scheduler="sync")
            for parts in (files, da.from_array(rows, (1000, 6)), dd.from_pandas(frame, 4))
        ),
    ):
        np.testing.assert_allclose(pca.explained_variance_, expected, rtol=0.02)
