"""Arrays of other libraries are learned and transformed on their own device."""

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_pca import RowError, StreamingPCA, load
from stream_pca.rows.arrays import to_numpy
from tests.reference import assert_decomposes, batch_covariance, cuts, make_rows, seeds

gpu = pytest.mark.gpu


def cuda_torch():
    torch = pytest.importorskip("torch", reason="needs PyTorch and a CUDA device")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch


@pytest.fixture(
    scope="module",
    params=["strict", pytest.param("torch", marks=gpu), pytest.param("cupy", marks=gpu)],
)
def put(request):
    """Moves a NumPy array to the device."""
    if request.param == "strict":
        device = array_api_strict.Device("device1")
        return lambda rows: array_api_strict.asarray(rows, device=device)
    torch = cuda_torch()
    if request.param == "torch":
        return lambda rows: torch.tensor(rows, device="cuda")
    return pytest.importorskip("cupy", reason="needs CuPy").asarray


@given(
    seed=seeds,
    shape=st.tuples(st.sampled_from([2, 50, 3000]), st.sampled_from([1, 7, 300])),
    dtype=st.sampled_from(["f4", "f8", "i2"]),
    center=st.booleans(),
    standardize=st.booleans(),
)
def test_any_split_and_merge_equals_batch_pca(put, seed, shape, dtype, center, standardize):
    rows = (100 * make_rows(seed, *shape, mean=30)).astype(dtype)
    mode = {"center": center, "standardize": standardize}
    halves = StreamingPCA(**mode), StreamingPCA(**mode)
    for turn, part in enumerate(cuts(seed, len(rows))):
        halves[turn % 2].partial_fit(put(rows[part]))
    assert_decomposes(halves[0].merge(halves[1]).basis, batch_covariance(rows, **mode))


@pytest.mark.parametrize(
    "options",
    [
        {"half_life": 100, "whiten": True},
        {"half_life": "100s", "standardize": True},
        {"window": 150},
        {"missing": "skip"},
        {"missing": "zero"},
        {"missing": "impute"},
        {"method": "svd"},
        {"method": "oja", "random_state": 0},
    ],
)
def test_every_option_gives_the_result_of_numpy(put, options, tmp_path):
    rows, times = make_rows(0, 700, 6), np.arange(700.0)
    counts = np.random.default_rng(0).integers(0, 3, 700)
    rows[3::10, 2] = np.nan if "missing" in options else 0
    expected = StreamingPCA(3, **options).fit(rows, sample_weight=counts, times=times)
    pca = expected.fresh().fit(put(rows), sample_weight=put(counts), times=times)
    pca.save(tmp_path / "model.npz")
    np.testing.assert_allclose(load(tmp_path / "model.npz").components_, expected.components_, 1e-7)
    for name in ("transform", "spe", "t2", "contributions"):
        result = getattr(pca.basis, name)(put(rows))
        assert result.device == put(rows).device
        np.testing.assert_allclose(to_numpy(result), getattr(expected.basis, name)(rows), 0, 1e-7)


def test_rows_never_leave_the_device(put, monkeypatch):
    rows, sizes = make_rows(1, 5000, 8, dtype="f4"), []
    fetch = np.from_dlpack
    monkeypatch.setattr(
        np, "from_dlpack", lambda x, **how: (sizes.append(np.prod(x.shape)), fetch(x, **how))[1]
    )
    pca = StreamingPCA(8).fit(put(rows))
    back = pca.inverse_transform(pca.transform(put(rows)))
    assert 0 < max(sizes) < 1000
    assert back.dtype == put(rows).dtype
    np.testing.assert_allclose(to_numpy(back), rows, atol=1e-5)


def test_a_reused_batch_and_host_batches_mix(put):
    rows, pca = make_rows(2, 90, 4), StreamingPCA()
    batch = put(rows[:30].copy())
    pca.partial_fit(batch)
    batch[...] = put(rows[30:60])
    pca.partial_fit(batch).partial_fit(rows[60:])
    assert_decomposes(pca.basis, batch_covariance(rows))
    assert to_numpy(pca.transform(put(rows[0]))).shape == (4,)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_value_is_refused(put, value):
    rows = make_rows(3, 20, 4)
    pca = StreamingPCA().fit(put(rows))
    rows[7, 2] = value
    for call in (pca.partial_fit, pca.transform):
        with pytest.raises(RowError, match="row 7, column 2"):
            call(put(rows))
    assert pca.n_samples_seen_ == 20


@gpu
@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_narrow_tensors_with_gradients_under_reduced_precision(device, dtype):
    torch = cuda_torch()
    rows = torch.tensor(make_rows(4, 20_000, 64), device=device).to(getattr(torch, dtype))
    exact = rows.double().cpu().numpy()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device):
            pca = StreamingPCA(5).fit(rows.requires_grad_() * 1)
            scores = pca.transform(rows)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_decomposes(pca.basis, batch_covariance(exact), 1e-5)
    assert (scores.device, scores.dtype) == (rows.device, torch.float32)
    np.testing.assert_allclose(scores.cpu().numpy(), pca.transform(exact), atol=1e-5)
