import os
import subprocess
import sys
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from statsmodels.nonparametric.kernel_regression import KernelReg

import gasjax as gj
from gasjax import Status

pytestmark = pytest.mark.usefixtures("x64")
LIMITS = gj.Box([0, 0], [500, 500])


@pytest.fixture
def samples():
    return jax.tree.map(np.asarray, gj.simulate.simulate_array(jax.random.key(0), 2, 200, 200.0))


@pytest.fixture
def fitted(samples):
    common_noise = np.random.default_rng(0).normal(0, 3, (200, 1))
    return gj.Invert(gj.PowerLaw()).fit(
        gj.Samples(samples.concentrations, samples.responses + common_noise)
    )


def compute_true_response(c):
    return np.asarray(
        jax.vmap(lambda c: gj.simulate.power_law_array().response(c, {}))(np.array(c, float))
    )


@pytest.mark.parametrize("missing_channels", [[], [1, 4]])
def test_estimates_match_scipy_generalized_least_squares(fitted, samples, missing_channels):
    assert fitted.noise.shrinkage < 0.2
    present_channels = np.delete(np.arange(8), missing_channels)
    matrix = fitted.noise.correlation * np.outer(fitted.noise.deviation, fitted.noise.deviation)
    whitening = np.linalg.inv(
        np.linalg.cholesky(matrix[np.ix_(present_channels, present_channels)])
    )
    response = jax.jit(lambda c: fitted.model.response(c, {})[present_channels])
    readings = samples.responses[:10].copy()
    readings[:, missing_channels] = np.nan
    estimates = fitted.estimate_many(readings)
    assert (estimates.status == (Status.MISSING_INPUT if missing_channels else Status.OK)).all()
    for y, value, error in zip(readings, estimates.value, estimates.error, strict=True):
        expected = scipy.optimize.least_squares(
            lambda c, y=y: whitening @ (response(c) - y[present_channels]), [250, 250], ftol=1e-13
        )
        np.testing.assert_allclose(value, expected.x, atol=1e-3 * error.min())
        noise_only = np.sqrt(np.diag(np.linalg.inv(expected.jac.T @ expected.jac)))
        assert np.all((noise_only < error) & (error < 1.2 * noise_only))


