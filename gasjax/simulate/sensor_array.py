"""Wu and Guo's eight metal-oxide sensors, exposed to one gas or two."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from gasjax.core.interfaces import AbstractForwardModel
from gasjax.core.samples import Samples
from gasjax.errors import InputError
from gasjax.laws.model import LawModel
from gasjax.laws.semiconductor import PowerLaw
from gasjax.runtime.precision import require_precision

MAX_PPM = 500.0
# Tables 1 and 3 of the paper: a row for each sensor, a column for each gas.
SENSITIVITIES = np.transpose(
    [[0.4, 0.7, 0.4, 0.8, 0.7, 0.7, 0.5, 0.4], [0.3, 0.5, 0.5, 0.6, 0.5, 0.3, 0.4, 0.7]]
)
EXPONENTS = np.transpose(
    [[0.8, 0.6, 0.6, 0.7, 0.5, 0.7, 0.8, 0.8], [0.9, 0.7, 0.9, 0.5, 0.8, 0.2, 0.6, 0.6]]
)


def power_law_array(gases: int = 2) -> LawModel:
    """The true model of Wu and Guo's eight metal-oxide sensors.

    Args:
        gases: The number of gases, 1 or 2.

    Returns:
        A forward model from concentrations in ppm to the eight relative conductances.

    Raises:
        InputError: If `gases` is not 1 or 2.
    """
    require_precision()
    if gases not in (1, 2):
        raise InputError(f"The simulated array has parameters for 1 or 2 gases, not gases={gases}.")
    laws = [
        PowerLaw(gain=beta[0], sensitivity=b, ratio=beta[1:] / beta[0], exponent=beta[0])
        for b, beta in zip(SENSITIVITIES[:, :gases], EXPONENTS[:, :gases], strict=True)
    ]
    return LawModel.known([*laws], gases)


def noisy_samples(
    key: PRNGKeyArray, model: AbstractForwardModel, gases: int, rows: int, snr: ArrayLike
) -> Samples:
    """Simulate readings of any forward model, for concentrations uniform in [0, 500] ppm.

    Args:
        key: A JAX random key.
        model: A forward model that needs no conditions.
        gases: The number of gases.
        rows: The number of samples.
        snr: The signal-to-noise ratio: the variance of a channel's signal over the variance of its
            Gaussian noise. A scalar, or one value for each channel.

    Returns:
        The concentrations and the noisy readings.
    """
    mixture_key, noise_key = jax.random.split(key)
    c = jax.random.uniform(mixture_key, (rows, gases), maxval=MAX_PPM)
    signal = jax.vmap(lambda c: model.response(c, {}))(c)
    deviation = jnp.sqrt(jnp.var(signal, axis=0, ddof=1, keepdims=True) / snr)
    return Samples(c, signal + deviation * jax.random.normal(noise_key, signal.shape))


@jax.jit(static_argnames=("gases", "rows"))
def simulate_array(
    key: PRNGKeyArray, gases: int = 2, rows: int = 1000, snr: ArrayLike = 8.0
) -> Samples:
    """Simulate readings of `power_law_array`, for concentrations uniform in [0, 500] ppm.

    Args:
        key: A JAX random key.
        gases: The number of gases, 1 or 2.
        rows: The number of samples.
        snr: The variance of a channel's signal over the variance of its Gaussian noise.

    Returns:
        The concentrations and the noisy readings of the eight sensors.

    Raises:
        InputError: If `gases` is not 1 or 2.
    """
    return noisy_samples(key, power_law_array(gases), gases, rows, snr)
