from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import BayesianRidge

import gasjax as gj
from gasjax.regressors.mlp.network import Network

pytestmark = pytest.mark.usefixtures("x64")
ROW_COUNT = 150


def evaluate_target(x):
    return 300 + 40 * np.sin(2.5 * x[:, :1]) * (1 + 0.5 * x[:, 1:2])


def make_inputs(row_count=ROW_COUNT, seed=0):
    """Three inputs, of which the third is irrelevant to `evaluate_target`."""
    return np.random.default_rng(seed).uniform(-1, 1, (row_count, 3))


def make_noisy_targets(x, noise=1.0):
    return evaluate_target(x) + np.random.default_rng(5).normal(0, noise, (len(x), 1))


def apply_to_rows(method, x):
    return np.asarray(eqx.filter_jit(lambda method, x: jax.vmap(method)(x))(method, x))


def compute_rmse(fitted, target_function=evaluate_target):
    test_x = 0.9 * make_inputs(500, seed=9)
    return np.sqrt(np.mean((apply_to_rows(fitted.predict, test_x) - target_function(test_x)) ** 2))


def fit_default_mlp(y, row_count=ROW_COUNT):
    return gj.MLP().fit(gj.Rows(make_inputs(), y, np.arange(ROW_COUNT) < row_count))


def test_default_mlp_recovers_function_noise_and_relevant_inputs():
    fitted = fit_default_mlp(make_noisy_targets(make_inputs()))
    assert compute_rmse(fitted) < 0.5
    assert fitted.noise[0].item() == pytest.approx(1.0, rel=0.15)
    assert fitted.relevance[0, 2] < 0.02 < fitted.relevance[0, :2].min()
    assert not fitted.kept[0, fitted.widths == 2].any()
    assert 10 < fitted.effective_parameters[0, fitted.best_member[0]] < 30

    test_x = make_inputs(2000, seed=3)
    z_scores = (apply_to_rows(fitted.predict, test_x) - make_noisy_targets(test_x)) / np.sqrt(
        apply_to_rows(fitted.variance, test_x)
    )
    assert np.mean(abs(z_scores) < 1.96) == pytest.approx(0.95, abs=0.03)
    far, near = apply_to_rows(fitted.variance, np.array([[2.0, 2, 0], [0, 0, 0]]))
    assert far > 10 * near
    expected_spread = np.sqrt(np.mean(apply_to_rows(fitted.spread, make_inputs()) ** 2))
    assert fitted.typical_spread[0].item() == pytest.approx(expected_spread)


def test_evidence_selects_small_network_for_simple_function():
    x = make_inputs()
    y = np.tanh(2 * x[:, :1] - x[:, 1:2]) + np.random.default_rng(0).normal(0, 0.05, (ROW_COUNT, 1))
    assert fit_default_mlp(y).report_parameters()["hidden"].value == 2


def test_fit_is_stable_on_degenerate_data():
    x = make_inputs()
    assert compute_rmse(fit_default_mlp(evaluate_target(x))) < 0.02
    assert compute_rmse(fit_default_mlp(x[:, :1]), lambda x: x[:, :1]) < 1e-4
    assert compute_rmse(fit_default_mlp(np.full((ROW_COUNT, 1), 7.0)), lambda x: 7.0) < 1e-5
    assert (
        compute_rmse(fit_default_mlp(make_noisy_targets(x), row_count=25)) < 6
    )  # 41 weights; the target's range is 120
    noise_fit = fit_default_mlp(np.random.default_rng(1).normal(size=(ROW_COUNT, 1)))
    assert compute_rmse(noise_fit, lambda x: 0.0) < 0.3


def test_fit_is_equivariant_to_scaling():
    x, y = make_inputs(), make_noisy_targets(make_inputs())
    original, rescaled = fit_default_mlp(y), gj.MLP().fit(gj.Rows(x * 2.0**-30, y * 2.0**20))
    np.testing.assert_allclose(
        apply_to_rows(rescaled.predict, x * 2.0**-30) / 2**20, apply_to_rows(original.predict, x)
    )
    np.testing.assert_allclose(
        rescaled.log_evidence + ROW_COUNT * np.log(2.0**20), original.log_evidence
    )


