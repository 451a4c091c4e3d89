"""Streaming PCA that equals batch PCA."""
