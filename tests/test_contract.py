"""What every calibrator guarantees. A new one is covered by its entry in METHODS or in SPECS."""

import re
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gasjax as gj

TARGETS, SENSORS = ["co", "no2"], ["a", "b", "c", "d"]
SPECS = gj.METHODS | {
    "inverted-polynomial": lambda: gj.Invert(gj.Polynomial(2), weighting="variance"),
    "inverted-pls": lambda: gj.Invert(gj.PLS()),
    "gauss-newton": lambda: gj.Invert.gauss_newton(gj.LocalLinear()),
    "inverted-mlp": lambda: gj.Invert(gj.MLP(3, members=2)),
    "regressed-local-linear": lambda: gj.Regress(gj.LocalLinear(), [gj.Standardize()]),
}
# These run for longer than they compile, and their training amplifies rounding.
TRAINED = ("mlp", "pca-mlp", "bayesian-mlp", "inverted-mlp", "ga-rbf", "svr", "auto")
# These fit a direct map from readings to concentrations; the second group needs six levels.
DIRECT = {"polynomial", "pls", "regressed-local-linear"}
FLEXIBLE = {"mlp", "pca-mlp", "bayesian-mlp", "rbf", "ga-rbf", "svr"}
INVERTED = set(SPECS) - DIRECT - FLEXIBLE - {"auto"}
# These share most of their traced code with another spec.
VARIANTS = set(SPECS) - set(gj.METHODS)
VARIANTS |= {"log-law", "ndir", "electrode", "local-linear-posterior", "mlp", "pca-mlp"}


def parametrize_specs(names, slow_names=()):
    def get_marks(name):
        is_trained, is_slow = name in TRAINED, name in slow_names
        return [pytest.mark.optimized] * is_trained + [pytest.mark.slow] * is_slow

    return pytest.mark.parametrize("name", [pytest.param(n, marks=get_marks(n)) for n in names])


def get_conditions(name):
    # The three-input surface is slow to compile, so one spec covers it.
    return [] if name in ("gauss-newton", "local-linear-posterior") else ["T"]


def split_samples(name, table):
    conditions = {column: table[column] for column in get_conditions(name)}
    samples = gj.Samples(table[TARGETS], table[SENSORS], conditions)
    return samples.take(slice(60)), samples.take(slice(60, None))


def assert_same_estimates(actual, expected, standard_errors):
    for field in ("value", "low", "high"):
        difference = abs(getattr(actual, field) - getattr(expected, field))
        assert np.max(difference / expected.error) < standard_errors
    np.testing.assert_array_equal(actual.status, expected.status)


# auto selects on the host, so only its fit is exempt from tracing.
@parametrize_specs((name for name in SPECS if name != "auto"), VARIANTS)
def test_array_contract(name, mixtures, x64):
    spec, key = SPECS[name](), jax.random.key(1)
    train, test = split_samples(name, mixtures)
    traces = []

    @eqx.filter_jit
    def fit_weightings(spec, samples, weights):
        traces.append("fit")
        return jax.vmap(lambda row: spec.fit(samples.reweight(row), key=key))(weights)

    @jax.jit
    def estimate_rows(fitted, responses, conditions, level):
        traces.append("estimate")
        return jax.vmap(fitted.estimate, (0, 0, None))(responses, conditions, level)

    def estimate_lane(fits, index, level=0.95):
        fitted = jax.tree.map(lambda leaf: leaf[index], fits)
        return estimate_rows(fitted, test.responses, test.conditions, level)

    # Weight 0 equals deletion, whatever the deleted rows hold, under jit and vmap.
    is_kept = np.arange(60) % 4 != 0
    garbage = np.resize([np.nan, 1e30, -np.inf, -5.0], 60)
    corrupted = gj.Samples(
        np.where(is_kept[:, None], train.concentrations, garbage[:, None]),
        np.where(is_kept[:, None], train.responses, np.roll(garbage, 1)[:, None] + 7),
        {column: np.where(is_kept, values, 1e4) for column, values in train.conditions.items()},
    )
    corrupted.concentrations[::8] = -5.0
    weights = np.stack([is_kept, is_kept & (np.arange(60) < 50)])
    masked_fits = fit_weightings(spec, corrupted, weights)
    fitted = spec.fit(train.take(is_kept), key=key)
    assert not isinstance(fitted, type(spec))
    expected = check_estimates(fitted, test)
    # Sums in another order round differently, and a network's training amplifies that.
    tolerance = 0.1 if "mlp" in name or name == "ga-rbf" else 1e-3
    assert_same_estimates(estimate_lane(masked_fits, 0), expected, tolerance)
    assert np.max(abs(estimate_lane(masked_fits, 1).value - expected.value)) > 1e-3

    # New values, weights, fits and levels cause no new trace.
    clean_fits = fit_weightings(SPECS[name](), train, weights)
    assert_same_estimates(estimate_lane(clean_fits, 0), estimate_lane(masked_fits, 0), 1e-9)
    narrow = estimate_lane(clean_fits, 0, level=0.5)
    assert traces == ["fit", "estimate"]
    assert np.all(narrow.high - narrow.low < expected.high - expected.low)


