"""Learning and projecting on Dask. Rows stay on the workers, and only summaries travel.

>>> import dask.array as da
>>> from stream_pca import StreamingPCA
>>> rows = da.from_array([[0, 0], [3, 4], [6, 8]], chunks=1)
>>> pca = fit(rows, StreamingPCA(n_components=1))
>>> pca.components_
array([[0.6, 0.8]])
>>> transform(rows, pca).compute().ravel()
array([-5.,  0.,  5.])
"""

from stream_pca.errors import needs_extra

with needs_extra("dask"):
    from stream_pca.dask.fitting import fit, partial_fit
    from stream_pca.dask.projecting import transform

__all__ = ["fit", "partial_fit", "transform"]