def test_network_without_hidden_layer_matches_bayesian_ridge():
    x, y = make_inputs(40), make_noisy_targets(make_inputs(40))
    trainer = gj.Bayesian("shared", 1e-20, patience=0)
    fitted = gj.MLP((), trainer, members=1).fit(gj.Rows(x, y))
    design = np.column_stack([(x - x.mean(0)) / x.std(0) / 2, np.ones(40)])
    ridge = BayesianRidge(tol=1e-12, fit_intercept=False).fit(design, (y - y.mean())[:, 0])
    np.testing.assert_allclose(
        apply_to_rows(fitted.predict, x)[:, 0], ridge.predict(design) + y.mean(), 1e-6
    )
    variance = np.einsum("ri,ij,rj->r", design, ridge.sigma_, design) + 1 / ridge.alpha_
    np.testing.assert_allclose(apply_to_rows(fitted.variance, x)[:, 0], variance, rtol=1e-4)
    covariance = design @ design.T / ridge.lambda_ + np.eye(40) / ridge.alpha_
    evidence = scipy.stats.multivariate_normal(np.full(40, y.mean()), covariance).logpdf(y[:, 0])
    np.testing.assert_allclose(fitted.log_evidence, evidence, rtol=1e-6)


@pytest.mark.parametrize("trainer", [gj.Adam(), gj.Bayesian()], ids=["adam", "bayesian"])
def test_deep_joint_network_fits_outputs_with_missing_values(trainer):
    def evaluate_two_targets(x):
        return np.hstack([evaluate_target(x), 30 * x[:, 1:2] ** 2])

    y = evaluate_two_targets(make_inputs())
    y[::3, 0] = y[1::3, 1] = np.nan
    fitted = gj.MLP((6, 5), trainer, members=2, joint=True).fit(gj.Rows(make_inputs(), y))
    assert fitted.training.weights.shape == (1, 2, 6 * 4 + 5 * 7 + 2 * 6)
    assert compute_rmse(fitted, evaluate_two_targets) < 1.5


def test_diverged_members_are_excluded():
    spec = gj.MLP(6, gj.Backpropagation(max_steps=1500, patience=0), members=12)
    rows, outcomes = gj.Rows(make_inputs(), make_noisy_targets(make_inputs())), set()
    for rate in np.geomspace(0.2, 2, 12):
        fitted = replace(spec, trainer=replace(spec.trainer, learning_rate=rate)).fit(rows)
        diverged = np.asarray(fitted.training.stop == gj.Stop.NON_FINITE)
        assert not (diverged & fitted.kept).any()
        assert np.isfinite(compute_rmse(fitted)) == (not diverged.all())
        assert fitted.report_parameters()["left out"].value >= diverged.sum()
        outcomes.add((diverged.any(), diverged.all()))
    assert outcomes == {(False, False), (True, False), (True, True)}


def test_initial_weights_have_nguyen_widrow_norm():
    network = Network((3, 9, 1))
    draws = np.random.default_rng(0).uniform(-1, 1, network.weight_count)
    hidden, output_layer = network.split_layers(
        network.initialize_weights(draws, np.array([True, False, True]), 4)
    )
    np.testing.assert_allclose(np.linalg.norm(hidden[:4, :3], axis=1), 0.7 * 4 ** (1 / 2))
    assert abs(hidden[:, 3]).max() <= 0.7 * 4 ** (1 / 2)
    assert not any(inactive.any() for inactive in (hidden[4:], hidden[:, 1], output_layer[:, 4:]))


def test_intervals_widen_with_member_spread():
    x = make_inputs()
    fitted = gj.Regress(gj.MLP(members=4)).fit(gj.Samples(make_noisy_targets(x), x))
    estimates = fitted.estimate_many(np.array([[0.0, 0, 0], [2.5, -2.5, 0]]))
    near, far = (estimates.high - estimates.low)[:, 0]
    assert 3 < near < 6
    assert far > 2 * near


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.MLP(0), "hidden must be"),
        (lambda: gj.MLP((4, 2.5)), "hidden must be"),
        (lambda: gj.MLP(trainer=gj.Adam), "must be an instance"),
        (lambda: gj.MLP(members=2), "needs as many members.*not members=2"),
        (lambda: gj.MLP(candidates=()), "candidates"),
        (
            lambda: gj.MLP(trainer=gj.Adam(), pooling="precision"),
            "needs trainer=Bayesian.*not Adam",
        ),
        (lambda: gj.Bayesian("ard"), "priors must be one of"),
        (lambda: gj.Adam(max_steps=0), "max_steps must be"),
        (lambda: gj.MLP().fit(gj.Rows(np.eye(9, 400), np.ones((9, 1)))), "pca-mlp"),
        (lambda: gj.MLP((99, 99)).fit(gj.Rows(np.eye(9), np.ones((9, 1)))), "train with Adam"),
    ],
)
def test_invalid_options_raise_input_error(call, message):
    with pytest.raises(gj.InputError, match=message):
        call()
