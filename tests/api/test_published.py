"""Agreement with published results, and accuracy on real data."""

import jax
import pandas as pd
import pytest

import gasjax as gj
from experiments import real_data
from experiments.real_data import jobs


def predict_classical(data, name, target, sensor, reading, level):
    model = gj.calibrate(gj.read_table(data / "classical" / name), target, sensor, method="linear")
    return model.predict(pd.DataFrame({sensor: [reading]}), level).iloc[0]


def test_arsenic_interval_matches_published_values(data):
    estimate = predict_classical(data, "arsenic.csv", "actual", "measured", 3, 0.9)
    assert estimate.iloc[:3].tolist() == pytest.approx([2.9314, 2.6040, 3.2589], abs=5e-5)


def test_crystal_standard_error_matches_published_value(data):
    estimate = predict_classical(data, "crystal.csv", "time", "weight", 5, 0.95)
    t_for_12_dof = 2.17881283
    assert (estimate["time_high"] - estimate["time"]) / t_for_12_dof == pytest.approx(
        2.211698, abs=1e-6
    )


def test_din_32645_interval_matches_published_value(data):
    estimate = predict_classical(data, "din32645.csv", "x", "y", 3500, 0.99)
    assert estimate["x_high"] - estimate["x"] == pytest.approx(0.07434, abs=5e-6)


def test_din_32645_limits_match_published_values(data):
    model = gj.calibrate(
        gj.read_table(data / "classical" / "din32645.csv"), "x", "y", method="linear"
    )
    limits = model.limits(alpha=0.01).loc["x"]
    assert limits["decision"] == pytest.approx(0.0698, abs=5e-5)
    assert limits["detection"] == pytest.approx(0.14, abs=5e-3)
    assert limits["quantification"] == pytest.approx(0.212, abs=5e-4)


def test_nasturtium_replicates_match_published_values(data):
    class Logistic(gj.AbstractLaw):
        top: float = gj.param(1000.0, linear=True)
        middle: float = gj.param(0.0)
        steepness: float = gj.param(1.0, lower=0)

        def response(self, c, conditions):
            return self.top * jax.nn.sigmoid(-self.middle - self.steepness * jax.numpy.log(c[0]))

    table = gj.read_table(data / "classical" / "nasturtium.csv")
    model = gj.calibrate(table, "conc", "weight", method=gj.Invert(Logistic()))
    readings = pd.DataFrame({"weight": [309, 296, 419], "pot": "a"})
    estimate = model.predict(readings, replicates="pot").iloc[0]
    assert estimate["conc"] == pytest.approx(2.263854, abs=2e-5)
    # The published 1.68889 to 2.83882 pools the degrees of freedom, but keeps the calibration's
    # variance of 3086.84. With the replicates' it is 3159.01.
    expected_width = (2.83882 - 1.68889) * (3159.01 / 3086.84) ** 0.5
    assert estimate["conc_high"] - estimate["conc_low"] == pytest.approx(expected_width, abs=1e-4)


@pytest.mark.parametrize("method", ["linear", "pls"])
def test_real_co2_readings_above_the_range_are_flagged(data, method):
    assert real_data.compute_extrapolation_flag_rate(jobs.load_ndir(data, 0.6), method) >= 0.95


@pytest.mark.filterwarnings("ignore:Validation does not show")
def test_coverage_and_recalibration_hold_on_real_recordings(data):
    no2, ozone = jobs.load_air_quality(data, "NO2(GT)"), jobs.load_alphasense(data)
    assert len(no2.train) + len(no2.test) == 7393
    for job, method in ((ozone, "linear"), (no2, "polynomial")):
        model, (target,) = job.calibrate(method), job.targets
        predictions = model.predict(job.test, 0.9)
        assert (
            job.test[target]
            .between(predictions[f"{target}_low"], predictions[f"{target}_high"])
            .mean()
            >= 0.85
        )
    assert real_data.evaluate_recalibration(no2, model)["RMSE with it"] <= 32


def test_faulty_sensor_of_the_real_array_is_detected(real_mixtures):
    train, _ = real_mixtures
    assert gj.faulty_sensors(train, ["methane", "ethylene"], gj.datasets.SENSORS) == ["s2"]
