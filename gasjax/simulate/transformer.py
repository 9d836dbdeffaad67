"""Six cross-sensitive sensors, and the gases that faults dissolve in transformer oil."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from gasjax.core.samples import Samples
from gasjax.laws.model import LawModel
from gasjax.laws.semiconductor import PowerLaw
from gasjax.runtime.precision import require_precision

OIL_GASES = ("H2", "CO", "CH4", "C2H4", "C2H2", "C2H6")
# Typical ppm. Each fault has 500 ppm of hydrogen and hydrocarbons, in about the median ratios of
# its class in the DGALab records (Ibrahim, Ghoneim and Taha, 2018). Those records have neither CO
# nor healthy transformers, so that column and the first row are assumed.
FAULT_PATTERNS = {
    "normal": (30, 150, 15, 8, 0.5, 10),
    "partial discharge": (450, 150, 35, 5, 0.5, 8),
    "low-energy discharge": (300, 150, 40, 30, 115, 13),
    "high-energy discharge": (190, 250, 70, 85, 145, 12),
    "low overheating": (80, 300, 140, 25, 0.5, 255),
    "middle overheating": (55, 300, 185, 180, 0.5, 80),
    "high overheating": (60, 300, 130, 270, 2, 45),
}
# Standard deviations of the logarithm: one for a mixture's severity, and one for each gas.
SEVERITY_LOG_DEVIATION = 0.5
GAS_LOG_DEVIATION = 0.5
OIL_NOISE = 0.01


def transformer_array() -> LawModel:
    """The true model of six cross-sensitive sensors: y = (1 + Σ b c)^β.

    A sensor has b = 0.02 per ppm for its own gas and 0.002 for the others. The cross-sensitivities
    between H2 and C2H4, and between CH4 and C2H6, are 0.008. β ranges from 0.55 to 0.8.

    Returns:
        A forward model from `OIL_GASES` in ppm to the six relative conductances.
    """
    require_precision()
    relative_sensitivities = np.full((6, 6), 0.1) + 0.9 * np.eye(6)
    relative_sensitivities[[0, 3, 2, 5], [3, 0, 5, 2]] = 0.4
    laws = [
        PowerLaw(gain=beta, sensitivity=0.02 * sensor_row, ratio=jnp.ones(5), exponent=beta)
        for sensor_row, beta in zip(relative_sensitivities, np.linspace(0.55, 0.8, 6), strict=True)
    ]
    return LawModel.known([*laws], gases=6)


@jax.jit
def simulate_transformer(
    key: PRNGKeyArray, faults: Int[Array, " row"], noise: float = OIL_NOISE
) -> Samples:
    """Simulate gases dissolved in transformer oil, and their readings by `transformer_array`.

    The concentrations are log-normal around the pattern of each row's fault.

    Args:
        key: A JAX random key.
        faults: For each row, the integer index of an entry of `FAULT_PATTERNS`.
        noise: The relative standard deviation of the Gaussian noise on the readings.

    Returns:
        The concentrations of `OIL_GASES` in ppm, and the noisy readings.
    """
    severity_key, gas_key, noise_key = jax.random.split(key, 3)
    medians = jnp.asarray(list(FAULT_PATTERNS.values()), float)[faults]
    severity = SEVERITY_LOG_DEVIATION * jax.random.normal(severity_key, (len(medians), 1))
    c = medians * jnp.exp(severity + GAS_LOG_DEVIATION * jax.random.normal(gas_key, medians.shape))
    signal = jax.vmap(transformer_array().response, (0, None))(c, {})
    return Samples(c, signal * (1 + noise * jax.random.normal(noise_key, signal.shape)))
