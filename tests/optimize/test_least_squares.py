import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
import scipy.optimize

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")

X = np.linspace(0, 4, 30)
Y = 2.5 * np.exp(-1.3 * X) + 0.4 + np.random.default_rng(0).normal(0, 0.05, 30)
START = np.array([1.0, 0.5, 0.6])


def compute_residuals(b, y=Y):
    return b[0] * jnp.exp(-b[1] * X) + b[2] - y


@pytest.mark.parametrize(
    ("lower", "upper", "status"),
    [
        (-np.inf, np.inf, gj.Status.OK),
        ([0, 0, 0.5], np.inf, gj.Status.AT_BOUND),
        (0, [2.0, 1.0, 9], gj.Status.AT_BOUND),
    ],
)
def test_bounded_minimum_matches_scipy(lower, upper, status):
    tolerances = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
    expected = scipy.optimize.least_squares(
        compute_residuals, START, bounds=(lower, upper), **tolerances
    )
    solution = gj.least_squares(compute_residuals, START, lower, upper)
    np.testing.assert_allclose(solution.x, expected.x, rtol=1e-6)
    np.testing.assert_allclose(solution.curvature, expected.jac.T @ expected.jac, rtol=1e-5)
    assert solution.status == status


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_derivatives_match_optimistix(differentiate):
    def solve_with_optimistix(y):
        return optimistix.least_squares(
            compute_residuals, optimistix.LevenbergMarquardt(1e-12, 1e-12), START, y
        ).value

    def solve_with_gasjax(y):
        return gj.least_squares(lambda b: compute_residuals(b, y), START).x

    np.testing.assert_allclose(
        differentiate(solve_with_gasjax)(Y), jax.jacfwd(solve_with_optimistix)(Y), atol=1e-6
    )


def test_unknown_at_bound_has_zero_derivative():
    def solve_bounded(y):
        return gj.least_squares(lambda b: compute_residuals(b, y), START, [0, 0, 0.5]).x

    jacobian = jax.jacrev(solve_bounded)(Y)
    assert not jacobian[2].any()
    assert jacobian[:2].all()


def test_nan_problem_does_not_affect_other_batch_elements():
    solutions = jax.vmap(lambda y: gj.least_squares(lambda b: compute_residuals(b, y), START))(
        np.stack([Y, Y * np.nan])
    )
    assert solutions.status.tolist() == [gj.Status.OK, gj.Status.NON_FINITE]


def test_compacted_batch_matches_sequential_solves():
    ys = Y + np.random.default_rng(1).normal(0, 0.2, (1500, 30))
    ys[[0, 700]] = np.nan

    def solve_problem(y):
        return gj.least_squares(lambda b: compute_residuals(b, y), START, solver=gj.Solver(1e-10))

    batched, sequential = jax.jit(jax.vmap(solve_problem))(ys), jax.lax.map(solve_problem, ys)
    np.testing.assert_allclose(batched.x, sequential.x, rtol=1e-9)
    np.testing.assert_array_equal(batched.steps, sequential.steps)


def test_status_flags_reaching_max_steps():
    solution = gj.least_squares(compute_residuals, START, solver=gj.Solver(max_steps=2))
    assert solution.status == gj.Status.NOT_CONVERGED


def test_step_with_nan_residuals_is_retried():
    assert gj.least_squares(lambda b: jnp.log(b) + 7, [5.0]).x[0] == pytest.approx(np.exp(-7))


def test_float32_error_names_the_x64_option():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        gj.least_squares(compute_residuals, START)
