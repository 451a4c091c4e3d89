"""On a GPU.

PyTorch tensors that are already on the device, in float32 with TF32 off. Ours is `partial_fit` over
all the batches plus one solve for 10 components. `torch.pca_lowrank(q=16)` gets all the rows at
once, and is approximate. Without a CUDA device this suite measures nothing.
"""

from functools import partial
from importlib.util import find_spec

from benchmarks.streams import batches_of, learn
from benchmarks.timing import Figure, race
from stream_pca import StreamingPCA

SHAPES = ((8_000_000, 384), (1_000_000, 768), (4_000_000, 768), (1_000_000, 3072))


def figures():
    if find_spec("torch") is None:
        return
    import torch

    if not torch.cuda.is_available():
        return

    def finished(run, *arguments, **keywords):
        run(*arguments, **keywords)
        torch.cuda.synchronize()

    for n_rows, width in SHAPES:
        loadings = (
            torch.randn(64, width, device="cuda") / torch.arange(1, 65).cuda()[:, None] ** 0.5
        )
        rows = torch.randn(n_rows, 64, device="cuda") @ loadings
        rows += torch.rand_like(rows) + 20
        runs = {
            size: partial(lambda s: learn(StreamingPCA(10), s), batches_of(rows, size))
            for size in (8192, n_rows)
        }
        runs["bare product"] = partial(finished, torch.matmul, rows.T, rows)
        runs["torch.pca_lowrank"] = partial(finished, torch.pca_lowrank, rows, q=16)
        seconds = race(runs, seconds=3)
        for size in (8192, n_rows):
            batches = "one batch" if size == n_rows else f"batches of {size:,}"
            case = f"{n_rows:,} rows of {width:,}, {batches}, {torch.cuda.get_device_name()}"
            for peer, target in (("bare product", 0.7), ("torch.pca_lowrank", 2)):
                yield Figure(case, peer, seconds[peer] / seconds[size], target)
