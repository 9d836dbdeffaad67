import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")


def test_intervals_are_conformal_quantiles_of_held_out_errors(mixtures):
    c, y = mixtures[["co"]].to_numpy(), mixtures[["a", "b"]].to_numpy()
    fitted = gj.Regress(gj.Polynomial(1), [gj.Standardize()]).fit(gj.Samples(c, y))
    held_out = cross_val_predict(LinearRegression(), y, c, cv=PredefinedSplit(np.arange(80) % 5))
    absolute_errors = np.sort(np.abs(held_out - c)[:, 0])
    estimate = fitted.estimate(y[0], level=0.9)
    assert estimate.value[0].item() == pytest.approx(
        LinearRegression().fit(y, c).predict(y[:1]).item()
    )
    assert (estimate.high - estimate.value)[0].item() == pytest.approx(
        absolute_errors[int(np.ceil(0.9 * 81)) - 1]
    )
    high_level_estimate = fitted.estimate(y[0], level=0.9999)
    assert absolute_errors[-1] <= (high_level_estimate.high - estimate.value)[0] < np.inf


def test_each_target_is_fitted_on_its_non_missing_rows(mixtures):
    c, y = mixtures[["co", "no2"]].to_numpy(copy=True), mixtures[["a", "b"]].to_numpy()
    c[::2, 0] = c[1::2, 1] = np.nan
    value = gj.Regress(gj.Polynomial(1)).fit(gj.Samples(c, y)).estimate(y[0]).value
    for gas, rows in enumerate((slice(1, None, 2), slice(0, None, 2))):
        assert value[gas].item() == pytest.approx(
            LinearRegression().fit(y[rows], c[rows, gas]).predict(y[:1])[0]
        )


def test_reading_outside_the_applicability_domain_is_flagged(mixtures):
    y = mixtures[["a", "b", "c", "d"]].to_numpy()
    fitted = gj.Regress(gj.PLS()).fit(gj.Samples(mixtures[["co", "no2"]], y))
    assert not fitted.estimate_many(y).status.any()
    assert (
        fitted.estimate(y.mean(axis=0) + np.array([0, 0.8, 0, -0.8])).status == gj.Status.POOR_FIT
    )
