import jax
import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from experiments import bayesian_ndir, pca_bp_transformer
from experiments.config import ExperimentConfig

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.slow
def test_ndir_models_approach_true_law_rmse(tmp_path):
    bayesian_ndir.run_experiment(ExperimentConfig(tmp_path, 3))
    results = pd.read_csv(tmp_path / "results.csv", index_col=["split", "model"])
    assert 45 < results.loc[("paper", "25 °C curve"), "worst_percent"] < 55
    for split in ("paper", "inner temperature"):
        model_results = results.loc[split].loc[["Bayesian LM", "bayesian-mlp", "ndir"]]
        assert (model_results["over_floor"] < 1.3).all()
        assert (model_results["worst_percent"] < 4.56).all()
    assert {path.name for path in tmp_path.glob("*.png")} == {"errors.png", "training.png"}


@pytest.mark.slow
def test_transformer_experiment_ranks_models_and_writes_consistent_loadings(tmp_path):
    pca_bp_transformer.run_experiment(ExperimentConfig(tmp_path, 3))
    results = pd.read_csv(tmp_path / "results.csv", index_col="model")
    assert results.loc[["bayesian-mlp", "power-law"], "over_floor"].max() < 2
    assert results.loc["BP on 85% of the variance", "rmse"] > results.loc["BP", "rmse"]
    loadings = pd.read_csv(tmp_path / "loadings.csv", index_col="sensor")
    variances = pd.read_csv(tmp_path / "contributions.csv")["variance"]
    np.testing.assert_allclose((loadings**2).sum(), variances, rtol=1e-4)


def test_simulated_faults_match_gas_fractions_of_real_records(data):
    records = pd.read_csv(data / "transformer-gas" / "dgalab_589.csv", index_col="act")
    faults = np.repeat(np.arange(1, 7), 500)
    samples = gj.simulate.simulate_transformer(jax.random.key(0), faults)
    gas_names = [gas.lower() for gas in gj.simulate.OIL_GASES]
    simulated = pd.DataFrame(np.asarray(samples.concentrations), faults, gas_names)[records.columns]
    expected, actual = (
        table.div(table.sum(axis=1), axis=0).groupby(level=0).median()
        for table in (records, simulated)
    )
    np.testing.assert_allclose(actual, expected, atol=0.06)
    signal = jax.vmap(gj.simulate.transformer_array().response, (0, None))(
        samples.concentrations, {}
    )
    assert np.std(samples.responses / signal).item() == pytest.approx(0.01, rel=0.03)


def compute_median_rmse(method, train, test, targets, sensors):
    calibrator, samples = gj.METHODS[method](), gj.Samples(train[targets], train[sensors])
    errors = []
    for seed in range(5):
        pipeline = calibrator.fit_pipeline(samples, key=jax.random.key(seed))
        predictions = jax.vmap(pipeline.predict)(test[sensors].to_numpy())
        errors.append(
            np.sqrt(np.mean((predictions.clip(0) - test[targets].to_numpy()) ** 2, axis=0))
        )
    return np.median(errors, axis=0)


@pytest.mark.optimized
def test_bayesian_mlp_meets_rmse_limits_on_real_array(real_mixtures):
    rmse = compute_median_rmse(
        "bayesian-mlp", *real_mixtures, ["methane", "ethylene"], list(gj.datasets.SENSORS)
    )
    assert np.all(rmse < [2.3, 0.28])


@pytest.mark.optimized
def test_pca_mlp_meets_rmse_limit_on_real_spectra(data):
    table = gj.read_table(data / "nir" / "tecator.csv")
    assert (
        compute_median_rmse("pca-mlp", table[:172], table[172:], ["fat"], list(table)[:100]) < 0.45
    )
