"""Reading single-cell files.

By the method of the `containers` suite. Sparse is 30,000 cells with counts in a twentieth of 2,000
genes. The script and the bare read use anndata, or scanpy for 10x, and the bare product is SciPy's.
"""

from benchmarks.suites.containers import measured_on

CASES = [
    ("dense.h5ad", "wide", (120_000, 500)),
    *((kind, "sparse", (30_000, 2000)) for kind in ("csr.h5ad", "csc.h5ad", "10x.h5", "10x")),
]


def figures():
    return measured_on(CASES)
