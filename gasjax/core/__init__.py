"""Samples, folds, estimates, parameters, and the protocols that models implement."""
