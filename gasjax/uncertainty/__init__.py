"""Noise covariance, variance functions, conformal scores and the applicability domain."""
