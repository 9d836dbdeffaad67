import jax
import numpy as np
import pytest
from statsmodels.nonparametric.kernel_regression import KernelReg

import gasjax as gj

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore::FutureWarning")]
NOISE_STD = 0.5


def make_data(row_count, input_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 500, (row_count, input_count))
    y = np.column_stack([np.sqrt(1 + x.sum(axis=1)), 5 * np.sin(x[:, 0] / 80) + x[:, -1] / 100])
    return x, y + rng.normal(0, NOISE_STD, y.shape)


@pytest.mark.parametrize("input_count", [1, 2, 5])
def test_values_slopes_and_score_match_statsmodels(input_count):
    (x, y), (test_x, _) = make_data(150, input_count), make_data(20, input_count, seed=1)
    bandwidth = np.random.default_rng(2).uniform(25, 70, (2, input_count)) * input_count
    fitted = gj.LocalLinear(bandwidth).fit(gj.Rows(x, y))
    values, slopes = jax.vmap(fitted.predict)(test_x), jax.vmap(fitted.local_slope)(test_x)
    for output in range(2):
        reference = KernelReg(y[:, output], x, "c" * input_count, "ll", bw=bandwidth[output])
        expected_values, expected_slopes = reference.fit(test_x)
        np.testing.assert_allclose(values[:, output], expected_values, atol=1e-7)
        np.testing.assert_allclose(slopes[..., output], expected_slopes, atol=1e-7)
        score = reference.cv_loo(bandwidth[output], reference.est["ll"]).item()
        assert fitted.cv_score()[output] == pytest.approx(score, rel=1e-7)


@pytest.mark.parametrize("input_count", [1, 2])
def test_selected_bandwidths_score_as_well_as_statsmodels(input_count):
    x, y = make_data(120, input_count)
    scores = gj.LocalLinear().fit(gj.Rows(x, y)).cv_score()
    for output in range(2):
        reference = KernelReg(y[:, output], x, "c" * input_count, "ll", bw="cv_ls")
        assert scores[output] <= 1.001 * reference.cv_loo(reference.bw, reference.est["ll"]).item()


@pytest.mark.parametrize("replicate_count", [30, 1000])
def test_five_levels_give_increasing_curve_through_level_means(replicate_count):
    x = np.repeat([0.0, 25, 50, 75, 100], replicate_count)[:, None]
    y = np.sqrt(10 + x) + np.random.default_rng(0).normal(0, 0.01, x.shape)
    fitted = gj.LocalLinear().fit(gj.Rows(x, y))
    for regressor in (fitted, fitted.for_inversion()):
        curve = jax.vmap(regressor.predict)(np.linspace(0, 100, 401)[:, None])[:, 0]
        assert np.diff(curve).min() > 0.005
        np.testing.assert_allclose(curve[::100], y.reshape(5, -1).mean(axis=1), atol=0.01)


def test_singular_neighbourhood_falls_back_to_global_plane():
    x = np.repeat([[0.0, 0], [1, 0], [0, 1], [1, 1]], 3, axis=0)
    fitted = gj.LocalLinear(1e-3).fit(gj.Rows(x, x @ np.array([[2.0], [-1.0]])))
    predictions = jax.vmap(fitted.predict)(np.array([[0.0, 1], [0.3, 0.4], [50, 0]]))
    np.testing.assert_allclose(predictions[:, 0], [-1, 0.2, 100], atol=1e-6)


@pytest.mark.parametrize("input_count", [1, 2, 3])
def test_tabulated_fit_matches_exact_fit(input_count):
    x, y = make_data(400, input_count)
    exact = gj.LocalLinear().fit(gj.Rows(x, y))
    tabulated = jax.jit(lambda fitted: fitted.tabulate(local_slope=True))(exact)
    test_x = exact.box.clip(make_data(200, input_count, seed=1)[0])

    def evaluate_method(regressor, name):
        return jax.jit(lambda regressor: jax.vmap(getattr(regressor, name))(test_x))(regressor)

    def compute_rms_difference(name):
        return np.sqrt(
            np.mean((evaluate_method(tabulated, name) - evaluate_method(exact, name)) ** 2)
        )

    assert compute_rms_difference("predict") < NOISE_STD * {1: 1e-6, 2: 1e-3, 3: 0.02}[input_count]
    assert compute_rms_difference("leverage") < 0.01 * np.mean(evaluate_method(exact, "leverage"))
    assert compute_rms_difference("local_slope") < 0.01 * np.mean(
        np.abs(evaluate_method(exact, "local_slope"))
    )


@pytest.mark.parametrize("input_count", [1, 2, 3])
@pytest.mark.optimized
def test_binned_fit_matches_exact_fit(input_count):
    (x, y), (test_x, _) = make_data(20_000, input_count), make_data(100, input_count, seed=1)
    binned = gj.LocalLinear().fit(gj.Rows(x, y))
    exact = gj.LocalLinear(binned.bandwidth, max_rows=len(x)).fit(gj.Rows(x, y))
    assert binned.weights.shape == (2, 2048)
    difference = jax.vmap(binned.predict)(test_x) - jax.vmap(exact.predict)(test_x)
    assert np.sqrt(np.mean(difference**2)) < NOISE_STD * {1: 0.002, 2: 0.02, 3: 0.25}[input_count]


def test_binning_ignores_inactive_rows_and_missing_values():
    x, y = make_data(300, 2)
    active = np.arange(300) % 3 == 0
    y[::6, 1] = np.nan
    masked = gj.LocalLinear(60.0, max_rows=128).fit(gj.Rows(x, y, active))
    for output in range(2):
        is_used = active & np.isfinite(y[:, output])
        subset_fit = gj.LocalLinear(60.0).fit(gj.Rows(x[is_used], y[is_used, output, None]))
        np.testing.assert_allclose(
            masked.predict(x[1])[output], subset_fit.predict(x[1])[0], rtol=1e-8
        )


def test_too_many_inputs_raise_input_error():
    with pytest.raises(gj.InputError, match="at most 10 inputs"):
        gj.LocalLinear().fit(gj.Rows(*make_data(50, 11)))
