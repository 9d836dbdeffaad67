"""Causal filters for recordings."""

from gasjax.preprocess.filters import butterworth, kalman, moving_average

__all__ = ["butterworth", "kalman", "moving_average"]
