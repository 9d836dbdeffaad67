import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import gasjax as gj
from experiments import mpso_svr_ammonia
from experiments.config import ExperimentConfig
from experiments.mpso_svr_ammonia import measurements
from gasjax.laws.electrode import compute_ammonia_fraction


def test_ammonia_fraction_matches_tabulated_values():
    """Percent of un-ionized ammonia in fresh water, at (pH, °C)."""
    for (ph, celsius), percent in {(8, 25): 5.38, (9, 20): 28.4, (7, 10): 0.186}.items():
        assert 100 * compute_ammonia_fraction(ph, celsius + 273.15) == pytest.approx(
            percent, rel=0.005
        )


def simulate_table(seed, solutions=None):
    with jax.enable_x64(True):
        key = jax.random.key(seed)
        solutions = measurements.sample_solutions(key, 1000) if solutions is None else solutions
        samples = measurements.simulate_readings(jax.random.fold_in(key, 1), solutions)
        columns = {"nh3": samples.concentrations[:, 0], "mv": samples.responses[:, 0]}
        return pd.DataFrame(jax.tree.map(np.asarray, columns | samples.conditions))


@pytest.mark.parametrize(("method", "max_error_ratio"), [("electrode", 1.2), ("svr", 2.0)])
@pytest.mark.optimized
def test_default_error_approaches_the_noise_floor(method, max_error_ratio):
    table, test_table = simulate_table(0, measurements.STANDARDS), simulate_table(1)
    model = gj.calibrate(table, "nh3", "mv", ["T", "pH"], method=method)
    assert ("sensing ammonia" in str(model.summary())) == (method == "electrode")
    predictions = model.predict(test_table)
    noise_floor = 20 / np.sqrt(3 * 20) / (20 * 0.97 * 59.16)  # filtered noise / slope
    assert (
        np.sqrt(np.mean(np.log10(predictions["nh3"] / test_table["nh3"]) ** 2))
        < max_error_ratio * noise_floor
    )
    assert test_table["nh3"].between(predictions["nh3_low"], predictions["nh3_high"]).mean() > 0.92
    assert (predictions["status"] == "ok").mean() > 0.99


def test_fit_with_interferent_and_blanks_matches_scipy():
    def compute_potential(inputs, standard, slope, floor, selectivity):
        return standard + slope * np.log10(inputs[0] + selectivity * inputs[1] ** 0.5 + floor)

    rng, true_parameters = np.random.default_rng(0), (200, 58, 2e-6, 1e-3)
    c, calcium = np.resize([0, *np.geomspace(1e-6, 1e-2, 9)], 70), 10 ** rng.uniform(-7, -3, 70)
    table = pd.DataFrame(
        {"k": c, "ca": calcium, "mv": compute_potential((c, calcium), *true_parameters)}
    )
    table["mv"] += rng.normal(0, 0.3, 70)
    law = gj.ElectrodeLaw(interferents=["ca"], charge_ratios=[0.5])
    model = gj.calibrate(table, "k", "mv", "ca", method=gj.Invert(law), log=True)
    expected, covariance = scipy.optimize.curve_fit(
        compute_potential, (c, calcium), table["mv"], true_parameters
    )
    parameters = (
        model.summary().parameters.loc["mv"].loc[["standard", "slope", "floor", "selectivity[ca]"]]
    )
    np.testing.assert_allclose(
        parameters, np.column_stack([expected, np.diag(covariance) ** 0.5]), 1e-3
    )
    estimates = model.predict(table)
    assert table["k"].between(estimates["k_low"], estimates["k_high"]).mean() > 0.88
    assert (estimates["status"] == "ok").all()


def test_unassigned_condition_and_wrong_temperature_unit_are_rejected():
    table = simulate_table(0, measurements.STANDARDS).rename(columns={"pH": "acid"})
    with pytest.raises(gj.InputError, match="no term for the condition 'acid'"):
        gj.calibrate(
            table, "nh3", "mv", ["T", "acid"], method="electrode", temperature=gj.Temperature("T")
        )
    with pytest.raises(gj.InputError, match="looks like kelvin"):
        gj.calibrate(
            table.assign(T=table["T"] + 273, ph=table["acid"]),
            "nh3",
            "mv",
            ["T", "ph"],
            method="electrode",
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lead_estimates_in_real_soils_agree_with_atomic_absorption(data):
    def read_wide_table(name, index):
        long_table = pd.read_csv(data / "electrodes" / name, sep="\t")
        return long_table.pivot(index=index, columns="ISEID", values="emf")

    standards = read_wide_table("Lead_calibration.txt", "log10x")
    model = gj.calibrate(
        standards.assign(pb=10**standards.index), "pb", ["1", "2", "3"], method="electrode"
    )
    predictions = model.predict(read_wide_table("Lead_experimentalBasic.txt", "SampleID"))
    reference = pd.read_csv(data / "electrodes" / "aas.txt", sep="\t", index_col="Sample")["AAS"]
    assert np.sqrt(np.mean(np.log10(predictions["pb"] / reference).to_numpy() ** 2)) <= 0.28


@pytest.mark.slow
def test_ammonia_experiment_reaches_the_expected_errors(tmp_path, x64):
    mpso_svr_ammonia.run_experiment(ExperimentConfig(tmp_path, 2), generations=3)
    results = pd.read_csv(tmp_path / "results.csv", index_col="model")
    assert results.loc["electrode", "over_floor"] < 1.2
    assert results.loc["svr", "worst_percent_of_six"] < 3
    filters = pd.read_csv(tmp_path / "filters.csv", index_col="filter")["rms_mv"]
    np.testing.assert_allclose(filters, 20 / np.sqrt([3, 60, 60, 60]), rtol=0.05)
