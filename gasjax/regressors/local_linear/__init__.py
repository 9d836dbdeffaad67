"""Local-linear kernel regression, with a bandwidth for each output and input."""
