"""Closed-form fits give the same result in NumPy, without JAX, and under a JAX trace."""

import contextlib

import jax
import numpy as np
import pytest

import gasjax as gj
from gasjax.numerics import control_flow

pytestmark = pytest.mark.usefixtures("x64")

VALIDATED_SPECS = [gj.PLS(), gj.Polynomial(), gj.RBF(12), gj.PCA()]
SPECS = [
    *VALIDATED_SPECS,
    gj.Standardize(),
    gj.MinMax(),
    gj.SNV(),
    gj.Absorbance(),
    gj.Bands(1, [1, 2, 4]),
]


def get_class_name(spec):
    return type(spec).__name__


def simulate_rows(row_count):
    """Forward folds, rows of weight 0, and gaps in the second of three outputs."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 1, (row_count, 3))
    y = np.sin(x @ rng.normal(0, 2, (3, 3))) + rng.normal(0, 0.05, (row_count, 3))
    y[::4, 1] = np.nan
    return gj.Rows(x, y, rng.integers(0, 4, row_count), gj.Folds.by_time(np.arange(row_count)))


def fit_spec(spec, rows):
    return spec.fit_rows(rows, None) if hasattr(spec, "fit_rows") else spec.fit(rows)


def evaluate_fit(fitted, x):
    return (
        (fitted.predict(x), fitted.leverage(x))
        if hasattr(fitted, "predict")
        else (fitted.apply(x),)
    )


def fit_and_evaluate(spec, rows):
    fitted = fit_spec(spec, rows)
    return fitted, evaluate_fit(fitted, rows.x.reshape(2, -1, 3))


@contextlib.contextmanager
def record_jax_events():
    """With empty caches, any JAX operation reports the time that it took to trace or compile."""
    events = []

    def record_event(event, duration, **_):
        events.append(event)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


def test_event_recorder_detects_a_jax_operation():
    with record_jax_events() as events:
        jax.numpy.ones(3)
    assert events


@pytest.mark.parametrize("spec", SPECS, ids=get_class_name)
def test_numpy_fit_compiles_nothing_and_keeps_its_inputs(spec):
    rows = simulate_rows(40)
    for leaf in jax.tree.leaves(rows):
        leaf.flags.writeable = False
    with record_jax_events() as events:
        fitted, results = fit_and_evaluate(spec, rows)
    assert not events
    assert spec.supports_numpy
    assert fitted.supports_numpy
    assert {type(leaf) for leaf in jax.tree.leaves((fitted, results))} == {np.ndarray}
    for single, batch in zip(evaluate_fit(fitted, rows.x[21]), results, strict=True):
        np.testing.assert_allclose(single, batch[1, 1], rtol=1e-7)


@pytest.mark.parametrize(
    ("spec", "row_count"),
    [(spec, 40) for spec in SPECS] + [(gj.Polynomial(), 1300)],
    ids=lambda value: str(value) if isinstance(value, int) else get_class_name(value),
)
def test_numpy_fit_matches_jit(spec, row_count):
    rows = simulate_rows(row_count)
    expected = jax.jit(lambda rows: fit_and_evaluate(spec, rows)[1])(rows)
    np.testing.assert_allclose(fit_and_evaluate(spec, rows)[1], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("spec", VALIDATED_SPECS, ids=get_class_name)
def test_numpy_fit_does_not_depend_on_batch_sizes(spec, monkeypatch):
    rows = simulate_rows(40)
    expected = fit_and_evaluate(spec, rows)[1]
    for name in ("MAX_BATCH_ELEMENTS", "MAX_CHUNK_ELEMENTS", "MAX_MASKED_COST", "CHUNK_ROWS"):
        monkeypatch.setattr(control_flow, name, 3)
    np.testing.assert_allclose(fit_and_evaluate(spec, rows)[1], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("spec", VALIDATED_SPECS, ids=get_class_name)
@pytest.mark.parametrize(("scale", "weight"), [(1.0, 0.0), (0.0, 1.0), (1e300, 1.0), (np.nan, 1.0)])
def test_numpy_fit_returns_the_usual_shapes_for_degenerate_values(spec, scale, weight):
    rows = simulate_rows(40)
    expected = fit_spec(spec, rows)
    with np.errstate(all="ignore"):
        fitted = fit_spec(spec, gj.Rows(rows.x * scale, rows.y * scale, rows.weights * weight))
    assert list(map(np.shape, jax.tree.leaves(fitted))) == list(
        map(np.shape, jax.tree.leaves(expected))
    )


@pytest.mark.parametrize(
    "spec", [gj.PLS(2), gj.Polynomial(2), gj.RBF(8, 1.0, 0.01)], ids=get_class_name
)
def test_gradient_under_vmap_matches_numpy_finite_differences(spec):
    rows = simulate_rows(40)

    def sum_predictions(shift):
        shifted = rows.replace_fields(y=rows.y + shift * rows.x**2)
        return spec.fit_rows(shifted, None).predict(rows.x).sum()

    shifts = np.array([0.0, 0.5])
    expected = [(sum_predictions(s + 1e-4) - sum_predictions(s - 1e-4)) / 2e-4 for s in shifts]
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(sum_predictions)))(shifts), expected, 1e-5)
