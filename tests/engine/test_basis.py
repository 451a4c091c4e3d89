"""The frozen result, its statistics, and how successive ones line up."""

import dataclasses
import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes, subspace_angles

from stream_pca import StreamingPCA
from tests.reference import in_batches, make_rows, seeds


def bases(pca, rows, size):
    return [pca.partial_fit(rows[part]).basis for part in in_batches(len(rows), size)]


def test_a_basis_never_changes():
    pca = StreamingPCA(2).fit(make_rows(0, 50, 4))
    basis = pca.basis
    assert pca.basis is basis
    before = basis.components.copy()
    assert pca.partial_fit(make_rows(1, 50, 4)).basis is not basis
    for frozen in (basis, pickle.loads(pickle.dumps(basis))):
        np.testing.assert_array_equal(frozen.components, before)
        with pytest.raises(ValueError, match="read-only"):
            frozen.components[0, 0] = 1
        with pytest.raises(dataclasses.FrozenInstanceError):
            frozen.mean = None


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-9), ("f4", 1e-3)])
@given(seed=seeds, standardize=st.booleans(), n_rows=st.sampled_from([50, 50, 50_000]))
def test_statistics_equal_their_definitions(dtype, tolerance, seed, standardize, n_rows):
    rows = make_rows(seed, n_rows, 6, mean=100, dtype=dtype)
    pca = StreamingPCA(3, standardize=standardize, whiten=True).fit(rows)
    basis, near = pca.basis, {"atol": tolerance, "rtol": tolerance}
    scaled = (rows - basis.mean) / basis.scale
    scores = scaled @ basis.components.T
    residuals = scaled - scores @ basis.components
    np.testing.assert_allclose(
        basis.t2(rows), (scores**2 / basis.explained_variance).sum(1), **near
    )
    np.testing.assert_allclose(basis.contributions(rows), residuals**2, **near)
    np.testing.assert_allclose(pca.reconstruction_error(rows), (residuals**2).sum(axis=1), **near)
    back = basis.inverse_transform(basis.transform(rows))
    assert back.dtype == dtype
    np.testing.assert_allclose((rows - back) / basis.scale, residuals, **near)


@given(seed=seeds, nudge=st.sampled_from([0, 1e-9, 1e-2, 10]))
def test_the_angle_is_the_largest_principal_angle(seed, nudge):
    rows = make_rows(seed, 50, 6)
    moved = rows + nudge * make_rows(seed + 1, 50, 6)
    one = StreamingPCA(2).fit(rows, columns=[*"abcdef"]).basis
    other = StreamingPCA(2).fit(moved[:, ::-1], columns=[*"fedcba"]).basis
    expected = subspace_angles(one.components.T, other.components[:, ::-1].T).max()
    assert one.angle_to(other) == pytest.approx(expected, rel=1e-4, abs=1e-13)


def test_near_ties():
    rows = np.vstack([np.diag([5, 2, 1.995, 1]), -np.diag([5, 2, 1.995, 1])])
    assert StreamingPCA().fit(rows).basis.near_ties() == [(1, 2)]


@given(seed=seeds)
def test_signs_never_flip(seed):
    history = bases(StreamingPCA(4, half_life=30), make_rows(seed, 300, 6, decay=0.9), 5)
    for before, after in pairwise(history):
        assert (np.vecdot(before.components, after.components) >= 0).all()


def test_without_alignment_each_largest_loading_is_positive():
    for basis in bases(StreamingPCA(3, align=None), make_rows(2, 200, 5, decay=0.95), 10):
        assert (basis.components.max(axis=1) == np.abs(basis.components).max(axis=1)).all()


@pytest.mark.parametrize("whiten", [False, True])
def test_rotate_is_the_nearest_rotation_and_inverts(whiten):
    rows = make_rows(3, 600, 6, decay=0.95)
    history = bases(StreamingPCA(3, align="rotate", half_life=80, whiten=whiten), rows, 50)
    for before, after in pairwise(history):
        turn = orthogonal_procrustes(after.components.T, before.axes.T)[0]
        np.testing.assert_allclose(after.axes, turn.T @ after.components, atol=1e-10)
    last = history[-1]
    projected = (rows - last.mean) @ last.components.T @ last.components + last.mean
    np.testing.assert_allclose(last.inverse_transform(last.transform(rows)), projected)


def test_rotate_keeps_scores_where_eigenvalues_cross():
    rng = np.random.default_rng(4)
    spreads = np.column_stack(
        [np.linspace(3, 1, 8000), np.linspace(1, 3, 8000), np.full(8000, 0.05)]
    )
    rows, probe = rng.standard_normal((8000, 3)) * spreads, rng.standard_normal((20, 3)) * [9, 9, 0]
    moves = {}
    for align in ("rotate", "sign"):
        first, *_, last = bases(StreamingPCA(2, window=1000, align=align), rows, 1000)
        moves[align] = np.abs(first.transform(probe) - last.transform(probe)).max()
    assert moves["rotate"] < 0.5 < 5 < moves["sign"]
