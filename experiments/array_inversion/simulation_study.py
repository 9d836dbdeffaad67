"""Tables 2 and 4: eight simulated power-law sensors, 1000 mixtures, 600 of them for training."""

import jax.numpy as jnp
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

import gasjax as gj
from experiments.array_inversion.paper_laws import PaperPowerLaw, build_paper_models
from experiments.config import ExperimentConfig

RESULT_COLUMNS = ["gases", "snr", "model", "split", "gas", "rmse_mean", "rmse_sd"]
ROW_COUNT = 1000
SPLITS = {"train": slice(600), "test": slice(600, None)}
GRID: dict[str, list] = {"gases": [1, 2], "snr": [4.0, 8.0]}


def build_true_model(gas_count: int) -> gj.LawModel:
    parameters = zip(gj.simulate.SENSITIVITIES, gj.simulate.EXPONENTS, strict=True)
    return gj.LawModel.known(
        [PaperPowerLaw(b[:gas_count], beta[:gas_count]) for b, beta in parameters], gas_count
    )


def build_models(gas_count: int) -> dict[str, gj.Invert]:
    return build_paper_models(gas_count) | {
        "posterior": gj.Invert(gj.LocalLinear(), estimator="posterior")
    }


def simulate_samples(key: PRNGKeyArray, gas_count: int, snr: Array | float) -> gj.Samples:
    return gj.simulate.noisy_samples(key, build_true_model(gas_count), gas_count, ROW_COUNT, snr)


def evaluate_repeat(key: PRNGKeyArray, gases: int, snr: Array) -> list[dict]:
    """Compute each gas's RMSE and the fraction of unconverged inversions, by model and split."""
    samples = simulate_samples(key, gases, snr)
    records = []
    for name, calibrator in build_models(gases).items():
        fitted = calibrator.fit(samples.take(SPLITS["train"]), key=key)
        estimates = gj.map_rows(fitted.estimate, samples.responses)
        squared_errors = (estimates.value - samples.concentrations) ** 2
        unconverged = estimates.status & gj.Status.NOT_CONVERGED.value > 0
        records += [
            {
                "model": name,
                "split": split,
                "gas": range(1, gases + 1),
                "rmse": jnp.sqrt(squared_errors[rows].mean(axis=0)),
                "unconverged": unconverged[rows].mean(),
            }
            for split, rows in SPLITS.items()
        ]
    return records


def compute_results(config: ExperimentConfig) -> pd.DataFrame:
    """Aggregate the RMSE over repeats. It includes unconverged estimates."""
    runs = config.run_study(evaluate_repeat, grid=GRID).astype({"snr": int})
    groups = runs.groupby(RESULT_COLUMNS[:5], sort=False)
    metrics = {
        "rmse_mean": groups["rmse"].mean(skipna=False),
        "rmse_sd": groups["rmse"].std(skipna=False),
        "unconverged": groups["unconverged"].mean(),
    }
    return pd.DataFrame(metrics).reset_index()
