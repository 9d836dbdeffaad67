import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import gasjax as gj
from gasjax.optimize.search.genetic import Genetic
from gasjax.optimize.search.grid import Grid
from gasjax.optimize.search.space import Range
from gasjax.optimize.search.swarm import Swarm

pytestmark = pytest.mark.usefixtures("x64")
SPACE = {"rate": Range(1e-3, 1e3, log=True), "shifts": Range([-1, 0], 2)}
SEARCHES = {
    "blend": Genetic(20, 60, record=True),
    "textbook": Genetic(20, 60, 0.3, 0.1, "textbook", record=True),
    "swarm": Swarm(20, 60, record=True),
    "mutating": Swarm(20, 60, 1.0, 1.0, speed_limit=0.6, mutation=0.5, record=True),
    "grid": Grid(20, 60, record=True),
}


def evaluate_quadratic(point):
    """A quadratic whose unconstrained minimum is out of bounds. A third of the space is NaN."""
    value = jnp.log10(point["rate"] / 3) ** 2 + jnp.sum(
        (point["shifts"] - jnp.array([0.5, 3])) ** 2
    )
    return jnp.where(point["shifts"][0] < 0, jnp.nan, value)


@pytest.mark.parametrize("name", SEARCHES)
def test_search_finds_bounded_minimum_under_vmap(name):
    keys = jax.random.split(jax.random.key(0), 5)
    result = jax.vmap(lambda key: SEARCHES[name].minimize(evaluate_quadratic, SPACE, key=key))(keys)
    assert np.median(result.fitness) - 1 < (1e-4 if name in ("blend", "swarm") else 0.15)
    np.testing.assert_allclose(jax.vmap(evaluate_quadratic)(result.point), result.fitness)

    rates, shifts = result.tried["rate"], result.tried["shifts"]
    assert np.all((rates >= 1e-3) & (rates <= 1e3))
    assert np.all((shifts >= np.array([-1, 0])) & (shifts <= 2))
    values = np.asarray(
        jnp.vectorize(
            lambda r, s: evaluate_quadratic({"rate": r, "shifts": s}), signature="(),(n)->()"
        )(rates, shifts)
    )
    generation_minima = np.where(np.isnan(values), np.inf, values).min(axis=2)
    np.testing.assert_allclose(result.best, np.minimum.accumulate(generation_minima, axis=1))
    np.testing.assert_allclose(
        result.mean, np.ma.masked_invalid(values).mean(axis=2).filled(np.nan)
    )


def test_grid_matches_scipy_brute():
    def evaluate_sinusoid(x):
        return jnp.sin(5 * x[0]) * jnp.cos(3 * x[1]) + 0.1 * x[0] - 0.2 * x[1]

    result = Grid(10, 10).minimize(evaluate_sinusoid, Range([0, 0], 3), heavy=True)
    np.testing.assert_allclose(
        result.point, scipy.optimize.brute(evaluate_sinusoid, [(0, 3)] * 2, Ns=10, finish=None)
    )
    assert Grid(20, 100).compute_shape(3) == [13, 12, 12]


@pytest.mark.parametrize(
    ("search", "max_fitness"), [(Genetic(40, 250), 0.3), (Swarm(40, 250), 4.0)]
)
def test_default_operators_escape_rastrigin_local_minima(search, max_fitness):
    def run_search(key):
        space = Range(np.full(10, -5.12), 5.12)
        return search.minimize(
            lambda x: jnp.sum(x**2 + 10 - 10 * jnp.cos(2 * np.pi * x)), space, key=key
        )

    assert (
        np.median(jax.vmap(run_search)(jax.random.split(jax.random.key(1), 30)).fitness)
        < max_fitness
    )


def test_all_nan_objective_gives_infinite_fitness():
    assert Swarm(4, 3).minimize(lambda x: x * jnp.nan, Range(0, 1)).fitness == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Range(2, 1), "lower=2 and upper=1"),
        (lambda: Range(0, 1, log=True), "lower must be above 0, not 0"),
        (lambda: Swarm(1), "population must be"),
        (
            lambda: Swarm().minimize(jnp.sum, {"a": (0, 1)}),
            r"space must be a Range.*not \{'a': \(0, 1\)\}",
        ),
        (lambda: Swarm().minimize(jnp.sin, Range([0, 0], 1)), "one number"),
        (
            lambda: Grid().minimize(jnp.sum, Range(np.zeros(20), 1)),
            "generations is 2,000. Use Swarm",
        ),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(gj.InputError, match=message):
        call()
