"""Accuracy of each method in float32 and float64, on the same simulated array."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig
from experiments.output import report_table

TRAIN_ROWS, TEST_ROWS, BLANK_FRACTION = 300, 300, 0.1
# Standard deviations relative to the clean-air reading, which the gases raise about fivefold.
NOISE_LEVELS = [0.05, 0.001]
SENSITIVITIES = np.array(
    [[0.10, 0.01, 0.05, 0.02, 0.07, 0.03], [0.01, 0.08, 0.05, 0.12, 0.02, 0.06]]
)
EXPONENTS = np.array([[0.8, 0.6, 0.7, 0.9, 0.5, 0.7]])
EXCLUDED_METHODS = ("auto", "svr")


def evaluate_calibration(key: PRNGKeyArray, method: str, noise: Array) -> dict:
    """Calibrate and test once. Random draws are float32, so both precisions get the same data."""
    keys, row_count = jax.random.split(key, 3), TRAIN_ROWS + TEST_ROWS
    uniform = jax.random.uniform(keys[0], (row_count, 2), jnp.float32).astype(float)
    c = 100 * jnp.maximum(uniform - BLANK_FRACTION, 0) / (1 - BLANK_FRACTION)
    noiseless = (1 + c @ SENSITIVITIES) ** EXPONENTS
    samples = gj.Samples(
        c, noiseless + noise * jax.random.normal(keys[1], noiseless.shape, jnp.float32)
    )
    fitted = gj.METHODS[method]().fit(samples.take(slice(TRAIN_ROWS)), key=keys[2])
    estimates, truth = gj.map_rows(fitted.estimate, samples.responses[TRAIN_ROWS:]), c[TRAIN_ROWS:]
    return {
        "error": estimates.value - truth,
        "standard_error": estimates.error,
        "covered": (estimates.low <= truth) & (truth <= estimates.high),
        "flagged": estimates.status[:, None] != 0,
    }


def compute_results(config: ExperimentConfig, methods: list[str]) -> pd.DataFrame:
    """Compare the precisions. `shift` is the 99th percentile of |c₃₂ − c₆₄| / standard error."""
    grid = {"method": methods, "noise": NOISE_LEVELS}
    directory = config.output_directory
    runs_64, runs_32 = (
        config._replace(output_directory=directory and directory / name, precision=name).run_study(
            evaluate_calibration, grid=grid
        )
        for name in ("float64", "float32")
    )
    group_keys = [runs_64["method"], runs_64["noise"]]

    def compute_group_mean(values: pd.Series) -> pd.Series:
        return values.astype(float).groupby(group_keys, sort=False).mean(skipna=False)

    shift = abs(runs_32["error"] - runs_64["error"]) / runs_64["standard_error"]
    mse_64 = compute_group_mean(runs_64["error"] ** 2)
    mse_32 = compute_group_mean(runs_32["error"] ** 2)
    metrics = {
        "rmse_64": mse_64**0.5,
        "rmse_ratio": (mse_32 / mse_64) ** 0.5,
        "shift": shift.groupby(group_keys, sort=False).quantile(0.99),
        "coverage_64": compute_group_mean(runs_64["covered"]),
        "coverage_32": compute_group_mean(runs_32["covered"]),
        "flagged_64": compute_group_mean(runs_64["flagged"]),
        "flagged_32": compute_group_mean(runs_32["flagged"]),
    }
    return pd.DataFrame(metrics).reset_index()


def run_experiment(config: ExperimentConfig, methods: list[str] | None) -> None:
    results = compute_results(
        config, methods or [name for name in gj.METHODS if name not in EXCLUDED_METHODS]
    )
    title = f"A simulated array in float32 and float64, {config.repeats} calibrations each"
    report_table(results, config.get_output_path("results.csv"), title)
