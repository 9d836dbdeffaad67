"""Random numbers that do not come from the key are an error in a compiled study."""
# ruff: noqa: NPY002

import random
import threading

import jax
import numpy as np
import pytest
import scipy.stats

import gasjax as gj

GENERATOR = np.random.default_rng(0)
PYTHON_GENERATOR = random.Random(0)
DISTRIBUTION = scipy.stats.norm()
DISTRIBUTION.random_state = np.random.default_rng(0)

RANDOM_FUNCTIONS = {
    "numpy global": lambda key: np.random.normal(),
    "rare event": lambda key: np.random.random() < 1e-9,
    "numpy unseeded": lambda key: np.random.default_rng().normal(),
    "numpy generator": lambda key: GENERATOR.normal(),
    "spawned generator": lambda key: GENERATOR.spawn(1)[0].normal(),
    "scipy": lambda key: DISTRIBUTION.rvs(),
    "random global": lambda key: random.gauss(),
    "random unseeded": lambda key: random.Random().random(),
    "random generator": lambda key: PYTHON_GENERATOR.choice([0, 1]),
    "system random": lambda key: random.SystemRandom().random(),
    "nested jit": jax.jit(lambda key: np.random.normal()),
}


@pytest.mark.parametrize("name", RANDOM_FUNCTIONS)
def test_host_randomness_raises_on_every_call(name):
    for _ in range(2):
        with pytest.raises(gj.InputError, match="every repeat would get the same random numbers"):
            gj.study(RANDOM_FUNCTIONS[name], 3)


def test_a_generator_argument_raises_unless_jit_is_off():
    def draw_normal(key, generator):
        return generator.normal()

    with pytest.raises(gj.InputError, match=r"draws from a numpy\.random\.Generator"):
        gj.study(draw_normal, 3, fixed={"generator": np.random.default_rng(0)})
    actual = gj.study(draw_normal, 3, fixed={"generator": np.random.default_rng(0)}, jit=False)
    np.testing.assert_array_equal(actual["value"], np.random.default_rng(0).normal(size=3))


def test_constants_from_a_seeded_generator_are_allowed():
    def draw_constant(key):
        return np.random.default_rng(5).normal() + random.Random(5).random()

    assert gj.study(draw_constant, 2)["value"].tolist() == [draw_constant(None)] * 2


def test_draws_of_another_thread_are_not_attributed_to_the_function():
    def wait_for_other_thread(key):
        thread = threading.Thread(target=random.random)
        thread.start()
        thread.join()
        return jax.random.normal(key)

    assert gj.study(wait_for_other_thread, 3)["value"].nunique() == 3
