"""The trainers, compared with closed forms, scikit-learn and plain NumPy loops."""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from sklearn.linear_model import ARDRegression, BayesianRidge

import gasjax as gj
from gasjax.regressors import network_problem
from gasjax.regressors.mlp.network import Network
from gasjax.regressors.network_problem import NetworkProblem

pytestmark = pytest.mark.usefixtures("x64")
TIGHT_CONVERGENCE = {"tolerance": 1e-22, "max_steps": 2000, "patience": 0}


def make_linear_data(row_count, input_count, noise=(0.3,)):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, input_count))
    design = np.column_stack([x, np.ones(row_count)])
    weights = rng.normal(size=(input_count + 1, len(noise))) / np.sqrt(input_count)
    return x, design, design @ weights + noise * rng.normal(size=(row_count, len(noise)))


@eqx.filter_jit
def train_linear_model(trainer, x, y, holdout_weights=None):
    """Train a network without a hidden layer, which is a linear model."""
    network, holdout_weights = (
        Network((x.shape[1], y.shape[1])),
        0 * y if holdout_weights is None else holdout_weights,
    )
    problem = NetworkProblem.from_rows(network, x, y, 1 - holdout_weights, holdout_weights)
    return trainer.train(problem, np.zeros(network.weight_count))


def compute_log_evidence(design, y, alpha, beta):
    covariance = (design / (2 * alpha)) @ design.T + np.eye(len(y)) / (2 * beta)
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(y)


@pytest.mark.parametrize(("row_count", "input_count", "noise"), [(60, 5, 0.3), (40, 45, 1.0)])
def test_bayesian_linear_model_matches_closed_form_and_scikit_learn(row_count, input_count, noise):
    x, design, y = make_linear_data(row_count, input_count, (noise,))
    result = train_linear_model(gj.Bayesian("shared", **TIGHT_CONVERGENCE), x, y)
    (alpha,), (beta,), (gamma,) = (getattr(result.posterior, n) for n in ("alpha", "beta", "gamma"))
    assert result.stop == gj.Stop.CONVERGED

    optimum = scipy.optimize.minimize(
        lambda p: -compute_log_evidence(design, y[:, 0], *np.exp(p)), [0, 0]
    )
    np.testing.assert_allclose([alpha, beta], np.exp(optimum.x), rtol=1e-4)
    np.testing.assert_allclose(result.posterior.log_evidence, -optimum.fun, rtol=1e-8)
    curvatures = beta * np.linalg.eigvalsh(design.T @ design)
    np.testing.assert_allclose(gamma, np.sum(curvatures / (curvatures + alpha)), rtol=1e-8)

    ridge = BayesianRidge(max_iter=5000, tol=1e-12, fit_intercept=False, compute_score=True)
    ridge.fit(design, y[:, 0])
    np.testing.assert_allclose([2 * alpha, 2 * beta], [ridge.lambda_, ridge.alpha_], rtol=1e-4)
    np.testing.assert_allclose(result.weights, ridge.coef_, atol=1e-5)
    np.testing.assert_allclose(result.posterior.log_evidence, ridge.scores_[-1], atol=1e-3)
    root = result.posterior.root
    np.testing.assert_allclose(root.T @ root, ridge.sigma_, atol=1e-6)


def test_relevance_priors_match_scikit_learn():
    x, design, _ = make_linear_data(80, 4)
    y = design @ [1.0, -0.5, 0, 0, 0.7] + np.random.default_rng(1).normal(0, 0.2, 80)
    result = train_linear_model(gj.Bayesian("input", **TIGHT_CONVERGENCE), x, y[:, None])
    reference = ARDRegression(max_iter=5000, tol=1e-12, fit_intercept=False, threshold_lambda=1e12)
    reference.fit(design, y)
    np.testing.assert_allclose(result.weights, reference.coef_, atol=1e-3)
    np.testing.assert_allclose(2 * result.posterior.beta, reference.alpha_, rtol=1e-3)
    assert result.posterior.alpha[2:4].min() > 100 * result.posterior.alpha[:2].max()


def test_noise_of_each_output_maximizes_evidence():
    x, design, y = make_linear_data(50, 3, noise=(0.05, 0.5))
    result = train_linear_model(gj.Bayesian("shared", **TIGHT_CONVERGENCE), x, y).posterior

    def compute_cost(logs):
        alpha, *betas = np.exp(logs)
        return -sum(compute_log_evidence(design, y[:, i], alpha, betas[i]) for i in (0, 1))

    optimum = scipy.optimize.minimize(compute_cost, [0, 3, 0])
    np.testing.assert_allclose([*result.alpha, *result.beta], np.exp(optimum.x), rtol=1e-4)
    np.testing.assert_allclose(result.log_evidence, -optimum.fun, rtol=1e-8)