@pytest.mark.optimized
def test_auto_estimates_satisfy_the_array_contract(mixtures, x64):
    train, test = split_samples("auto", mixtures)
    fitted = gj.Auto().fit(train)
    expected = check_estimates(fitted, test)
    traced = jax.jit(jax.vmap(fitted.estimate))(test.responses, test.conditions)
    assert_same_estimates(traced, expected, 1e-3)
    narrow = fitted.estimate_many(test.responses, test.conditions, level=0.5)
    assert np.all(narrow.high - narrow.low < expected.high - expected.low)

    is_kept = np.arange(60) % 4 != 0
    responses = np.where(is_kept[:, None], train.responses, 1e3)
    masked = gj.Auto().fit(gj.Samples(train.concentrations, responses, train.conditions, is_kept))
    deleted = gj.Auto().fit(train.take(is_kept))
    estimates = (fit.estimate_many(test.responses, test.conditions) for fit in (masked, deleted))
    assert_same_estimates(*estimates, 0.1)


def check_estimates(fitted, test):
    """The estimates are accurate and covered, and invalid values become flags, row by row."""
    assert fitted.status == 0
    estimate = fitted.estimate_many(test.responses, test.conditions)
    assert np.sqrt(np.mean((estimate.value - test.concentrations) ** 2)) < 5
    assert np.all((estimate.low < estimate.value) & (estimate.value < estimate.high))
    is_covered = (estimate.low < test.concentrations) & (test.concentrations < estimate.high)
    assert is_covered.mean() > 0.8

    invalid = test.responses.copy()
    invalid[0], invalid[1], invalid[2] = np.nan, 1e6, invalid[2] * [3, 0.2, 1, 1]
    flagged = fitted.estimate_many(invalid, test.conditions)
    assert flagged.status[0] == gj.Status.MISSING_INPUT
    assert jnp.isnan(flagged.value[0]).all()
    assert flagged.status[1] & gj.Status.EXTRAPOLATED
    assert flagged.status[2] & (gj.Status.POOR_FIT | gj.Status.EXTRAPOLATED)
    np.testing.assert_allclose(flagged.value[3:], estimate.value[3:], rtol=1e-6)
    return estimate


def calibrate_spec(name, table, targets=TARGETS, sensors=SENSORS):
    return gj.calibrate(table, targets, sensors, get_conditions(name), method=SPECS[name]())


@parametrize_specs(SPECS)
@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
def test_table_contract(name, simulate, tmp_path, compilations):
    """One test, so that the checks share their programs. Trained methods split the damages."""
    check_saving(name, simulate(0), tmp_path / "model.gasjax")
    if name != "auto":  # which may select other members for another table
        check_no_recompilation(name, simulate(0), compilations)
    for seed in range(1 if name in TRAINED else 2):
        check_invariance(name, simulate(seed), simulate(9), np.random.default_rng(seed))
    is_split = name in TRAINED and name != "auto"
    share = slice(TRAINED.index(name), None, len(TRAINED) - 1) if is_split else slice(None)
    for seed, damage in list(enumerate(DAMAGES))[share]:
        rng = np.random.default_rng(seed)
        check_damaged(name, damage, damage.apply(simulate(seed), rng), simulate(9), rng)
    assert not jax.config.jax_enable_x64


def check_saving(name, table, path):
    model = calibrate_spec(name, table)
    model.save(path, include_rows=True)
    loaded = gj.load(path)
    assert loaded.predict(table).equals(model.predict(table))
    assert str(loaded.summary()) == str(model.summary())
    assert (model.summary().validation["rmse"] < 5).all()


def check_no_recompilation(name, table, compilations):
    """Neither another row count within a padding size nor other column names compile anything."""
    compilations.clear()
    renamed = table[:-3].add_prefix("new ")
    roles = (
        [f"new {column}" for column in role] for role in (TARGETS, SENSORS, get_conditions(name))
    )
    gj.calibrate(renamed, *roles, method=SPECS[name]()).predict(renamed)
    assert compilations == []


