"""Studies: repeated runs of a function over a parameter grid, locally or on a Dask cluster."""
