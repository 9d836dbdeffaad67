import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import gasjax as gj


def compute_ratio(inputs, zero, span, absorptivity, exponent, zero_drift, span_drift):
    ppm, celsius = inputs
    dose, delta_t = absorptivity * ppm * 298.15 / (celsius + 273.15), celsius - 25
    absorbed = (span + span_drift * delta_t) * (1 - np.exp(-(dose**exponent)))
    return (zero - absorbed) * np.exp(zero_drift * delta_t)


def simulate_table(seed):
    with jax.enable_x64(True):
        samples = jax.tree.map(np.asarray, gj.simulate.simulate_ndir(jax.random.key(seed)))
    columns = {"co2": samples.concentrations[:, 0], "ratio": samples.responses[:, 0]}
    return pd.DataFrame(columns | samples.conditions)


def calibrate_ndir(table, conditions="T", **options):
    return gj.calibrate(table, "co2", "ratio", conditions, method="ndir", **options)


@pytest.fixture(scope="module")
def table():
    return simulate_table(0)


@pytest.fixture(scope="module")
def model(table):
    return calibrate_ndir(table)


def test_simulator_has_the_documented_absorption_and_noise(table):
    ratios = table.groupby(["T", "co2"])["ratio"]
    assert (ratios.size() == 10).all()
    assert ratios.mean()[25, 3000] / ratios.mean()[25, 0] == pytest.approx(0.6, abs=0.002)
    assert np.sqrt(ratios.var().mean()) == pytest.approx(3e-4, rel=0.1)


def test_parameters_and_errors_match_scipy(table, model):
    start = [1, 0.5, 3e-4, 1, 0, 0]
    expected, covariance = scipy.optimize.curve_fit(
        compute_ratio, table[["co2", "T"]].to_numpy().T, table["ratio"], start
    )
    parameters = model.summary().parameters.loc["ratio"].drop("noise")
    errors = np.sqrt(np.diag(covariance))
    assert np.all(abs(parameters["value"] - expected) < 0.01 * errors)
    np.testing.assert_allclose(parameters["error"], errors, rtol=1e-3)


def test_intervals_cover_at_every_level_and_blanks_are_ok(model):
    test_table = pd.concat([simulate_table(seed) for seed in range(1, 5)], ignore_index=True)
    predictions = model.predict(test_table)
    is_covered = test_table["co2"].between(predictions["co2_low"], predictions["co2_high"])
    assert is_covered.groupby(test_table["co2"]).mean().min() > 0.9
    assert is_covered.mean() < 0.98
    assert (predictions["status"] == "ok").mean() > 0.998
    out_of_range = model.predict(pd.DataFrame({"ratio": [1.05, 0.5, 0.3], "T": 25}))
    assert out_of_range["status"].str.contains("extrapolated").all()


def test_temperature_unit_must_be_declared_and_does_not_change_predictions(table, model):
    kelvin = table.assign(T=table["T"] + 273.15)
    with pytest.raises(gj.InputError, match=r"row 0: 288.15 is not .* celsius.*looks like kelvin"):
        calibrate_ndir(kelvin)
    with pytest.raises(gj.InputError, match="looks like celsius"):
        calibrate_ndir(table, temperature=gj.Temperature("T", "kelvin"))
    with pytest.raises(gj.InputError, match="Convert it to celsius"):
        model.predict(kelvin)
    fahrenheit = table.assign(T=table["T"] * 1.8 + 32)
    fahrenheit_model = calibrate_ndir(fahrenheit, temperature=gj.Temperature(unit="fahrenheit"))
    pd.testing.assert_frame_equal(
        fahrenheit_model.predict(fahrenheit), model.predict(table), atol=1e-2
    )
    assert "'T' was taken as the temperature, in fahrenheit" in str(fahrenheit_model.summary())


def test_implausible_temperature_fails_a_fit_and_gives_one_nan_prediction(table, model):
    with_outlier = table.assign(T=table["T"].mask(table.index == 7, -150))
    with pytest.raises(gj.InputError, match=r"row 7: -150.* marks a missing value"):
        calibrate_ndir(with_outlier)
    predictions = model.predict(with_outlier)
    assert list(predictions.index[predictions["co2"].isna()]) == [7]
    assert "extrapolated" in predictions["status"][7]


def test_array_api_returns_nan_for_kelvin_given_as_celsius(x64):
    sensor = gj.simulate.ndir_sensor()
    assert np.isnan(sensor.response(np.array([400.0]), {"T": 298.15})).all()


def test_additional_conditions_get_drift_terms(table):
    pascal = np.random.default_rng(0).uniform(95e3, 105e3, len(table))
    table = table.assign(P=pascal, ratio=table["ratio"] * np.exp(2e-6 * (pascal - 1e5)))
    with pytest.raises(gj.InputError, match="which of the conditions"):
        calibrate_ndir(table, ["T", "P"])
    with pytest.raises(gj.InputError, match="'t' is not among"):
        calibrate_ndir(table, ["T", "P"], temperature=gj.Temperature("t"))
    summary = calibrate_ndir(table, ["T", "P"], temperature=gj.Temperature("T")).summary()
    assert summary.parameters.loc[("ratio", "zero_drift[P]"), "value"] == pytest.approx(2e-6, 0.02)
    assert summary.validation.loc["co2", "rmse"] < 3.3


def test_method_without_a_temperature_rejects_the_option(table):
    with pytest.raises(gj.InputError, match="treats all conditions alike"):
        gj.calibrate(table, "co2", "ratio", "T", method="pls", temperature=gj.Temperature("T"))
