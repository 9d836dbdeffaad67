import jax
import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from experiments import ga_rbf_spectra
from experiments.config import ExperimentConfig
from gasjax.spectra import Absorption, Measured, Spectrometer

pytestmark = pytest.mark.usefixtures("x64")

CHANNELS = np.linspace(5015, 4985, 97)
CELL_OPTIONS = {"resolution": 0.5, "cm": 100, "kelvin": 450}


@pytest.mark.parametrize(
    ("shape", "slit", "width", "cutoff"),
    [
        ("gaussian", "SLIT_GAUSSIAN", 0.5, 2),
        ("triangular", "SLIT_TRIANGULAR", 0.5, 2),
        ("sinc", "SLIT_MICHELSON", 1 / 1.206709, 50.5 * 0.5 / 1.206709),
        (lambda u: 1 / (1 + 4 * u**2), "SLIT_DISPERSION", 0.5, 5),
    ],
)
def test_instrument_line_shapes_match_hapi(hapi, gases, shape, slit, width, cutoff):
    absorption, x = Absorption(gases, 4950, 5050, 0.004), np.array([0.3, 0.02])
    transmittance = np.exp(-absorption.optical_depth(x, 450, 1, 100))
    grid, convolved, *_ = hapi.convolveSpectrum(
        absorption.wavenumbers, transmittance, width, cutoff, getattr(hapi, slit)
    )
    actual = Spectrometer(
        gases, CHANNELS, shape=shape, unit="percent", **CELL_OPTIONS
    ).transmittance(100 * x)
    assert actual.min() < 0.7
    np.testing.assert_allclose(actual, np.interp(CHANNELS, grid, convolved), atol=1e-3)


def test_zero_resolution_matches_the_direct_sum(gases):
    laser = Spectrometer(
        gases, CHANNELS, **CELL_OPTIONS | {"resolution": 0}, atm=0.3, baseline=None
    )
    sections = [gj.spectra.cross_section(lines, CHANNELS, 450, 0.3, 0.1) for lines in gases]
    expected = np.exp(-0.1 * sum(sections) * 100 * 0.3 * 101325 / (1.380649e-23 * 450) / 1e6)
    np.testing.assert_allclose(laser.response(np.array([0.1, 0.1]), {}), expected, atol=1e-3)


def test_saved_model_retrieves_from_absorbances_at_measured_temperatures(gases, tmp_path):
    settings = CELL_OPTIONS | {"absorbance": True, "unit": "ppm"}
    rng, truth = np.random.default_rng(0), np.array([[0.0, 0.0], [3e4, 1e4], [9e4, 1e3]])
    kelvins = [350.0, 400.0, 480.0]
    fixed_spectrometers = (
        Spectrometer(gases, CHANNELS, **settings | {"kelvin": t}) for t in kelvins
    )
    y = np.array(
        [
            spectrometer.response(np.r_[c, 0.1, -0.02], {})
            for spectrometer, c in zip(fixed_spectrometers, truth, strict=True)
        ]
    )
    y = np.vstack([y, y[1], y[1] + 0.02 * np.sin(CHANNELS)]) + rng.normal(0, 1e-4, (5, 97))
    y[3, 10:20] = np.nan
    table = pd.DataFrame(y, columns=CHANNELS).assign(T=[*kelvins, 400, 400])

    measured = Spectrometer(gases, CHANNELS, **settings | {"kelvin": Measured("T", 300, 500)})
    ranges = {"CO2": (0, 1e5), "H2O": (0, 2e4)}
    gj.known_model(measured, ranges, CHANNELS, {"T": (300, 500)}, noise=1e-4).save(tmp_path / "m")
    model = gj.load(tmp_path / "m")
    predictions = model.predict(table, level=0.9999)
    assert predictions["status"][:4].tolist() == ["ok", "ok", "ok", "missing input"]
    assert "poor fit" in predictions["status"][4]
    for gas, column in zip(ranges, truth[[0, 1, 2, 1]].T, strict=True):
        assert np.all(
            (predictions[f"{gas}_low"][:4] < column) & (column < predictions[f"{gas}_high"][:4])
        )
        assert np.all(predictions[f"{gas}_high"] - predictions[f"{gas}_low"] < 0.1 * ranges[gas][1])
    assert "without a calibration" in str(model.summary())


def test_calibrate_estimates_the_noise_and_refuses_mismatched_columns(gases):
    spectrometer, rng = Spectrometer(gases, CHANNELS, **CELL_OPTIONS), np.random.default_rng(0)
    c = rng.uniform(0, 0.05, (40, 2))
    y = jax.vmap(spectrometer.transmittance)(c) * rng.uniform(0.5, 1.5, (40, 1))
    table = pd.DataFrame(y + rng.normal(0, 1e-3, y.shape), columns=CHANNELS)
    table[["co2_x", "h2o_x"]] = c

    def calibrate_columns(targets, sensors, conditions=()):
        return gj.calibrate(
            table.assign(T=c[:, 0] ** 2),
            targets,
            sensors,
            conditions,
            method=gj.Invert(spectrometer),
        )

    summary = calibrate_columns(["co2_x", "h2o_x"], "4985:5015").summary()
    assert summary.parameters["value"].mean() == pytest.approx(1e-3, rel=0.05)
    assert (summary.validation["rmse"] < 1e-3).all()
    for roles, message in [
        ((["h2o_x", "co2_x"], CHANNELS), "gases in its order"),
        ((["co2_x", "h2o_x"], CHANNELS[::-1]), "another order"),
        ((["co2_x", "h2o_x"], CHANNELS[1:]), "97 channels, and 96 sensors"),
        ((["co2_x", "h2o_x"], CHANNELS, "T"), "conditions are"),
    ]:
        with pytest.raises(gj.InputError, match=message):
            calibrate_columns(*roles)
    with pytest.raises(gj.InputError, match="Celsius"):
        Spectrometer(gases, CHANNELS, **CELL_OPTIONS | {"kelvin": 25})


@pytest.mark.optimized
@pytest.mark.slow
def test_experiment_is_within_the_published_error_and_attains_the_cramer_rao_bound(tmp_path):
    ga_rbf_spectra.run_experiment(ExperimentConfig(tmp_path, 30), lines=None)
    results = pd.read_csv(tmp_path / "results.csv", index_col="model")
    assert set(results["lines"]) == {"synthetic lines"}
    assert np.all(results.loc["GA-RBF", "relative_error"] < [0.024, 0.084])
    retrieval = pd.read_csv(tmp_path / "retrieval.csv")
    assert retrieval["over_bound"].between(0.9, 1.1).all()
    assert retrieval["coverage"].between(0.93, 0.97).all()
    assert {path.name for path in tmp_path.glob("*.png")} == {"fitness.png", "parity.png"}
