"""Coverage of each method's 95% intervals, and its false flag rate, on simulated data."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig
from experiments.output import report_table

TRAIN_ROWS, TEST_ROWS, BLANK_FRACTION = 80, 200, 0.1
SENSITIVITIES, EXPONENTS = np.array([0.03, 0.02, 0.05, 0.01]), np.array([0.8, 0.6, 0.7, 0.9])
SENSORS = ["s1", "s2", "s3", "s4"]


def simulate_table(rng: np.random.Generator, heteroscedastic: bool) -> pd.DataFrame:
    """Simulate four power-law sensors up to 100 ppm; `heteroscedastic` noise grows tenfold."""
    c = rng.uniform(0, 100, (TRAIN_ROWS + TEST_ROWS, 1))
    c *= rng.uniform(size=c.shape) > BLANK_FRACTION
    noise_sd = 0.01 + 0.0009 * c if heteroscedastic else 0.05
    y = (1 + SENSITIVITIES * c) ** EXPONENTS + noise_sd * rng.normal(size=(len(c), len(SENSORS)))
    return pd.DataFrame(y, columns=SENSORS).assign(c=c)


def evaluate_calibration(
    key: PRNGKeyArray, method: str, noise: str, seed: int, repeat: int
) -> dict:
    """Calibrate and test once. NumPy simulates the table from (seed, repeat); `key` is unused."""
    table = simulate_table(np.random.default_rng([seed, repeat]), noise == "growing")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = gj.calibrate(
            table[:TRAIN_ROWS], "c", SENSORS, method=method, seed=repeat, progress=False
        )
    predictions, truth = model.predict(table[TRAIN_ROWS:]), table["c"][TRAIN_ROWS:]
    covered = truth.between(predictions["c_low"], predictions["c_high"])
    return {"truth": truth, "covered": covered, "flagged": predictions["status"] != "ok"}


def run_experiment(config: ExperimentConfig, methods: Sequence[str]) -> None:
    grid = {"method": methods, "noise": ["constant", "growing"]}
    rows = config.run_study(evaluate_calibration, grid=grid, fixed={"seed": config.seed}, jit=False)
    covered = rows["covered"].astype(float)
    indicators = {
        "coverage": covered,
        "in_lowest_third": covered.where(rows["truth"] < 33),
        "in_highest_third": covered.where(rows["truth"] > 67),
        "flagged": rows["flagged"],
    }
    results = pd.DataFrame(indicators).groupby([rows[name] for name in grid], sort=False).mean()
    title = f"A simulated array, {config.repeats} calibrations each"
    report_table(results.reset_index(), config.get_output_path("results.csv"), title)
