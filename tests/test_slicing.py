"""Whatever slices gives its rows in order, in bounded pieces, reading each stored chunk once."""

import anndata
import dask.array
import h5py
import numpy as np
import pytest
import xarray
import zarr
from scipy import sparse

from stream_pca_connectors.tables import slicing
from stream_pca_connectors.tables.slicing import Compressed, slices

CUBE = np.random.default_rng(0).normal(size=(103, 4, 3))
COUNTS = sparse.random_array((103, 41), density=0.2, format="csr", rng=0)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(slicing, "SLICE", 800)
    monkeypatch.setattr(slicing, "BAND", 4000)


def in_hdf5(path):
    return h5py.File(path / "a.h5", "w").create_dataset("x", data=CUBE, chunks=(20, 2, 1))


def mapped(path):
    np.save(path / "a.npy", CUBE)
    return np.load(path / "a.npy", mmap_mode="r")


def backed(path, layout):
    anndata.AnnData(COUNTS.asformat(layout)).write_h5ad(path / "a.h5ad")
    return anndata.read_h5ad(path / "a.h5ad", backed="r").X


DENSE = {
    "hdf5": in_hdf5,
    "memory map": mapped,
    "zarr": lambda path: zarr.create_array(path / "a.zarr", data=CUBE, chunks=(103, 2, 2)),
    "xarray": lambda path: xarray.DataArray(CUBE),
    "dask": lambda path: dask.array.from_array(CUBE, (50, 4, 3)),
}
SPARSE = {
    "csr": lambda path: COUNTS,
    "csc": lambda path: COUNTS.tocsc(),
    "coo": lambda path: COUNTS.tocoo(),
    "backed csr": lambda path: backed(path, "csr"),
    "backed csc": lambda path: backed(path, "csc"),
}


@pytest.mark.parametrize("kind", DENSE | SPARSE)
def test_the_pieces_are_the_rows(kind, tmp_path):
    array, whole = (DENSE | SPARSE)[kind](tmp_path), CUBE if kind in DENSE else COUNTS.toarray()
    for transpose, start, stop in [(False, 0, None), (False, 7, 90), (True, 1, 500)]:
        pieces = [*slices(array, start, stop, transpose=transpose)]
        assert all(
            len(piece.data if kind in SPARSE else piece.ravel()) <= 100 or piece.shape[0] == 1
            for piece in pieces
        )
        found = np.vstack(pieces) if kind in DENSE else sparse.vstack(pieces).toarray()
        rows = (whole.T if transpose else whole)[start:stop]
        np.testing.assert_array_equal(found, rows.reshape(len(rows), -1))


@pytest.mark.parametrize("height", [3, 20])
def test_reads_begin_where_chunks_do(height):
    starts = []

    class Watched:
        shape, dtype, chunks = CUBE.shape, CUBE.dtype, (height, 1, 1)

        def __getitem__(self, rows):
            starts.append(rows.start)
            return CUBE[rows]

    assert sum(map(len, slices(Watched(), 5))) == 98
    assert [start % height for start in starts[1:]] == [0] * (len(starts) - 1)


def test_masked_cells_are_gaps():
    (rows,) = slices(np.ma.masked_equal([[1, 2], [3, 4]], 2))
    np.testing.assert_array_equal(rows, [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([0, 9], [0, 1, 2]), ([0, 1], [0, 2, 1]), ([0, 1], [0, 1, 7]), ([0, 1], [0, 1])],
)
def test_an_unsound_sparse_matrix_is_refused(indices, indptr):
    with pytest.raises(ValueError):
        [*slices(Compressed(np.ones(2), np.array(indices), np.array(indptr), (2, 2)))]


@pytest.mark.parametrize("step", [7, 40, 200])
def test_stripes_of_columns_come_back_as_rows(step):
    whole = CUBE.reshape(103, 12)
    stripes = (np.split(part, range(step, 103, step)) for part in np.hsplit(whole, [5, 6]))
    turned = ((part.T for part in stripe) for stripe in stripes)
    blocks = slicing.regrouped(turned, step * whole[0].nbytes)
    blocks = [block.view(whole.dtype).reshape(12, -1).T for block in blocks]
    assert len(blocks[0]) == min(step, 103)
    np.testing.assert_array_equal(np.vstack(blocks), whole)
