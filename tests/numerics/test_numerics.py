import jax
import numpy as np
import pytest
import scipy.stats

from gasjax.numerics import linalg
from gasjax.numerics.arrays import find_first_minimum
from gasjax.numerics.distributions import compute_f_z_score, compute_t_quantile
from gasjax.numerics.sampling import generate_halton_points, subsample_rows
from gasjax.uncertainty.covariance import SHRINKAGES, Covariance

pytestmark = pytest.mark.usefixtures("x64")


def test_t_quantiles_match_scipy():
    dof = np.array([1, 2, 3, 4, 5.5, 8, 30, 1000, 1e9])
    for level in (0.5, 0.9, 0.95, 0.99, 0.9998):
        expected = scipy.stats.t.ppf((1 + level) / 2, dof)
        np.testing.assert_allclose(compute_t_quantile(level, dof), expected, rtol=2e-5)


def test_f_score_matches_scipy_in_the_tail():
    for numerator, denominator in ((1, 200), (6, 50), (14, 180), (500, 100)):
        ratio = scipy.stats.f.isf(1e-4, numerator, denominator)
        score = compute_f_z_score(ratio, numerator, denominator)
        assert score == pytest.approx(scipy.stats.norm.isf(1e-4), abs=0.2)


@pytest.mark.parametrize("size", [1, 2, 4, 5, 12, 40])
def test_every_way_of_solving_matches_numpy(size):
    rng = np.random.default_rng(size)
    half = rng.normal(size=(size + 3, size)) * np.geomspace(1e-3, 1e3, size)
    matrix, right = half.T @ half, rng.normal(size=(3, size))
    expected = np.linalg.solve(matrix, right.T).T
    np.testing.assert_allclose(jax.jit(linalg.solve)(matrix, right), expected, rtol=1e-7)
    slope = jax.jit(jax.grad(lambda b: linalg.solve(matrix, b) @ right[0]))(right[1])
    np.testing.assert_allclose(slope, expected[0], rtol=1e-7)
    norm = jax.jit(lambda m, v: ((linalg.compute_inverse_root(m) @ v) ** 2).sum())(matrix, right[0])
    assert norm == pytest.approx(right[0] @ expected[0], rel=1e-7)
    assert linalg.compute_quadratic_form(matrix, right[0]) == pytest.approx(
        right[0] @ matrix @ right[0]
    )


def test_thinning_meets_every_level_of_a_cycling_table():
    rows, weights = subsample_rows(np.ones(500), 100)
    assert len(set(rows.tolist())) == weights.sum() == 100
    assert np.bincount(rows % 5).min() >= 15


def test_nan_ranks_last():
    assert find_first_minimum(np.array([np.nan, 2.0, 1.0])) == 2


@pytest.mark.parametrize("dimensions", [1, 2, 7])
def test_halton_points_fill_the_cube(dimensions):
    points = generate_halton_points(128, dimensions)
    assert points.shape == (128, dimensions)
    assert points.min() > 0
    assert points.max() < 1
    np.testing.assert_allclose(points.mean(axis=0), 0.5, atol=0.04)


def noise_of(residuals):
    channels = residuals.shape[1]
    weights, nothing = np.ones_like(residuals), np.zeros(channels)
    return jax.jit(Covariance.from_residuals)(residuals, weights, nothing, nothing)


def correlated(rows, channels):
    rng = np.random.default_rng(0)
    return (2 * rng.normal(size=(rows, 1)) + rng.normal(size=(rows, channels))) * (
        1 + np.arange(channels)
    )


def test_shrinkage_maximizes_the_brute_force_left_out_likelihood():
    residuals = correlated(25, 6)
    scores = residuals / np.sqrt(np.mean(residuals**2, axis=0))

    def likelihood(shrinkage):
        total = 0
        for row in range(len(scores)):
            rest = np.delete(scores, row, axis=0)
            matrix = (1 - shrinkage) * rest.T @ rest / len(rest) + shrinkage * np.eye(6)
            total += scipy.stats.multivariate_normal(cov=matrix).logpdf(scores[row])
        return total

    assert noise_of(residuals).shrinkage == max(SHRINKAGES, key=likelihood)


def test_a_missing_channel_is_marginalized():
    noise, vector = noise_of(correlated(200, 5)), np.arange(1.0, 6.0)
    matrix = noise.correlation * np.outer(noise.deviation, noise.deviation)
    for present in (np.ones(5, bool), np.array([True, False, True, True, False])):
        expected = np.zeros(5)
        expected[present] = np.linalg.solve(matrix[np.ix_(present, present)], vector[present])
        np.testing.assert_allclose(
            noise.apply_precision([vector], present)[0], expected, atol=1e-12
        )


@pytest.mark.parametrize("channels", [40, 300])
def test_wide_tables_get_diagonal_weights_but_propagate_their_correlation(channels):
    residuals = correlated(30, channels)
    noise, gain = noise_of(residuals), 1 / (1.0 + np.arange(channels))
    assert noise.precision.size == 0
    assert noise.propagate(gain) == pytest.approx(np.mean((residuals @ gain) ** 2))
