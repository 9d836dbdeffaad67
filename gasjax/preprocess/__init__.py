"""Scaling, PCA, spectral transforms and filters."""
