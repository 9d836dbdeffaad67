"""The paper's networks, PLS and direct retrieval on 80 training and 20 test mixtures."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig, compute_median_fitness_curves, select_records

GASES = ("CO2", "H2O")
MIN_FRACTIONS, MAX_FRACTIONS = (0.0008, 0.0003), (0.4883, 0.3958)
WAVENUMBERS = np.linspace(4950, 5050, 401)
MIXTURE_COUNT, TRAIN_ROWS, NOISE_SD = 100, 80, 1e-3
GA_RBF, RETRIEVAL = "GA-RBF", "direct retrieval"
# The paper's test mean relative errors.
PAPER_RELATIVE_ERRORS = {"plain RBF": (0.215, 0.431), GA_RBF: (0.024, 0.084)}


def build_spectrometer(lines_by_gas: dict[str, gj.spectra.Lines]) -> gj.spectra.Spectrometer:
    lines = [lines_by_gas[name] for name in GASES]
    return gj.spectra.Spectrometer(lines, WAVENUMBERS, resolution=0.5, cm=100, kelvin=450)


def build_models() -> dict[str, gj.Regress]:
    """Build the models. The paper does not specify its two inputs; these use two PCA scores."""
    preprocessing = (gj.Absorbance(), gj.PCA(2, "covariance"))
    return {
        "plain RBF": gj.Regress(gj.RBF.exact(), preprocessing),
        "plain RBF, tuned spread": gj.Regress(gj.RBF.exact(spread=None), preprocessing),
        "RBF, tuned spread and smoothing": gj.Regress(gj.RBF("all"), preprocessing),
        GA_RBF: gj.Regress(gj.GeneticRBF(), preprocessing),
        "PLS": gj.Regress(gj.PLS(), (gj.Absorbance(),)),
    }


def evaluate_seed(key: PRNGKeyArray, retrieval: Any) -> list[dict]:
    mixture_key, noise_key, fit_key = jax.random.split(key, 3)
    instrument = retrieval.model
    c = retrieval.limits.from_unit(jax.random.uniform(mixture_key, (MIXTURE_COUNT, len(GASES))))
    noiseless = gj.map_rows(instrument.transmittance, c, heavy=True)
    samples = gj.Samples(c, noiseless + NOISE_SD * jax.random.normal(noise_key, noiseless.shape))
    train, test = samples.take(slice(TRAIN_ROWS)), samples.take(slice(TRAIN_ROWS, None))
    pipelines = {
        name: calibrator.fit_pipeline(train, key=fit_key)
        for name, calibrator in build_models().items()
    }
    shared_columns: dict[str, Any] = {
        "row": np.arange(MIXTURE_COUNT - TRAIN_ROWS)[:, None],
        "gas": GASES,
    }
    shared_columns["truth"] = test.concentrations
    estimates = gj.map_rows(retrieval.estimate, test.responses, heavy=True)
    retrieval_columns = {
        "estimate": estimates.value,
        "covered": (estimates.low <= test.concentrations) & (test.concentrations <= estimates.high),
        "flagged": estimates.status[:, None] != 0,
        "bound": gj.map_rows(
            lambda c: compute_cramer_rao_bound(instrument, c), test.concentrations, heavy=True
        ),
    }
    network: Any = pipelines[GA_RBF].regressor
    curve_labels = {"gas": np.array(GASES)[:, None], "generation": np.arange(network.best.shape[1])}
    return [
        *(
            {
                "model": name,
                **shared_columns,
                "estimate": jax.vmap(pipeline.predict)(test.responses),
            }
            for name, pipeline in pipelines.items()
        ),
        {"model": RETRIEVAL, **shared_columns, **retrieval_columns},
        {**curve_labels, "best": network.best, "mean": network.mean},
    ]


def compute_cramer_rao_bound(
    instrument: gj.spectra.Spectrometer, c: Float[Array, " gas"]
) -> Float[Array, " gas"]:
    """Compute the variance bound diag((JᵀJ)⁻¹) σ², with the baseline as nuisance parameters."""
    jacobian = (
        jax.jacfwd(instrument.response)(jnp.append(c, instrument.own_unknowns), {}) / NOISE_SD
    )
    return jnp.diag(jnp.linalg.inv(jacobian.T @ jacobian))[: len(c)]


def compute_results(
    config: ExperimentConfig, instrument: gj.spectra.Spectrometer
) -> tuple[pd.DataFrame, ...]:
    """Return the error metrics, retrieval metrics, all estimates and median fitness curves."""
    retrieval = gj.Invert(instrument).with_known_noise(
        NOISE_SD, gj.Box(*np.array([MIN_FRACTIONS, MAX_FRACTIONS]))
    )
    runs = config.run_study(evaluate_seed, fixed={"retrieval": retrieval}).rename(
        columns={"repeat": "seed"}
    )
    columns = ["model", "seed", "row", "gas", "truth", "estimate"]
    estimates = select_records(runs, "model")[columns].astype({"row": int})

    by_seed = estimates.groupby(["model", "gas", "seed"], sort=False).apply(_compute_metrics)
    results = by_seed.groupby(["model", "gas"], sort=False).median().reset_index()
    results["paper_relative_error"] = [
        PAPER_RELATIVE_ERRORS.get(model, (np.nan, np.nan))[GASES.index(gas)]
        for model, gas in zip(results["model"], results["gas"], strict=True)
    ]
    retrieved = select_records(runs, "bound").assign(
        squared_error=(runs["estimate"] - runs["truth"]) ** 2
    )
    means = retrieved.groupby("gas")[["squared_error", "bound", "covered", "flagged"]].mean(
        skipna=False
    )
    retrieval_metrics = {
        "rmse": means["squared_error"] ** 0.5,
        "cramer_rao": means["bound"] ** 0.5,
        "over_bound": (means["squared_error"] / means["bound"]) ** 0.5,
        "coverage": means["covered"],
        "flagged": means["flagged"],
    }
    curves = compute_median_fitness_curves(runs, "gas")
    return results, pd.DataFrame(retrieval_metrics).reset_index(), estimates, curves


def _compute_metrics(rows: pd.DataFrame) -> pd.Series:
    errors = rows["estimate"] - rows["truth"]
    metrics = {
        "relative_error": np.mean(abs(errors) / rows["truth"]),
        "correlation": rows["estimate"].corr(rows["truth"]),
        "rmse": np.sqrt(np.mean(errors**2)),
    }
    return pd.Series(metrics)
