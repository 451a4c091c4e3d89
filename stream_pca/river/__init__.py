"""Learners for river's pipelines."""

from stream_pca.errors import needs_extra

with needs_extra("river"):
    from stream_pca.river.anomaly import AnomalyDetector
    from stream_pca.river.pca import PCA

__all__ = ["PCA", "AnomalyDetector"]
