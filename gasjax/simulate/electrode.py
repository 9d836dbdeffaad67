"""A gas-sensing ammonia electrode with an amplifier and an ADC, after Han, Mo and Wang."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from gasjax.laws.electrode import ElectrodeLaw
from gasjax.laws.model import LawModel
from gasjax.laws.temperature import Temperature
from gasjax.runtime.precision import require_precision

AMPLIFIER_GAIN = 20.0
NOISE_MILLIVOLTS = 20.0
FULL_SCALE_MILLIVOLTS = 5000.0
ADC_BITS = 16
TRACE_HERTZ = 10.0
TRACE_SECONDS = 40.0
TIME_CONSTANT_SECONDS = 3.0


def ammonia_electrode() -> LawModel:
    """The true model of a simulated ammonia electrode.

    The electrode has 97% of the Nernst slope, reads 0 at 1 mg/L of NH3 and 25 °C, drifts by
    −0.5 mV/K, and has a floor of 0.01 mg/L of NH3. An amplifier multiplies its potential by 20.
    The intended ranges are 0.5–50 mg/L, 10–35 °C and pH 8–11.

    Returns:
        A forward model from total ammonia in mg/L, and the conditions `T` in °C and `pH`, to the
        amplified steady-state voltage in mV.
    """
    require_precision()
    law = ElectrodeLaw(
        Temperature("T"),
        "pH",
        slope=-0.97 * 59.16 * AMPLIFIER_GAIN,
        drift=-0.5 * AMPLIFIER_GAIN,
        floor=0.01,
    )
    return LawModel.known([law], conditions=2)


@jax.jit
def electrode_traces(
    key: PRNGKeyArray,
    concentrations: Float[Array, "solution 1"],
    conditions: dict[str, Float[Array, " solution"]],
) -> Float[Array, "time solution"]:
    """Simulate the voltage of `ammonia_electrode` after its immersion in each solution.

    The voltage approaches its steady state from 0 with a time constant of 3 s. Uniform noise of
    ±20 mV is added, and a 16-bit ADC with a range of ±5 V quantizes the sum.

    Args:
        key: A JAX random key.
        concentrations: Total ammonia in mg/L, of shape (solution, 1).
        conditions: `T` in °C and `pH`, each of shape (solution,).

    Returns:
        The voltages in mV for 40 s at 10 Hz, of shape (400, solution).
    """
    (steady_state,) = jax.vmap(ammonia_electrode().response)(concentrations, conditions).T
    seconds = np.arange(1, TRACE_SECONDS * TRACE_HERTZ + 1) / TRACE_HERTZ
    noise_free = -np.expm1(-seconds / TIME_CONSTANT_SECONDS)[:, None] * steady_state[None]
    noisy = noise_free + NOISE_MILLIVOLTS * jax.random.uniform(key, noise_free.shape, minval=-1.0)
    resolution = 2 * FULL_SCALE_MILLIVOLTS / 2**ADC_BITS
    return resolution * jnp.clip(
        jnp.round(noisy / resolution), -(2 ** (ADC_BITS - 1)), 2 ** (ADC_BITS - 1) - 1
    )
