import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import gasjax as gj
from gasjax.analysis import information

GASES, SENSORS = ["g1", "g2"], [f"s{n}" for n in range(8)]
NOISE = 0.4 * np.array([1, 1, 2, 0.5, 1, 0.3, 1, 1])


def simulate_readings(c, seed):
    with jax.enable_x64(True):
        noise_free = jax.vmap(gj.simulate.power_law_array().response, (0, None))(np.asarray(c), {})
    y = np.asarray(noise_free) + NOISE * np.random.default_rng(seed).normal(size=noise_free.shape)
    return pd.DataFrame(np.hstack([c, y]), columns=GASES + SENSORS)


def sample_mixtures(row_count, seed):
    return np.random.default_rng(seed).uniform(0, 500, (row_count, 2))


@pytest.fixture(scope="module")
def model():
    return gj.calibrate(
        simulate_readings(sample_mixtures(1000, 0), 0), GASES, SENSORS, method="power-law"
    )


def test_cramer_rao_bound_matches_monte_carlo(model):
    at = {"g1": 250.0, "g2": 250.0}
    for _, (gas, level, error) in model.best_errors(4, at).query("concentration > 50").iterrows():
        c = np.tile(list((at | {gas: level}).values()), (2000, 1))
        assert model.predict(simulate_readings(c, 1))[gas].std() == pytest.approx(error, rel=0.1)


def test_cross_sensitivities_match_the_true_jacobian(model, x64):
    expected = jax.jacfwd(gj.simulate.power_law_array().response)(np.array([100.0, 300.0]), {})
    np.testing.assert_allclose(
        model.cross_sensitivities({"g1": 100, "g2": 300}), expected, atol=2e-3
    )
    with pytest.raises(gj.InputError, match="no column 'g3'"):
        model.cross_sensitivities({"g3": 1})


def test_best_sensors_minimize_the_test_error(model, monkeypatch):
    test = simulate_readings(50 + 0.9 * sample_mixtures(1500, 2), 2)

    def compute_rmse(kept):
        actual = model.predict(test.assign(**dict.fromkeys(set(SENSORS) - set(kept), np.nan)))
        return np.sqrt(np.mean((actual[GASES] - test[GASES]).to_numpy() ** 2))

    kept = model.best_sensors(3).loc["kept", "sensors"]
    assert compute_rmse(kept) < 1.05 * min(map(compute_rmse, itertools.combinations(SENSORS, 3)))
    monkeypatch.setattr(information, "MAX_SUBSETS", 1)
    assert model.best_sensors(3).loc["kept", "sensors"] == kept


@pytest.mark.optimized
def test_designed_mixtures_give_a_lower_error_than_random_ones(x64):
    truth = gj.simulate.power_law_array()
    grid = sample_mixtures(300, 5)

    def compute_error(table):
        fitted = gj.Invert(gj.PowerLaw()).fit(gj.Samples(table[GASES], table[SENSORS]))
        actual, expected = (
            jax.vmap(m.response, (0, None))(grid, {}) for m in (fitted.model, truth)
        )
        return np.mean(((actual - expected) / NOISE[None]) ** 2)

    designed_errors, random_errors = [], []
    for seed in range(8):
        initial_table = simulate_readings(
            np.vstack([[0, 0], [500, 500], sample_mixtures(10, seed)]), seed
        )
        design = gj.calibrate(initial_table, GASES, SENSORS, method="power-law").next_mixtures(12)
        for errors, c in (
            (designed_errors, design.to_numpy()),
            (random_errors, sample_mixtures(12, 100 + seed)),
        ):
            errors.append(
                compute_error(pd.concat([initial_table, simulate_readings(c, 200 + seed)]))
            )
    assert np.mean(designed_errors) < 0.9 * np.mean(random_errors)


def test_design_for_a_linear_law_uses_the_range_endpoints():
    table = pd.DataFrame(
        {"c": np.linspace(0, 10, 9), "y": np.linspace(1, 5, 9) + np.resize([0.01, -0.01], 9)}
    )
    design = gj.calibrate(table, "c", "y", method="linear").next_mixtures(4)
    assert design["c"].tolist() == [0, 0, 10, 10]
    with pytest.raises(gj.InputError, match="needs a model of the response"):
        gj.calibrate(table, "c", "y", method="polynomial").best_errors()
