"""What a calibrator returns for a reading."""

import enum
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from gasjax.core.module import PlainModule
from gasjax.core.printing import format_call
from gasjax.numerics.backend import AnyArray, get_namespace

# Flags are set at this one-sided probability, so that noise alone rarely sets one.
FLAG_PROBABILITY = 1e-4

type Concentrations = Float[AnyArray, "*row gas"]


class Status(enum.IntFlag):
    """Reasons to distrust a result. The array API reports these and never raises on values."""

    OK = 0
    NOT_CONVERGED = 1
    NON_FINITE = 2
    RANK_DEFICIENT = 4
    AT_BOUND = 8
    EXTRAPOLATED = 16
    MISSING_INPUT = 32
    POOR_FIT = 64

    def when(self, condition: Bool[AnyArray, "*row"]) -> Int[AnyArray, "*row"]:
        """Set this flag conditionally, in code that JAX can trace.

        Args:
            condition: A boolean, or an array of them.

        Returns:
            The flag's value where `condition` holds, and 0 elsewhere.
        """
        return get_namespace(condition).where(condition, np.int32(self.value), np.int32(0))

    @property
    def words(self) -> str:
        """`ok`, or the flags in words, such as `extrapolated, poor fit`."""
        return ", ".join(str(flag.name).lower().replace("_", " ") for flag in self) or "ok"


# With one of these flags, a fit or an estimate has no meaningful value.
UNUSABLE = Status.NON_FINITE | Status.RANK_DEFICIENT


class Estimate(PlainModule):
    """Concentrations with their interval and standard error, in the unit of the calibration.

    Args:
        value: The estimates, of shape (gas,), or (row, gas) from `estimate_many`.
        low: The lower ends of the intervals.
        high: The upper ends of the intervals.
        error: The standard errors.
        status: The `Status` flags of each reading, as an integer.
        misfit: About 1 for a reading like those of the calibration, and NaN if it is undefined.
    """

    value: Concentrations
    low: Concentrations
    high: Concentrations
    error: Concentrations
    status: Int[AnyArray, "*row"]
    misfit: Float[AnyArray, "*row"]

    def __repr__(self) -> str:
        return format_call(self)

    def widen(self, factors: Concentrations) -> "Estimate":
        low, high = (self.value + factors * (end - self.value) for end in (self.low, self.high))
        return Estimate(self.value, low, high, factors * self.error, self.status, self.misfit)

    def transform(
        self, function: Callable[[Concentrations], Concentrations], slope: Concentrations
    ) -> "Estimate":
        # `function` must increase, and `slope` is its derivative at `value`.
        value, low, high = map(function, (self.value, self.low, self.high))
        return Estimate(value, low, high, slope * self.error, self.status, self.misfit)

    def mask_invalid(self, has_inputs: Bool[AnyArray, "*row"]) -> "Estimate":
        # NaN after an overflow, and NaN with only MISSING_INPUT where inputs were missing.
        xp, numbers = get_namespace(self.value), (self.value, self.low, self.high, self.error)
        is_finite = xp.isfinite(xp.stack(numbers)).all(axis=0).all(axis=-1)
        status = self.status | Status.NON_FINITE.when(~is_finite)
        is_valid = has_inputs & (status & int(Status.NON_FINITE) == 0)
        value, low, high, error = (xp.where(is_valid[..., None], x, xp.nan) for x in numbers)
        status = xp.where(has_inputs, status, np.int32(Status.MISSING_INPUT))
        return Estimate(value, low, high, error, status, xp.where(is_valid, self.misfit, xp.nan))
