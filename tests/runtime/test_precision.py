import subprocess
import sys

import jax
import numpy as np
import pytest

import gasjax as gj
from experiments import float32
from experiments.config import ExperimentConfig


def test_float32_is_used_only_on_request(mixtures):
    samples = gj.Samples(mixtures[["co", "no2"]], mixtures[["a", "b", "c", "d"]])
    spec = gj.Invert(gj.LinearLaw())
    with gj.precision("float32"):
        assert spec.fit(samples).estimate_many(samples.responses).value.dtype == np.float32
        with pytest.raises(gj.InputError, match="SVR needs float64"):
            gj.Regress(gj.SVR()).fit(samples)
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        spec.fit(samples)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "method", [name for name in gj.METHODS if name not in float32.EXCLUDED_METHODS]
)
def test_every_method_traces_in_float32_and_never_calls_the_host(method):
    with gj.precision("float32"):
        traced = jax.jit(float32.evaluate_calibration, static_argnums=1).trace(
            jax.random.key(0), method, 0.05
        )
        program = traced.lower().as_text()
    assert "f64>" not in program
    assert "callback" not in program


CONSTANT = np.array([0.1, 0.2])


def test_a_constant_keeps_its_digits_after_a_float32_study():
    def scaled(key, factor):
        return jax.jit(lambda factor: factor * CONSTANT)(factor)

    for precision in ("float32", "float64", "float32"):
        found = gj.study(scaled, grid={"factor": [1.0]}, precision=precision)["value"]
        assert found.tolist() == CONSTANT.astype(precision).tolist()


@pytest.mark.filterwarnings("error")
def test_float32_costs_a_law_little():
    results = float32.compute_results(ExperimentConfig(None, 2), ["power-law"])
    assert (results["shift"] < 0.2).all()
    np.testing.assert_allclose(results["rmse_ratio"], 1, atol=0.01)
    np.testing.assert_allclose(results["flagged_32"], results["flagged_64"], atol=0.005)


SHARED_ARRAY_PROGRAM = """
import sys, jax, jax.numpy as jnp, numpy as np, gasjax as gj
ARRAY = np.array([1 + 1e-10, 2.0, 3.0])
traces = []

class Law(gj.AbstractLaw):
    gain: float = gj.param(1.0, linear=True)
    def response(self, c, conditions):
        return self.gain * jnp.sum(c[0] * ARRAY)

@jax.jit
def scale(x):
    traces.append(x.dtype)
    return x * ARRAY

def run_caller():
    assert scale(jnp.ones(3)).dtype == (jnp.ones(3) * ARRAY).dtype == np.float32

def run_gasjax():
    c = np.arange(1.0, 9)
    model = gj.calibrate(np.column_stack([c, 6 * c]), 0, 1, method=gj.Invert(Law()))
    assert abs(model.predict([12.0]).iloc[0, 0] - 2) < 1e-6
    table = gj.study(lambda key, one: (one * ARRAY)[0] - 1, grid={"one": [1.0]})
    assert table["value"][0] == ARRAY[0] - 1

for name in sys.argv[1:]:
    globals()[name]()
assert traces == [np.float32]
"""


@pytest.mark.parametrize("steps", ["run_caller run_gasjax run_caller", "run_gasjax run_caller"])
def test_array_shared_with_float32_code_keeps_each_precision(steps):
    subprocess.run([sys.executable, "-c", SHARED_ARRAY_PROGRAM, *steps.split()], check=True)
