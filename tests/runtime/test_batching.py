import jax.numpy as jnp
import numpy as np
import pytest

import gasjax as gj
from gasjax.runtime.program import Plan, Program

pytestmark = pytest.mark.usefixtures("x64")


def scaled(item, factor, name):
    return {name: item["x"] * factor, "sum": item["x"].sum() + item["i"]}


@pytest.mark.parametrize("count", [0, 1, 127, 129, 5000])
@pytest.mark.parametrize("heavy", [False, True])
def test_batches_give_what_vmap_gives(count, heavy):
    x, i = np.random.default_rng(0).normal(size=(count, 3)), np.arange(count)
    result = gj.batch_map(scaled, {"x": x, "i": i}, np.float64(1 / 3), "y", heavy=heavy)
    assert result["y"].dtype == np.float64
    np.testing.assert_allclose(result["y"], x / 3, rtol=1e-15)
    np.testing.assert_allclose(result["sum"], x.sum(axis=1) + i, atol=1e-12)


def test_new_lengths_do_not_trace_again():
    traces = []

    def double(x):
        traces.append(x)
        return 2 * x

    for count in range(1, 5000, 100):
        assert gj.batch_map(double, np.ones(count)).sum() == 2 * count
    assert len(traces) == 2  # for short inputs, and for long ones


def test_a_small_budget_shrinks_the_batch_and_not_the_result():
    def hungry(x):
        return jnp.sort(jnp.sin(x * jnp.arange(4096.0)))[7]

    x = np.linspace(0, 1, 40)
    np.testing.assert_allclose(gj.batch_map(hungry, x, memory=2**19), gj.batch_map(hungry, x))
    program = Program(hungry, x, (), Plan(128, 16, 2, 1), 2**19)
    assert program.plan.batch * program.plan.threads * 4096 * 8 <= 2**19


def test_a_problem_that_no_memory_holds_is_refused():
    with pytest.raises(gj.InputError, match=r"needs [\d,]+ GB"):
        gj.batch_map(
            lambda x: jnp.sort(jnp.sin(x * jnp.ones((10**6, 10**7)))), np.ones(1), heavy=True
        )


def test_map_rows_pads_without_a_trace():
    x = jnp.arange(301.0)
    np.testing.assert_array_equal(gj.map_rows(jnp.add, x, x), 2 * x)
