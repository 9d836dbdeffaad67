"""A two-channel infrared CO2 sensor, on Zhao and Wang's grid of mixtures and temperatures."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from gasjax.core.folds import Folds
from gasjax.core.samples import Samples
from gasjax.laws.model import LawModel
from gasjax.laws.ndir import NDIRLaw
from gasjax.laws.temperature import Temperature
from gasjax.runtime.precision import require_precision

NDIR_PPM = (0, 250, 500, 750, 1000, 1500, 2000, 2500, 3000)
NDIR_CELSIUS = (15, 20, 25, 30, 35)
NDIR_NOISE = 3e-4


def ndir_sensor() -> LawModel:
    """The true model of a simulated infrared CO2 sensor.

    It absorbs 40% at 3000 ppm and 25 °C. Its zero falls by 0.34% and its span by 0.15% per kelvin,
    so a curve fitted at 25 °C has an error of about 50% at 250 ppm and 35 °C.

    Returns:
        A forward model from CO2 in ppm, and the condition `T` in °C, to the ratio of the active
        channel's voltage to the reference channel's.
    """
    require_precision()
    law = NDIRLaw(
        Temperature("T", "celsius"),
        zero=1.0,
        span=0.6,
        absorptivity=3.72e-4,
        exponent=0.85,
        zero_drift=-0.0034,
        span_drift=-0.0009,
    )
    return LawModel.known([law], conditions=1)


@jax.jit(static_argnames="repeats")
def simulate_ndir(key: PRNGKeyArray, repeats: int = 10, noise: float = NDIR_NOISE) -> Samples:
    """Simulate readings of `ndir_sensor` at each combination of `NDIR_PPM` and `NDIR_CELSIUS`.

    Args:
        key: A JAX random key.
        repeats: The number of consecutive rows for each combination.
        noise: The standard deviation of the Gaussian noise on the voltage ratio.

    Returns:
        45 × `repeats` samples with the condition `T`. The repeats of a combination share a fold.
    """
    grid = np.repeat(list(itertools.product(NDIR_CELSIUS, NDIR_PPM)), repeats, axis=0).astype(float)
    c, conditions = jnp.asarray(grid[:, 1:]), {"T": jnp.asarray(grid[:, 0])}
    ratio = jax.vmap(ndir_sensor().response)(c, conditions)
    folds = Folds.by_groups(np.arange(len(c)) // repeats)
    return Samples(c, ratio + noise * jax.random.normal(key, ratio.shape), conditions, folds=folds)
