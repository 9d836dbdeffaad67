import jax
import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from experiments import array_inversion
from experiments.array_inversion import published_results, recording_study, simulation_study
from experiments.config import ExperimentConfig

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.optimized
@pytest.mark.slow
def test_short_run_matches_published_rmse(tmp_path):
    array_inversion.run_experiment(ExperimentConfig(tmp_path, 25), recording=None)
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == ["gases", "snr", "model", "split", "gas", "rmse_mean", "rmse_sd"]
    assert len(results) == 48
    test_rows = pd.read_csv(tmp_path / "tables_2_4.csv").query("split == 'test'")
    test_rows = test_rows.query("model != 'log' or gases == 1")
    # The relative tolerance for 200 repeats, plus three standard errors of the mean of 25.
    tolerance = test_rows["model"].map(
        {"log": 0.1, "power": 0.04, "nonparametric": 0.04, "posterior": 0.02}
    )
    assert (
        abs(test_rows["ratio"] - 1)
        < tolerance + 3 * test_rows["rmse_sd"] / test_rows["rmse_mean"] / 5
    ).all()
    assert {path.name for path in tmp_path.glob("*.png")} == {"rmse.png", "curves.png"}


@pytest.mark.parametrize("gas_count", [1, 2])
@pytest.mark.optimized
def test_posterior_of_true_model_reaches_bayes_limit(gas_count):
    model = simulation_study.build_true_model(gas_count)
    samples = gj.simulate.noisy_samples(jax.random.key(0), model, gas_count, 100_000, 4.0)
    noise_sd = np.std(samples.responses, axis=0) / np.sqrt(5)
    limits = gj.Box([0] * gas_count, [500] * gas_count)
    fitted = gj.Invert(model, estimator="posterior").with_known_noise(noise_sd, limits)
    errors = fitted.estimate_many(samples.responses).value - samples.concentrations
    np.testing.assert_allclose(
        np.sqrt(np.mean(errors**2, axis=0)), published_results.BAYES_LIMITS[gas_count, 4], rtol=0.01
    )


@pytest.mark.slow
def test_recording_study_is_accurate_on_simulated_recording(tmp_path):
    rng = np.random.default_rng(0)
    levels = rng.uniform(0, [300, 20], (90, 2)).round(2) * (np.arange(90) % 3 > 0)[:, None]
    time = np.arange(9000.0)
    delayed_levels = [
        levels[np.maximum(time - delay, 0).astype(int) // 100, gas]
        for gas, delay in enumerate((17.82, 26.73))
    ]
    doses = np.column_stack(delayed_levels) @ (rng.uniform(size=(2, 16)) ** 2 * [[0.02], [0.3]])
    readings = 2000 * (1 + doses) ** 0.7 + rng.normal(0, 20, doses.shape)
    readings[:, 1] = rng.standard_cauchy(9000)
    for gas in ("CO", "methane"):
        table = np.column_stack([time, np.repeat(levels, 100, axis=0), readings])
        header = f"Time (seconds), {gas} conc (ppm), Ethylene conc (ppm), sensor readings"
        np.savetxt(
            tmp_path / f"ethylene_{gas}.txt", table, "%.2f", "  ", header=header, comments=""
        )
    results = recording_study.compute_results(ExperimentConfig(None, 1), tmp_path).merge(
        published_results.RECORDING_RMSE, how="left"
    )
    assert results["paper_rmse"].count() == 32
    spans = np.where(results["gas"] == "ethylene", 20, 300)
    assert np.isfinite(results["rmse"]).all()
    # The log and power laws are misspecified for this array, so only the others must be accurate.
    assert (results["rmse"] < 0.05 * spans)[~results["model"].isin(["log", "power"])].all()
