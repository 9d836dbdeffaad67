"""Simulated input data for the benchmarks."""

import jax
import numpy as np
import pandas as pd

import gasjax as gj

GASES = ["gas1", "gas2"]
SENSORS = [f"s{number}" for number in range(1, 9)]


def simulate_samples(row_count: int, seed: int, gas_count: int = 2, snr: float = 8.0) -> gj.Samples:
    simulated = gj.simulate.simulate_array(jax.random.key(1000 + seed), gas_count, row_count, snr)
    return jax.tree.map(np.asarray, simulated)


def to_dataframe(samples: gj.Samples) -> pd.DataFrame:
    return pd.DataFrame(
        np.hstack([samples.concentrations, samples.responses]), None, GASES + SENSORS
    )


def format_rmse(estimates: np.ndarray | jax.Array, samples: gj.Samples) -> str:
    return f"{np.sqrt(np.mean((estimates - samples.concentrations) ** 2)):.2f}"


def simulate_table(row_count: int, gas_count: int, channel_count: int, seed: int) -> pd.DataFrame:
    """Simulate saturating sensors with overlapping sensitivities, which match no built-in law."""
    rng = np.random.default_rng([7000, seed])
    c = rng.uniform(1, 100, (row_count, gas_count))
    offsets = (np.arange(gas_count)[:, None] + 0.5) / gas_count - (
        np.arange(channel_count) + 0.5
    ) / channel_count
    dose = c @ (np.exp(-((1.5 * gas_count * offsets) ** 2)) + 0.05) / 120
    y = 1 + np.tanh(dose) + 0.3 * dose + rng.normal(0, 0.01, dose.shape)
    column_names = [f"gas{i}" for i in range(gas_count)] + [f"s{i}" for i in range(channel_count)]
    return pd.DataFrame(np.hstack([c, y]), columns=column_names)
