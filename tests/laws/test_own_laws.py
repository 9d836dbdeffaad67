"""User-defined laws: `check_law`, fitting, tuning and saving."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import Array
from scipy.optimize import curve_fit, least_squares

import gasjax as gj
from gasjax.testing import LawError, check_law

LEVELS = np.repeat([0.0, 5, 15, 40, 70, 100], 5)[:, None]
NOISE = np.random.default_rng(0).normal(size=LEVELS.shape)


class Langmuir(gj.AbstractLaw):
    baseline: Array = gj.param(0.0)
    span: Array = gj.param(1.0, lower=0)
    affinity: Array = gj.param(0.01, lower=0)

    def response(self, c, conditions):
        coverage = self.affinity * c[0] / (1 + self.affinity * c[0])
        return self.baseline + self.span * coverage


class NetworkCorrectedLangmuir(Langmuir):
    inner: Array = gj.param(np.random.default_rng(0).normal(size=(3, 3)))
    outer: Array = gj.param(np.zeros(3), linear=True)
    restarts = 2

    def response(self, c, conditions):
        x = jnp.array([c[0] / 250 - 1, (conditions["T"] - 25) / 10, 1.0])
        return super().response(c, conditions) + self.outer @ jnp.tanh(self.inner @ x)

    def penalty(self):
        return 0.01 * jnp.append(self.outer, 0.1 * self.inner)


def compute_langmuir(c, baseline, span, affinity):
    return baseline + span * affinity * c / (1 + affinity * c)


def simulate_table(seed, row_count=120, temperature_coefficient=0.0):
    rng = np.random.default_rng(seed)
    c, t = rng.uniform(0, 500, row_count), rng.uniform(15, 35, row_count)
    y = compute_langmuir(
        c, 0.2, 2, 0.004 * np.exp(-temperature_coefficient * (t - 25))
    ) + rng.normal(0, 0.003, row_count)
    return pd.DataFrame({"no2": c, "T": t, "s": y})


def build_law(response, signed=False, linear=False):
    class UserLaw(gj.AbstractLaw):
        a: Array = gj.param(2.0, linear=linear)
        b: Array = gj.param(0.5, linear=linear)

        def response(self, c, conditions):
            return response(self.a, self.b, c, conditions)

    UserLaw.signed = signed
    return UserLaw()


@pytest.mark.parametrize(
    ("law", "ranges"),
    [
        (Langmuir(), ()),
        (gj.LinearLaw(), ()),
        (gj.LogLaw(), ()),
        (gj.PowerLaw(), ({"co": (0, 100), "no2": (0, 100)}, {"T": (15, 35)})),
        (gj.NDIRLaw(), ({"co2": (0, 3000)}, {"T": (15, 35)})),
        (gj.ElectrodeLaw(), ({"ammonia": (0, 50)}, {"T": (10, 35), "pH": (8, 11)})),
    ],
    ids=lambda value: type(value).__name__,
)
def test_check_law_accepts_valid_laws(law, ranges):
    assert check_law(law, *ranges).index[-1] == "saving"


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (Langmuir, "must be an instance"),
        (build_law(lambda a, b, c, t: a + b * c), r"use c\[0\]"),
        (build_law(lambda a, b, c, t: a * c[0] + b * c[1]), "more entries of c"),
        (build_law(lambda a, b, c, t: a * c[0] + b * t["T"]), "needs the condition 'T'"),
        (build_law(lambda a, b, c, t: a + max(b, c[0])), "jnp.where"),
        (build_law(lambda a, b, c, t: a + b * math.exp(c[0])), "jax.numpy in place of math"),
        (build_law(lambda a, b, c, t: a + b * c[0] + np.random.default_rng().random()), "random"),
        (
            build_law(lambda a, b, c, t: a * c[0] ** b),
            "slope in 'c' is not finite at c = 0. Blanks",
        ),
        (build_law(lambda a, b, c, t: a + b * jnp.exp(10 * c[0])), "overflow"),
        (build_law(lambda a, b, c, t: a + b * jnp.round(c[0])), "is 0 at every point"),
        (build_law(lambda a, b, c, t: a * (b + c[0]), linear=True), "Remove linear=True"),
        (build_law(lambda a, b, c, t: a * jnp.log(b + c[0]), signed=True), "signed = False"),
        (
            build_law(lambda a, b, c, t: a * b * c[0]),
            r"not the values of \['a', 'b'\].*fix or merge",
        ),
        (build_law(lambda a, b, c, t: a + b * (c[0] - 30) ** 2, linear=True), "is not monotonic"),
    ],
)
def test_check_law_reports_the_remedy_for_each_defect(law, message):
    with pytest.raises(LawError, match=message):
        check_law(law)


def test_submodule_with_arrays_is_rejected():
    class WithLayer(Langmuir):
        layer: eqx.Module | None = None

    with pytest.raises(gj.InputError, match=r"WithLayer\.layer is a module.*gasjax\.param"):
        WithLayer(layer=eqx.nn.Linear(1, 1, key=jax.random.key(0)))


@pytest.mark.parametrize("c_unit", [1e-9, 1e-3, 1, 1e9])
@pytest.mark.parametrize("y_unit", [1e-9, 1, 1e6])
def test_user_law_matches_scipy_in_any_unit(c_unit, y_unit, x64):
    y = compute_langmuir(LEVELS, 3, 40, 0.02) + 0.2 * NOISE
    values, covariance = curve_fit(compute_langmuir, LEVELS[:, 0], y[:, 0], [3, 40, 0.02])
    report = (
        gj.Invert(Langmuir())
        .fit(gj.Samples(LEVELS * c_unit, y * y_unit))
        .report_parameters()["channel"]
    )
    actual = np.array([report[name][:2] for name in ("baseline", "span", "affinity")])[..., 0]
    actual /= np.array([y_unit, y_unit, 1 / c_unit])[:, None]
    np.testing.assert_allclose(actual[:, 0], values, rtol=1e-5)
    np.testing.assert_allclose(actual[:, 1], np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_fixed_parameters_are_not_fitted(x64):
    y = compute_langmuir(LEVELS, 3, 40, 0.02) + 0.2 * NOISE
    fitted = gj.Invert(Langmuir().fix(baseline=3.0)).fit(gj.Samples(LEVELS, y))
    assert fitted.model.law.baseline[0] == 3
    assert fitted.noise.dof == pytest.approx(len(y) - 2)
    with pytest.raises(gj.InputError, match="no parameter 'spam'"):
        Langmuir().fix(spam=1.0)


def test_user_law_supports_intervals_design_saving_and_tuning(tmp_path):
    table, test_table = simulate_table(0), simulate_table(1, 900)
    model = gj.calibrate(table, "no2", "s", method=gj.Invert(Langmuir()))
    values, covariance = curve_fit(compute_langmuir, table["no2"], table["s"], [0, 1, 0.01])
    expected = np.column_stack([values, np.diag(covariance) ** 0.5])
    np.testing.assert_allclose(model.summary().parameters[:3], expected, rtol=1e-3)
    predictions = model.predict(test_table)
    assert (
        0.92
        < test_table["no2"].between(predictions["no2_low"], predictions["no2_high"]).mean()
        < 0.98
    )
    assert model.next_mixtures(4)["no2"].between(0, 500).all()
    model.save(tmp_path / "m.gasjax")
    assert gj.load(tmp_path / "m.gasjax", types=[Langmuir]).predict(test_table).equals(predictions)

    space = {"affinity": gj.search.Range(1e-4, 0.1, log=True)}
    spec = gj.Tuned(
        gj.Invert(Langmuir().fix(baseline=0.2, affinity=1)), space, gj.search.Grid(8, 8)
    )

    def tune_affinity(key, samples):
        return spec.tune(samples, key=key).point["affinity"]

    samples = gj.Samples(table[["no2"]], table[["s"]])
    runs = gj.study(tune_affinity, 2, fixed={"samples": samples})
    np.testing.assert_allclose(runs["value"], 0.004, rtol=0.1)


def test_law_and_network_correction_converge_to_a_joint_minimum(x64):
    table, test_table = (
        simulate_table(0, temperature_coefficient=0.03),
        simulate_table(1, temperature_coefficient=0.03),
    )
    model = gj.calibrate(table, "no2", "s", "T", method=gj.Invert(NetworkCorrectedLangmuir()))
    uncompensated = 1 / 0.004 / (2 / (test_table["s"] - 0.2) - 1)
    assert (model.predict(test_table)["no2"] - test_table["no2"]).std() < (
        uncompensated - test_table["no2"]
    ).std() / 10

    x = np.stack([table["no2"] / 250 - 1, (table["T"] - 25) / 10, np.ones(len(table))])

    def compute_residuals(p):
        y = compute_langmuir(table["no2"], *p[:3]) + p[3:6] @ np.tanh(p[6:].reshape(3, 3) @ x)
        return np.concatenate([y - table["s"], 0.01 * p[3:6], 0.001 * p[6:]])

    law = model.fitted.model.law
    fitted = np.concatenate([law.baseline, law.span, law.affinity, law.outer, law.inner], axis=None)
    min_cost = least_squares(compute_residuals, fitted).cost
    assert np.sum(compute_residuals(fitted) ** 2) < 1.001 * 2 * min_cost