@pytest.mark.parametrize(
    "trainer",
    [gj.LevenbergMarquardt(1e-14, patience=0), gj.Backpropagation(patience=0), gj.Adam(patience=0)],
    ids=lambda trainer: type(trainer).__name__,
)
def test_unregularized_trainers_reach_least_squares_solution(trainer):
    x, design, y = make_linear_data(60, 5, noise=(0.3, 0.1))
    result = train_linear_model(trainer, x, y)
    weights, squares, *_ = np.linalg.lstsq(design, y)
    np.testing.assert_allclose(result.weights, weights.T.ravel(), atol=1e-6)
    np.testing.assert_allclose(result.mean_square, squares / 60, rtol=1e-9)
    assert result.stop == gj.Stop.CONVERGED
    assert not result.history


def test_backpropagation_matches_numpy_momentum_loop():
    x, design, y = make_linear_data(30, 2)
    result = train_linear_model(
        gj.Backpropagation(0.1, 0.5, max_steps=20, patience=0, history=True), x, y
    )
    weights, change, errors = np.zeros(3), np.zeros(3), []
    for _ in range(20):
        residuals = design @ weights - y[:, 0]
        errors.append(np.mean(residuals**2))
        change = 0.5 * change - 0.1 * 2 * residuals @ design / 30
        weights = weights + change
    np.testing.assert_allclose(result.history["mean_square"][:, 0], errors, rtol=1e-10)
    assert (result.stop, result.steps) == (gj.Stop.OUT_OF_STEPS, 20)


def test_divergence_stops_as_non_finite():
    x, _, y = make_linear_data(30, 2)
    assert train_linear_model(gj.Backpropagation(50.0, patience=0), x, y).stop == gj.Stop.NON_FINITE


def test_early_stopping_restores_weights_with_lowest_held_out_error():
    x, design, y = make_linear_data(60, 35, noise=(1.0,))
    holdout_weights = (np.arange(60) >= 40)[:, None] * 1.0
    result = train_linear_model(
        gj.Backpropagation(0.01, patience=7, history=True), x, y, holdout_weights
    )
    curve = result.history["held_out"]
    assert result.stop == gj.Stop.HELD_OUT_ERROR_ROSE
    assert np.isnan(curve[result.steps :]).all()
    assert np.nanargmin(curve) == result.steps - 1 - 7
    squares = np.sum((design @ result.weights - y[:, 0])[40:] ** 2)
    np.testing.assert_allclose(squares, np.nanmin(curve))


def test_pruning_inactive_units_preserves_gram_matrices():
    rng, network = np.random.default_rng(0), Network((3, 8, 1))
    x, y = rng.normal(size=(9000, 3)), rng.normal(size=(9000, 1))
    weights = network.initialize_weights(rng.uniform(-1, 1, 41), np.ones(3, bool), 3)
    problems = (
        NetworkProblem.from_rows(network, x, y, y**2, y**2, **options)
        for options in ({}, {"width": 3, "widths": (2, 3, 8)})
    )
    unpruned, pruned = (eqx.filter_jit(problem.compute_grams)(weights) for problem in problems)
    np.testing.assert_allclose(pruned, unpruned, atol=1e-8)


@pytest.mark.parametrize("row_count", [50, 1301])
def test_chunked_gram_matrices_match_full_jacobian(row_count, monkeypatch):
    monkeypatch.setattr(network_problem, "CPU_CHUNK_ENTRIES", 1)
    monkeypatch.setattr(network_problem, "ACCELERATOR_CHUNK_ENTRIES", 1)
    rng, network = np.random.default_rng(0), Network((3, 4, 5, 2))
    x, y, row_weights = rng.normal(size=(row_count, 3)), *rng.uniform(size=(2, row_count, 2))
    weights = rng.normal(size=network.weight_count)

    def compute_residuals(weights):
        first, second, last = network.split_layers(weights)
        hidden = jax.nn.tanh(x @ first[:, :-1].T + first[:, -1])
        hidden = jax.nn.tanh(hidden @ second[:, :-1].T + second[:, -1])
        return (hidden @ last[:, :-1].T + last[:, -1] - y) * np.sqrt(row_weights)

    columns = np.dstack(
        [compute_residuals(weights), jax.jit(jax.jacfwd(compute_residuals))(weights)]
    )
    problem = NetworkProblem.from_rows(network, x, y, row_weights, row_weights)
    assert len(problem.x) == -(-row_count // 512)
    expected = np.einsum("roi,roj->oij", columns, columns)
    np.testing.assert_allclose(eqx.filter_jit(problem.compute_grams)(weights), expected, atol=1e-9)
    np.testing.assert_allclose(problem.sum_squares(weights), expected[:, 0, 0])
