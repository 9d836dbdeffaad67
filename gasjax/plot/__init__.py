"""Plots, as matplotlib figures that need no display."""

from gasjax.plot.estimates import parity, residuals, time_series
from gasjax.plot.fits import history, loadings
from gasjax.plot.responses import response_curves, response_surface

__all__ = [
    "history",
    "loadings",
    "parity",
    "residuals",
    "response_curves",
    "response_surface",
    "time_series",
]