def check_invariance(name, table, test, rng):
    table[TARGETS] = table[TARGETS].round(-1)  # with replicates, whose order could decide the folds
    expected = calibrate_spec(name, table).predict(test)
    shuffled = table.sample(frac=1, random_state=rng)[rng.permutation(table.columns)]
    assert calibrate_spec(name, shuffled).predict(test).equals(expected)
    if name in {*TRAINED, "gauss-newton"} - {"svr", "auto"}:  # the last weights channels by unit
        return

    units = pd.Series(10.0 ** rng.choice([-9, -3, 4, 9], table.shape[1]), table.columns)
    units["T"] = 1.0 if name in ("ndir", "electrode") else units["T"]
    # docs/limits.md says why these orders matter.
    is_ordered = "local-linear" in name or name in ("power-law", "log-law", "electrode", "auto")
    targets = TARGETS if is_ordered else TARGETS[::-1]
    sensors = SENSORS if name in ("regressed-local-linear", "auto") else SENSORS[::-1]
    actual = calibrate_spec(name, table * units, targets, sensors).predict(test * units)
    tolerance = 0.05 if name == "auto" else 1e-3  # a network may be among its members
    for gas in TARGETS:
        columns = [gas, f"{gas}_low", f"{gas}_high"]
        change = (actual[columns] / units[gas] - expected[columns]).abs().max(axis=1, skipna=False)
        assert (change < tolerance * (expected[f"{gas}_high"] - expected[f"{gas}_low"])).all()
    assert actual["status"].equals(expected["status"])


def replace_cells(table, rng, value, columns=SENSORS, fraction=0.05):
    return table.mask((rng.random(table.shape) < fraction) & table.columns.isin(columns), value)


class Damage(NamedTuple):
    """The methods in `refused_by` must raise `message`, and those not in `optional` must fit."""

    apply: Callable
    message: str = "^$"
    refused_by: frozenset | set = frozenset()
    optional: frozenset | set = frozenset()


ALL, SURFACES = set(SPECS), {"local-linear", "local-linear-posterior", "gauss-newton"}
UNIDENTIFIABLE = "do not determine|is unusable"
DAMAGES = [
    # A local-linear surface can interpolate eight distinct mixtures, which leaves no residuals.
    Damage(lambda t, rng: t.iloc[rng.integers(0, 8, len(t))], UNIDENTIFIABLE, optional=SURFACES),
    Damage(lambda t, rng: t.iloc[np.zeros(len(t), int)], "is constant", ALL),
    Damage(lambda t, rng: t.assign(co=100.0 * (t["co"] > 50)), "only 2 different", FLEXIBLE),
    Damage(lambda t, rng: t.assign(co=1.0 * (t.index == 3)), "only 2 different", FLEXIBLE),
    Damage(lambda t, rng: t.assign(a=1.0 * (t.index == 3), b=t["c"])),
    # Rounding decides whether an inverted model of four copies of one sensor is singular.
    Damage(
        lambda t, rng: t.assign(b=2 * t["a"], c=t["a"], d=1 - t["a"]),
        UNIDENTIFIABLE,
        {"linear"},
        INVERTED,
    ),
    Damage(lambda t, rng: t.assign(no2=2 * t["co"]), "always change together", INVERTED),
    Damage(lambda t, rng: t.assign(a=t["co"], b=t["no2"], c=t["co"] + t["no2"], d=t["T"])),
    Damage(lambda t, rng: t.assign(**{sensor: rng.normal(size=len(t)) for sensor in SENSORS})),
    Damage(lambda t, rng: t.assign(a=1.0, b=2.0, c=3.0), "fewer sensors", ALL),
    Damage(lambda t, rng: replace_cells(t, rng, 0.0, TARGETS, 0.7)),
    Damage(lambda t, rng: replace_cells(t, rng, np.inf), "is infinite", ALL),
    Damage(lambda t, rng: replace_cells(t, rng, 1e300), "past the limit", ALL),
    Damage(lambda t, rng: replace_cells(t, rng, 1e30)),
    Damage(
        lambda t, rng: replace_cells(t, rng, np.nan, fraction=0.97), "Too few rows|is empty", ALL
    ),
    Damage(lambda t, rng: replace_cells(t, rng, np.nan, TARGETS + SENSORS)),
]


def check_damaged(name, damage, table, test, rng):
    """A table is refused only for its stated cause. Otherwise every `ok` row is finite."""
    if name in damage.refused_by:
        with pytest.raises(gj.InputError, match=damage.message):
            calibrate_spec(name, table)
        return
    try:
        model = calibrate_spec(name, table)
    except gj.InputError as error:
        if name in damage.optional and re.search(damage.message, str(error)):
            return
        raise
    values = np.nan, np.inf, 0, -1e308, 1e-320
    readings = pd.concat(
        [table, test, *(replace_cells(test[:8], rng, v, fraction=0.3) for v in values)]
    )
    predictions = model.predict(readings)
    assert predictions.index.equals(readings.index)
    is_ok = (predictions.pop("status") == "ok").to_numpy()
    assert np.isfinite(predictions[TARGETS][: len(table)]).all(axis=1).mean() > 0.5
    assert np.isfinite(predictions[is_ok]).all(axis=None)
    assert np.isfinite(readings[is_ok][SENSORS]).all(axis=None)
