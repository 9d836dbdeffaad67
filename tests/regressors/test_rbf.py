import jax
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, NEW_X = RNG.uniform(-1, 1, (2, 60, 2)) * [1, 100]
SCALE = X.std(axis=0) * 2**0.5


def compute_surface(x):
    return np.sin(2 * x[:, :1]) + (x[:, 1:] / 100) ** 2


def fit_and_predict(spec, y, x=X):
    return jax.vmap(spec.fit(gj.Rows(x, y)).predict)(NEW_X)


@pytest.mark.parametrize(("spread", "smoothing"), [(0.4, 0.0), (1.5, 1e-3)])
def test_a_centre_at_each_row_matches_scipy(spread, smoothing):
    y = np.hstack([compute_surface(X), X[:, :1]]) + np.random.default_rng(1).normal(
        0, 0.05, (60, 2)
    )
    interpolator = RBFInterpolator(
        X / SCALE,
        y,
        kernel="gaussian",
        epsilon=np.log(2) ** 0.5 / spread,
        degree=0,
        smoothing=smoothing,
    )
    actual = fit_and_predict(gj.RBF("all", spread, smoothing), y)
    np.testing.assert_allclose(actual, interpolator(NEW_X / SCALE), atol=1e-3)


def test_given_centres_match_least_squares():
    centres = X[:7] * 0.9

    def build_design(x):
        return np.c_[np.exp(-((0.8325546 * cdist(x / SCALE, centres / SCALE)) ** 2)), np.ones(60)]

    expected = build_design(NEW_X) @ np.linalg.lstsq(build_design(X), compute_surface(X))[0]
    np.testing.assert_allclose(
        fit_and_predict(gj.RBF(centres, 1.0, 0.0), compute_surface(X)), expected, atol=1e-5
    )


def test_few_centres_fit_a_noisy_surface_in_any_row_order():
    x = np.random.default_rng(2).uniform(-1, 1, (400, 2)) * [1, 100]
    y = compute_surface(x) + np.random.default_rng(3).normal(0, 0.1, (400, 1))
    fitted = gj.RBF(25).fit(gj.Rows(x, y))
    assert fitted.report_parameters()["units"].value[0] <= 25
    predictions = jax.vmap(fitted.predict)(NEW_X)
    assert np.std(predictions - compute_surface(NEW_X)) < 0.04
    np.testing.assert_allclose(
        fit_and_predict(gj.RBF(25), y[::-1], x[::-1]), predictions, atol=1e-6
    )


def test_training_improves_the_result_of_the_genetic_search():
    searched = gj.GeneticRBF(trainer=None).fit(gj.Rows(X, compute_surface(X)))
    residuals = jax.vmap(searched.predict)(X) - compute_surface(X)
    assert searched.best[0, -1].item() == pytest.approx(
        abs(residuals).sum().item() / compute_surface(X).std()
    )
    assert np.all(np.diff(searched.best[0]) <= 0)
    trained = fit_and_predict(
        gj.GeneticRBF(trainer=gj.LevenbergMarquardt(patience=0)), compute_surface(X)
    )
    assert np.std(trained - compute_surface(NEW_X)) < 0.2 * np.std(residuals)
