"""Derivative-free global minimization of any JAX function."""

from gasjax.optimize.search.driver import AbstractSearch, Found
from gasjax.optimize.search.genetic import Genetic
from gasjax.optimize.search.grid import Grid
from gasjax.optimize.search.space import Range
from gasjax.optimize.search.swarm import Swarm

__all__ = ["AbstractSearch", "Found", "Genetic", "Grid", "Range", "Swarm"]
