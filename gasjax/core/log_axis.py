"""A logarithmic concentration axis that includes zero."""

from typing import Self

import numpy as np
from jaxtyping import Float

from gasjax.core.estimate import Concentrations, Estimate
from gasjax.core.module import PlainModule
from gasjax.core.samples import Samples
from gasjax.numerics.backend import AnyArray, get_namespace

# The knee, as a fraction of the lowest positive concentration.
KNEE_WITH_BLANKS = 0.1
KNEE_WITHOUT_BLANKS = 1e-6
_LN_10 = float(np.log(10))


class LogAxis(PlainModule):
    """u = log10(1 + c / knee), extended to c < 0 as an odd function."""

    knee: Float[AnyArray, " gas"]

    @classmethod
    def from_samples(cls, samples: Samples, assume_blanks: bool = False) -> Self:
        c, is_active = samples.concentrations, samples.weights[:, None] > 0
        xp = get_namespace(c, is_active)
        lowest = xp.where(is_active & (c > 0), c, xp.inf).min(axis=0)
        has_blanks = (is_active & (c <= 0)).any(axis=0) | assume_blanks
        fraction = xp.where(has_blanks, KNEE_WITH_BLANKS, KNEE_WITHOUT_BLANKS)
        return cls(fraction * xp.nan_to_num(lowest, posinf=1.0))

    def to_log(self, c: Concentrations) -> Concentrations:
        xp = get_namespace(c, self.knee)
        sign = xp.where(c < 0, -1.0, 1.0)
        return sign * xp.log1p(sign * c / self.knee) / _LN_10

    def from_log(self, u: Concentrations) -> Concentrations:
        xp = get_namespace(u, self.knee)
        sign = xp.where(u < 0, -1.0, 1.0)
        return sign * self.knee * xp.expm1(sign * u * _LN_10)

    def samples_to_log(self, samples: Samples) -> Samples:
        return samples.replace_fields(concentrations=self.to_log(samples.concentrations))

    def estimate_from_log(self, estimate: Estimate) -> Estimate:
        slope = _LN_10 * (self.knee + abs(self.from_log(estimate.value)))
        return estimate.transform(self.from_log, slope)