def test_missing_channels_do_not_deadlock_with_one_blas_thread():
    """Batched LAPACK calls from two threads would deadlock here."""
    program = """
import jax, numpy as np, gasjax as gj
jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
c = rng.uniform(size=(3000, 2))
y = c @ rng.uniform(size=(2, 64)) + rng.normal(0, 0.01, (3000, 64))
fitted = gj.Invert(gj.LinearLaw()).fit(gj.Samples(c[:300], y[:300]))
y[rng.uniform(size=y.shape) < 0.05] = np.nan
assert np.abs(fitted.estimate_many(y).value - c).max() < 0.03
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, timeout=300)
    assert result.returncode == 0


def test_methods_can_be_jitted_directly(samples):
    fitted = jax.jit(gj.Invert(gj.LinearLaw()).fit)(samples)
    y = samples.responses[0]
    np.testing.assert_allclose(jax.jit(fitted.estimate)(y).value, fitted.estimate(y).value)


def test_too_few_channels_give_nan(fitted, samples):
    estimate = fitted.estimate_many([[samples.responses[0, 0], *[np.nan] * 7]])
    assert np.isnan(estimate.value).all()
    assert estimate.status[0] == Status.MISSING_INPUT


def test_status_flags_invalid_readings(fitted):
    rng = np.random.default_rng(1)

    def simulate_statuses(c, fault=0):
        y = compute_true_response([c] * 500) + rng.normal(0, 3, (500, 1))
        return fitted.estimate_many(y + rng.normal(0, 1, y.shape) + fault).status

    assert np.mean(simulate_statuses([0, 250]) != 0) < 0.02
    assert np.mean(simulate_statuses([490, 490]) != 0) < 0.02
    assert np.all(simulate_statuses([800, 250]) & Status.EXTRAPOLATED)
    assert np.all(simulate_statuses([250, 250], fault=30 * np.eye(8)[3]) & Status.POOR_FIT)


def test_saturated_reading_is_flagged_despite_its_large_standard_error():
    c = np.linspace(0, 100, 40)[:, None]
    y = c / (30 + c) + np.random.default_rng(0).normal(0, 0.005, c.shape)
    estimates = gj.Invert(gj.PowerLaw()).fit(gj.Samples(c, y)).estimate_many([[0.99], [1.5]])
    assert np.all(estimates.status & Status.EXTRAPOLATED)


@pytest.mark.parametrize(
    "spec",
    [
        gj.Invert(gj.PowerLaw()),
        gj.Invert(gj.LocalLinear()),
        gj.Invert(gj.LinearLaw(), estimator="posterior"),
    ],
    ids=["law", "local-linear", "posterior"],
)
def test_estimates_are_differentiable_in_the_reading(spec, samples):
    fitted, y = spec.fit(samples), compute_true_response([[300, 200]])[0] + np.sin(np.arange(8))
    jacobian = jax.jit(jax.jacrev(lambda y: fitted.estimate(y).value))(y)
    upper, lower = (fitted.estimate_many(y + step * np.eye(8)).value for step in (0.05, -0.05))
    np.testing.assert_allclose(
        jacobian, (upper - lower).T / 0.1, atol=5e-3 * np.abs(jacobian).max()
    )


def test_estimates_are_differentiable_in_the_parameters(fitted):
    y = compute_true_response([[300, 200]])[0] + np.sin(np.arange(8))

    @jax.jit
    def estimate_first_gas(exponent):
        return eqx.tree_at(lambda f: f.model.law.exponent, fitted, exponent).estimate(y).value[0]

    exponent = fitted.model.law.exponent
    finite_differences = [
        (estimate_first_gas(exponent + h) - estimate_first_gas(exponent - h)) / 2e-4
        for h in 1e-4 * np.eye(8)
    ]
    np.testing.assert_allclose(
        jax.grad(estimate_first_gas)(exponent), finite_differences, rtol=2e-3, atol=0.1
    )


def test_estimates_are_differentiable_through_the_fit():
    c = np.linspace(0, 9, 10)[:, None]
    y = 2 * c + np.sin(c)

    def estimate_with_fit(y):
        return gj.Invert(gj.LinearLaw()).fit(gj.Samples(c, y)).estimate(np.array([7.0])).value[0]

    def estimate_in_closed_form(y):
        slope, intercept = jnp.polyfit(c[:, 0], y[:, 0], 1)
        return (7 - intercept) / slope

    np.testing.assert_allclose(
        jax.grad(estimate_with_fit)(y), jax.grad(estimate_in_closed_form)(y), atol=1e-7
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_gauss_newton_matches_equation_6_of_wu_and_guo(samples):
    bandwidth = np.array([70.0, 90.0])
    fitted = gj.Invert.gauss_newton(gj.LocalLinear(bandwidth)).fit(samples)
    reference_fits = [
        KernelReg(y, samples.concentrations, "cc", "ll", bw=bandwidth) for y in samples.responses.T
    ]
    y, c = (
        compute_true_response([[120, 380]])[0] + 5 * np.sin(np.arange(8)),
        np.array([250.0, 250.0]),
    )
    for _ in range(12):
        values, slopes = (
            np.concatenate(part)
            for part in zip(*(p.fit(c[None]) for p in reference_fits), strict=True)
        )
        c = c + np.linalg.lstsq(slopes, y - values)[0]
    np.testing.assert_allclose(fitted.estimate(y).value, c, atol=0.2)


@pytest.mark.parametrize("deviation", [0.3, 3.0, 30.0])
def test_posterior_matches_integration_on_a_dense_grid(deviation):
    spec = gj.Invert(gj.simulate.power_law_array(), estimator="posterior")
    known_noise_fit = spec.with_known_noise(np.full(8, deviation), LIMITS)
    axis = (np.arange(1000) + 0.5) / 2
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    surface = compute_true_response(grid)
    for y in compute_true_response([[250, 250], [499, 100], [60, 480]]) + deviation * np.sin(
        np.arange(8)
    ):
        cost = np.sum((surface - y) ** 2, axis=1) / deviation**2
        weights = np.exp(-0.5 * (cost - cost.min()))
        mean = weights @ grid / weights.sum()
        posterior_deviation = np.sqrt(weights @ (grid - mean) ** 2 / weights.sum())
        estimate = known_noise_fit.estimate(y)
        assert np.all(np.abs(estimate.value - mean) < 0.15 * posterior_deviation)
        np.testing.assert_allclose(estimate.error, posterior_deviation, rtol=0.15)


def compute_coverage(key, spec, row_count, channel_count, common_noise_ratio):
    keys = jax.random.split(key, 3)
    c = jax.random.uniform(keys[0], (row_count + 50, 2))
    y = c @ np.random.default_rng(0).uniform(0.1, 1, (2, channel_count))
    noise = jax.random.normal(keys[1], y.shape) + common_noise_ratio * jax.random.normal(
        keys[2], (len(y), 1)
    )
    y += 0.01 * noise
    estimates = jax.vmap(spec.fit(gj.Samples(c[:row_count], y[:row_count])).estimate)(y[row_count:])
    return jnp.mean((estimates.low < c[row_count:]) & (c[row_count:] < estimates.high))


@pytest.mark.parametrize(
    ("weighting", "row_count", "channel_count", "common_noise_ratio"),
    [
        ("covariance", 40, 8, 0.0),
        ("covariance", 200, 8, 3.0),
        ("covariance", 30, 60, 3.0),
        ("none", 60, 8, 3.0),
    ],
)
def test_intervals_have_nominal_coverage(weighting, row_count, channel_count, common_noise_ratio):
    spec = gj.Invert(gj.LinearLaw(), weighting)
    fixed = {
        "spec": spec,
        "row_count": row_count,
        "channel_count": channel_count,
        "common_noise_ratio": common_noise_ratio,
    }
    assert 0.935 < gj.study(compute_coverage, 300, fixed=fixed)["value"].mean() < 0.97


class AbsorptionBand(gj.AbstractForwardModel):
    """One absorption band, with the source intensity of each reading as a nuisance parameter."""

    @property
    def own_unknowns(self):
        return jnp.ones(1)

    def response(self, c, conditions):
        return c[1] * jnp.exp(-c[0] * jnp.exp(-(jnp.linspace(-3, 3, 30) ** 2)))


def test_forward_model_supports_nuisance_parameters():
    rng = np.random.default_rng(0)
    unknowns = rng.uniform([0, 0.5], [2, 1.5], (60, 2))
    y = jax.vmap(lambda u: AbsorptionBand().response(u, {}))(unknowns) + rng.normal(
        0, 0.002, (60, 30)
    )
    known_noise_fit = gj.Invert(AbsorptionBand()).with_known_noise(
        np.full(30, 0.002), gj.Box([0], [2])
    )
    estimated_noise_fit = gj.Invert(AbsorptionBand(), "variance").fit(
        gj.Samples(unknowns[:, :1], y)
    )
    assert estimated_noise_fit.noise.deviation.mean() == pytest.approx(0.002, rel=0.05)
    for fitted in (known_noise_fit, estimated_noise_fit):
        estimates = fitted.estimate_many(y)
        assert 0.7 < np.std((estimates.value - unknowns[:, :1]) / estimates.error) < 1.3


def test_invalid_arguments_are_rejected(fitted, samples):
    with pytest.raises(gj.InputError, match="fewer sensors"):
        gj.Invert(gj.LinearLaw()).fit(gj.Samples(samples.concentrations, samples.responses[:, :1]))
    with pytest.raises(gj.InputError, match="one reading of shape"):
        fitted.estimate(samples.responses)
    with pytest.raises(gj.InputError, match="conditions"):
        fitted.estimate(samples.responses[0], {"T": 20.0})
    with pytest.raises(gj.InputError, match="an instance"):
        gj.Invert(gj.PowerLaw)
    with pytest.raises(gj.InputError, match="weighting must be one of"):
        replace(gj.Invert(gj.PowerLaw()), weighting="full")
    with pytest.raises(gj.InputError, match="shape"):
        gj.Samples(np.ones(5), np.ones((5, 1)))
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        gj.Invert(gj.LinearLaw()).fit(samples)
