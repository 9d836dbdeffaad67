"""Heteroscedastic noise, replicates, limits and the robust loss, against simulation."""

import numpy as np
import pandas as pd
import pytest

import gasjax as gj

parametrize_methods = pytest.mark.parametrize("method", ["linear", "pls"])


def simulate_table(seed, c, noise):
    c = np.asarray(c, float)[:, None]
    y = c * [1, 2, 0.5] + noise(c) * np.random.default_rng(seed).normal(size=(len(c), 3))
    return pd.DataFrame(y, columns=["x", "y", "z"]).assign(c=c)


def calibrate_simulated(method, noise, row_count=400, **options):
    table = simulate_table(0, np.random.default_rng(0).uniform(0, 100, row_count), noise)
    return gj.calibrate(table, "c", "x:z", method=method, **options)


def compute_coverage(predictions, truth):
    return np.mean((predictions["c_low"] <= truth) & (truth <= predictions["c_high"]))


@parametrize_methods
def test_intervals_and_limits_hold_under_heteroscedastic_noise(method):
    def compute_noise(c):
        return 0.5 + 0.05 * c

    model = calibrate_simulated(method, compute_noise)
    for level in (0, 50, 95):
        predictions = model.predict(simulate_table(1, [level] * 3000, compute_noise))
        assert 0.91 < compute_coverage(predictions, level) < 0.995
        assert (predictions["status"] != "ok").mean() < 0.02
    limits = model.limits().loc["c"]
    blanks, at_detection_limit = (
        model.predict(simulate_table(2, [c] * 3000, compute_noise))["c"]
        for c in (0, limits["detection"])
    )
    assert np.mean(blanks > limits["decision"]) < 0.08
    assert limits["decision"] < 2 * blanks.quantile(0.95)
    assert np.mean(at_detection_limit < limits["decision"]) < 0.08


@parametrize_methods
@pytest.mark.parametrize("shared_fraction", [0.0, 0.9])
def test_pooling_reduces_only_the_independent_noise(method, shared_fraction):
    model = calibrate_simulated(method, lambda c: 2.0)
    sample = np.repeat(np.arange(600), np.resize([6, 9, 1], 600))
    shared_readings = simulate_table(
        1, np.linspace(5, 95, 600), lambda c: 2 * shared_fraction**0.5
    ).iloc[sample]
    table = (
        simulate_table(2, 0 * sample, lambda c: 2 * (1 - shared_fraction) ** 0.5)
        + shared_readings.to_numpy()
    )
    table = table.assign(id=sample).sample(frac=1, random_state=0)
    pooled, unpooled = model.predict(table, replicates="id"), model.predict(table)
    assert 0.92 < compute_coverage(pooled, table["c"]) < 0.998
    ratio = (pooled["c_high"] - pooled["c_low"]) / (unpooled["c_high"] - unpooled["c_low"])
    np.testing.assert_allclose(ratio[table["id"] % 3 == 2], 1, rtol=1e-6)
    assert 0.85 < ratio.median() < 1 if shared_fraction else ratio.median() < 0.65


@parametrize_methods
def test_outliers_are_listed_and_excluded_by_the_robust_fit(method):
    table = simulate_table(0, np.random.default_rng(0).uniform(0, 100, 400), lambda c: 1.0)
    outlier_rows = table.index[table["c"] > 60][:8]
    clean = gj.calibrate(table, "c", "x:z", method=method)
    assert clean.summary().dominating.empty
    table.loc[outlier_rows, ["x", "y", "z"]] *= 0.02
    non_robust, robust = (
        gj.calibrate(table, "c", "x:z", method=method, robust=r) for r in (False, True)
    )
    assert set(non_robust.summary().dominating.index) == set(outlier_rows)
    assert "set 8 of 400 rows aside" in str(robust.summary())
    test_table = simulate_table(1, np.linspace(0, 100, 50), lambda c: 1.0)
    expected = clean.predict(test_table).iloc[:, :3]
    np.testing.assert_allclose(robust.predict(test_table).iloc[:, :3], expected, atol=0.1)
    assert abs(non_robust.predict(test_table)["c"] - expected["c"]).max() > 1
