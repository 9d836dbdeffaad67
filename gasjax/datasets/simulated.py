"""A simulated calibration table for examples."""

import jax
import numpy as np
import pandas as pd

from gasjax.errors import check_count, check_positive, check_seed
from gasjax.runtime.precision import in_float64
from gasjax.simulate import simulate_array


@in_float64
def simulated_array(rows: int = 300, snr: float = 100.0, seed: int = 0) -> pd.DataFrame:
    """Simulate Wu and Guo's eight-sensor array in mixtures of two gases.

    Args:
        rows: The number of mixtures, at least 2.
        snr: The ratio of each sensor's signal variance to its noise variance.
        seed: The seed of the mixtures and the noise.

    Returns:
        The columns `gas1` and `gas2` (0 to 500 ppm), and the readings `s1` … `s8`.

    Raises:
        InputError: `rows`, `snr` or `seed` is out of range.
    """
    check_count("rows", rows, minimum=2)
    check_positive(snr=snr)
    check_seed(seed)
    samples = simulate_array(jax.random.key(seed), gases=2, rows=rows, snr=snr)
    column_names = ["gas1", "gas2", *(f"s{number}" for number in range(1, 9))]
    return pd.DataFrame(
        np.hstack([samples.concentrations, samples.responses]), columns=column_names
    )
