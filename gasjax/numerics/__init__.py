"""Linear algebra, distributions and statistics, for NumPy and JAX arrays."""
