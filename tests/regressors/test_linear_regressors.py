import jax
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import PolynomialFeatures

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")


def test_polynomial_matches_statsmodels():
    rng = np.random.default_rng(0)
    x, new_x = rng.uniform(1, 3, (80, 2)), rng.uniform(1, 3, (9, 2))
    weights = rng.integers(1, 4, 80)
    y = np.sin(x[:, 0] * x[:, 1]) + rng.normal(0, 0.1, 80)
    compute_terms = PolynomialFeatures(3).fit_transform
    expected = sm.WLS(y, compute_terms(x), weights).fit()
    fitted = gj.Polynomial(3).fit(gj.Rows(x, y[:, None], weights))
    prediction = expected.get_prediction(compute_terms(new_x))
    np.testing.assert_allclose(
        jax.vmap(fitted.predict)(new_x)[:, 0], prediction.predicted_mean, 1e-8
    )
    leverage = prediction.var_pred_mean / expected.scale
    np.testing.assert_allclose(jax.vmap(fitted.leverage)(new_x)[:, 0], leverage, 1e-6)


def test_polynomial_selects_the_degree_of_each_output():
    x = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    y = np.column_stack([x[:, 0] - x[:, 1], x[:, 0] * x[:, 1], x[:, 0] ** 3])
    assert gj.Polynomial().fit(gj.Rows(x, y)).degree.tolist() == [1, 2, 3]


def test_polynomial_fits_each_output_to_its_own_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1301, 2))
    y = np.sin(x @ rng.normal(size=(2, 4))) + rng.normal(0, 0.1, (len(x), 4))
    y[::3, 2] = np.nan
    fitted = gj.Polynomial(2).fit(gj.Rows(x, y, folds=gj.Folds.by_groups(np.arange(1301) % 17)))
    design = PolynomialFeatures(2).fit_transform(x)
    for actual, column in zip(jax.vmap(fitted.predict)(x).T, y.T, strict=True):
        expected = sm.OLS(column, design, missing="drop").fit().predict(design)
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_polynomial_rejects_too_many_terms():
    with pytest.raises(gj.InputError, match="limit is 600"):
        gj.Polynomial(3).fit(gj.Rows(np.ones((5, 40)), np.ones((5, 1))))


@pytest.fixture
def spectra():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(50, 6))
    x = sources @ rng.normal(size=(6, 120)) + rng.normal(0, 0.5, (50, 120))
    return x, sources[:, :1] + rng.normal(0, 0.2, (50, 1))


@pytest.mark.parametrize("components", [1, 4, 15])
def test_pls_matches_scikit_learn(spectra, components):
    x, y = spectra
    fitted = gj.PLS(components).fit(gj.Rows(x[:40], y[:40]))
    expected = PLSRegression(components).fit(x[:40], y[:40]).predict(x[40:])
    np.testing.assert_allclose(jax.vmap(fitted.predict)(x[40:]), expected, atol=1e-8)


def test_pls_selection_matches_scikit_learn_cross_validation(spectra):
    x, y = spectra
    folds = PredefinedSplit(np.arange(50) % 5)
    errors = [
        np.sum((cross_val_predict(PLSRegression(n), x, y, cv=folds) - y) ** 2) for n in range(1, 21)
    ]
    assert gj.PLS().fit(gj.Rows(x, y)).components[0] == 1 + np.argmin(errors)


def test_pls_with_many_inputs_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 1, (30, 200)), rng.normal(size=(30, 1))
    expected = PLSRegression(3).fit(x, y).predict(x + 1)
    np.testing.assert_allclose(gj.PLS(3).fit_rows(gj.Rows(x, y), None).predict(x + 1), expected)


def test_pls_handles_constant_and_collinear_inputs():
    x = np.linspace(0, 1, 20)[:, None] * [1, 1, 0, 2] + 0.1
    fitted = gj.PLS(4).fit(gj.Rows(x, 3 * x[:, :1]))
    np.testing.assert_allclose(jax.vmap(fitted.predict)(x), 3 * x[:, :1], atol=1e-10)
