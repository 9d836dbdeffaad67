"""The paper's 450 rows, with its train/test split and with leave-one-temperature-out splits."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig
from experiments.estimation import Calibrator, estimate_concentrations

UNCOMPENSATED_CURVE, TRUE_LAW = "25 °C curve", "true law"
PAPER_WORST_PERCENT = {UNCOMPENSATED_CURVE: 49.6, "Bayesian LM": 4.5578}
# Each split pools two fits. A value is the replicate number or temperature that a fit holds out.
SPLITS = {"paper": (0, 5), "inner temperature": (20, 30), "outer temperature": (15, 35)}


def build_paper_trainers(history: bool = False) -> dict[str, gj.AbstractTrainer]:
    """Build the paper's trainers (500 epochs, no early stopping), and BP with 10,000 epochs."""
    return {
        "BP": gj.Backpropagation(max_steps=500, patience=0, history=history),
        "BP, 10,000 epochs": gj.Backpropagation(max_steps=10_000, patience=0, history=history),
        "LM": gj.LevenbergMarquardt(max_steps=500, patience=0, history=history),
        "Bayesian LM": gj.Bayesian("shared", 1e-6, max_steps=500, patience=0, history=history),
    }


def build_paper_network(trainer: gj.AbstractTrainer) -> gj.Regress:
    return gj.Regress(gj.MLP(9, trainer, members=1))


def build_models() -> dict[str, Calibrator]:
    true_law = gj.Invert(gj.simulate.ndir_sensor()).with_known_noise(
        np.array([gj.simulate.NDIR_NOISE]),
        gj.Box(jnp.zeros(1), jnp.full(1, 3000.0)),
        {"T": (15, 35)},
    )
    return {
        UNCOMPENSATED_CURVE: gj.Invert(gj.NDIRLaw()),
        **{name: build_paper_network(trainer) for name, trainer in build_paper_trainers().items()},
        "bayesian-mlp": gj.Regress(gj.MLP()),
        "ndir": gj.Invert(gj.NDIRLaw()),
        TRUE_LAW: true_law,
    }


def build_test_mask(samples: gj.Samples, holdout: Array | int) -> Bool[Array, " row"]:
    """Select replicate number `holdout` (0 to 9), or the temperature `holdout` (15 to 35 °C)."""
    return (jnp.arange(len(samples.weights)) % 10 == holdout) | (samples.conditions["T"] == holdout)


def evaluate_holdout(key: PRNGKeyArray, holdout: Array) -> list[dict]:
    """Compute each model's RMSE, maximum relative error and maximum absolute error on blanks."""
    data_key, fit_key = jax.random.split(key)
    samples = gj.simulate.simulate_ndir(data_key)
    is_test, c = build_test_mask(samples, holdout), samples.concentrations[:, 0]
    records = []
    for name, model in build_models().items():
        model_samples, is_train = samples, ~is_test
        if name == UNCOMPENSATED_CURVE:
            model_samples = gj.Samples(samples.concentrations, samples.responses)
            is_train &= samples.conditions["T"] == 25
        train = model_samples.reweight(is_train)
        error = abs(estimate_concentrations(model, train, model_samples, fit_key)[:, 0] - c)
        metrics = {
            "rmse": jnp.sqrt(jnp.mean(error**2, where=is_test)),
            "worst_percent": jnp.max(100 * error / c, where=is_test & (c > 0), initial=0.0),
            "worst_blank": jnp.max(error, where=is_test & (c == 0), initial=0.0),
        }
        records.append({"model": name} | metrics)
    return records


def compute_results(config: ExperimentConfig) -> pd.DataFrame:
    split_by_holdout = {
        float(holdout): split for split, holdouts in SPLITS.items() for holdout in holdouts
    }
    runs = config.run_study(evaluate_holdout, grid={"holdout": list(split_by_holdout)})
    true_law_rmse = (
        runs["rmse"].where(runs["model"] == TRUE_LAW).groupby([runs["holdout"], runs["repeat"]])
    )
    runs = runs.assign(
        split=runs["holdout"].map(split_by_holdout),
        over_floor=runs["rmse"] / true_law_rmse.transform("max"),
    )
    groups = runs.groupby(["split", "model"], sort=False)
    results = groups[["rmse", "over_floor", "worst_percent", "worst_blank"]].median(skipna=False)
    results.insert(1, "rmse_90", groups["rmse"].quantile(0.9))
    results = results.reset_index()
    published = results["model"].map(PAPER_WORST_PERCENT).where(results["split"] == "paper")
    results.insert(6, "paper_percent", published)
    return results
