"""The optical depth of a gas cell, at a fixed or measured temperature and pressure."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.errors import InputError
from gasjax.numerics import chebyshev
from gasjax.numerics.arrays import Conditions, Setting, as_float
from gasjax.spectra.absorption import Absorption
from gasjax.spectra.lines import NUMBER_DENSITY, clip_fraction

# Self broadening makes a line width roughly proportional to x + 0.1 for the mole fraction x, so a
# Chebyshev series in ln(x + 0.1) converges quickly.
FRACTION_OFFSET = 0.1
SERIES_LIMITS = (FRACTION_OFFSET, 1 + FRACTION_OFFSET)
TERM_COUNT = 14


class Measured(NamedTuple):
    """A temperature or pressure that is read from a condition column for each spectrum.

    Args:
        column: The name of the condition.
        lowest: Its lowest expected value, in kelvin or atm.
        highest: Its highest expected value.
    """

    column: str
    lowest: float
    highest: float


class FixedStateCell(eqx.Module):
    """A cell at a fixed temperature and pressure: τ / x of each gas, as a series in its x."""

    series: Float[Array, "gas term point"]

    def __init__(self, absorption: Absorption, kelvin: float, atm: float, cm: float):
        def compute_cross_sections(nodes: np.ndarray) -> np.ndarray:
            fractions = np.outer(nodes - FRACTION_OFFSET, np.ones(len(absorption.gases)))
            return np.array([absorption.cross_sections(x, kelvin, atm) for x in fractions])

        series = chebyshev.fit_series(compute_cross_sections, SERIES_LIMITS, TERM_COUNT).swapaxes(
            0, 1
        )
        self.series = as_float(NUMBER_DENSITY * atm / kelvin * cm * series)

    @property
    def conditions(self) -> tuple[str, ...]:
        return ()

    def compute_optical_depth(
        self, x: Float[Array, " gas"], conditions: Conditions
    ) -> Float[Array, " point"]:
        weights = x[None] * chebyshev.evaluate_basis(
            clip_fraction(x) + FRACTION_OFFSET, SERIES_LIMITS, self.series.shape[1]
        )
        return weights.T.ravel() @ self.series.reshape(weights.size, -1)


class MeasuredCell(eqx.Module):
    """A cell that sums the lines for each spectrum. `measured` has (argument, column) pairs."""

    absorption: Absorption
    fixed: dict[str, Setting]
    measured: tuple[tuple[str, str], ...] = eqx.field(static=True)

    def __init__(self, absorption: Absorption, **state: float | Measured):
        self.absorption = absorption
        self.fixed = {k: as_float(v) for k, v in state.items() if not isinstance(v, Measured)}
        self.measured = tuple((k, v.column) for k, v in state.items() if isinstance(v, Measured))

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(column for _, column in self.measured)

    def compute_optical_depth(
        self, x: Float[Array, " gas"], conditions: Conditions
    ) -> Float[Array, " point"]:
        if missing := [column for column in self.conditions if column not in conditions]:
            raise InputError(f"The spectrometer needs the condition {missing[0]!r}.")
        measured = {name: jnp.asarray(conditions[column]) for name, column in self.measured}
        return self.absorption.optical_depth(x, **self.fixed, **measured)
