"""72 training mixtures and 10 test mixtures of six gases, read by six sensors."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

import gasjax as gj
from experiments.estimation import Calibrator, estimate_concentrations

FAULTS, GASES = list(gj.simulate.FAULT_PATTERNS), gj.simulate.OIL_GASES
TRAINING_FAULTS = np.arange(72) % len(FAULTS)
TEST_FAULTS = np.array([0, 1, 2, 2, 3, 3, 4, 5, 6, 6])
PLAIN_BP, TRUE_LAW = "BP", "true law"
# The paper's hidden-size formula is missing. The usual one is √(inputs + outputs) + a, 1 ≤ a ≤ 10.
HIDDEN_UNITS = 10


def simulate_train_test(key: PRNGKeyArray) -> tuple[gj.Samples, gj.Samples]:
    samples = gj.simulate.simulate_transformer(key, np.append(TRAINING_FAULTS, TEST_FAULTS))
    return samples.take(slice(len(TRAINING_FAULTS))), samples.take(
        slice(len(TRAINING_FAULTS), None)
    )


def build_models() -> dict[str, Calibrator]:
    network = gj.MLP(
        HIDDEN_UNITS, gj.Backpropagation(max_steps=10_000, patience=0), members=1, joint=True
    )
    # With as many sensors as gases, the estimate does not depend on the noise level.
    true_law = gj.Invert(gj.simulate.transformer_array()).with_known_noise(
        np.full(6, gj.simulate.OIL_NOISE), gj.Box(jnp.zeros(6), jnp.full(6, 1000.0))
    )
    return {
        PLAIN_BP: gj.Regress(network),
        "BP on 85% of the variance": gj.Regress(network, (gj.PCA(0.85),)),
        "BP on 4 components": gj.Regress(network, (gj.PCA(4),)),
        "BP on validated components": gj.Regress(network, (gj.PCA(),)),
        "bayesian-mlp": gj.Regress(gj.MLP()),
        "power-law": gj.Invert(gj.PowerLaw()),
        TRUE_LAW: true_law,
    }


def evaluate_repeat(key: PRNGKeyArray) -> list[dict]:
    """Return the test estimates, with one row for each model, mixture and gas."""
    train, test = simulate_train_test(key)
    fit_key = jax.random.fold_in(key, 1)
    shared_columns = {
        "mixture": np.arange(len(TEST_FAULTS))[:, None],
        "gas": GASES,
        "fault": np.array(FAULTS)[TEST_FAULTS, None],
        "truth": test.concentrations,
    }
    return [
        {
            "model": name,
            **shared_columns,
            "estimate": estimate_concentrations(model, train, test, fit_key),
        }
        for name, model in build_models().items()
    ]


def compute_rmse(estimates: pd.DataFrame, group_columns: list[str]) -> pd.Series:
    table = estimates.assign(squared_error=(estimates["estimate"] - estimates["truth"]) ** 2)
    return table.groupby(group_columns, sort=False)["squared_error"].mean(skipna=False) ** 0.5


def compute_results(estimates: pd.DataFrame) -> pd.DataFrame:
    """Aggregate the RMSE. `beats_bp` is the fraction of repeats with a lower RMSE than plain BP."""
    overall_rmse = compute_rmse(estimates, ["repeat", "model"]).unstack(sort=False)
    rmse_by_gas = compute_rmse(estimates, ["model", "gas", "repeat"]).groupby(
        ["model", "gas"], sort=False
    )
    metrics = {
        "rmse": overall_rmse.median(),
        "rmse_90": overall_rmse.quantile(0.9),
        "over_floor": overall_rmse.div(overall_rmse[TRUE_LAW], axis=0).median(),
        "beats_bp": overall_rmse.lt(overall_rmse[PLAIN_BP], axis=0).mean().drop(PLAIN_BP),
    }
    joined = pd.DataFrame(metrics).join(rmse_by_gas.median().unstack(sort=False))
    return joined.loc[estimates["model"].unique()].reset_index(names="model")


def compute_pca_tables(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Compute the paper's Tables 1 and 2 for the first repeat's training mixtures."""
    train, _ = simulate_train_test(jax.random.fold_in(jax.random.key(seed), 0))
    pca = gj.PCA(6).fit(gj.Rows(train.responses, train.concentrations))
    names = [f"PC{number}" for number in range(1, 7)]
    variance_ratios = np.asarray(pca.contributions)
    contributions = pd.DataFrame(
        {
            "component": names,
            "variance": pca.variances,
            "contribution": variance_ratios,
            "cumulative": variance_ratios.cumsum(),
        }
    )
    loadings = pd.DataFrame(np.asarray(pca.loadings).T, [f"{gas} sensor" for gas in GASES], names)
    return contributions, loadings.reset_index(names="sensor")
