"""Radial basis networks: by a linear solve, or by a genetic search and training."""

from gasjax.regressors.rbf.genetic import GeneticRBF
from gasjax.regressors.rbf.linear import RBF

__all__ = ["RBF", "GeneticRBF"]
