import jax
import numpy as np
import pandas as pd
import pytest
import scipy.signal
from statsmodels.tsa.statespace.structural import UnobservedComponents

import gasjax as gj

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture
def signal():
    """Three channels: complete, with gaps, and with leading NaNs."""
    values = 100 + np.random.default_rng(0).normal(size=(203, 3)).cumsum(axis=0)
    values[50:65, 1] = values[::7, 1] = values[:20, 2] = np.nan
    return values


@pytest.mark.parametrize("window", [1, 6, 13, 500])
def test_moving_average_equals_pandas(signal, window):
    expected = pd.DataFrame(signal).rolling(window, min_periods=1).mean()
    np.testing.assert_allclose(gj.filters.moving_average(signal, window), expected)


def test_outlier_does_not_affect_the_moving_average_outside_its_window(signal):
    expected = gj.filters.moving_average(signal, 6)
    signal[30] = 1e30
    np.testing.assert_array_equal(gj.filters.moving_average(signal, 6)[36:], expected[36:])


def test_butterworth_equals_scipy_on_the_forward_filled_signal(signal):
    filtered = gj.filters.butterworth(signal, 0.8, 10, 5)
    sections = scipy.signal.butter(5, 0.8, fs=10, output="sos")
    for actual, column in zip(filtered.T, signal.T, strict=True):
        filled = pd.Series(column).ffill().dropna()
        steady_state = scipy.signal.sosfilt_zi(sections) * filled.iloc[0]
        np.testing.assert_allclose(
            actual[filled.index[0] :], scipy.signal.sosfilt(sections, filled, zi=steady_state)[0]
        )
        assert np.isnan(actual[: filled.index[0]]).all()


def test_butterworth_is_accurate_at_a_low_cutoff():
    signal = np.append(0, 5 + np.random.default_rng(0).normal(size=20_000))
    expected = scipy.signal.sosfilt(scipy.signal.butter(6, 0.01, fs=100, output="sos"), signal)
    np.testing.assert_allclose(gj.filters.butterworth(signal, 0.01, 100, 6), expected, atol=1e-6)


def test_kalman_equals_statsmodels(signal):
    filtered = gj.filters.kalman(signal, drift=[0.3, 1, 2], noise=1.5)
    for actual, column, drift in zip(filtered.T, signal.T, [0.3, 1, 2], strict=True):
        model = UnobservedComponents(column, "local level", use_exact_diffuse=True)
        has_started = np.isfinite(column).cumsum() > 0
        expected = model.filter([1.5**2, drift**2]).filtered_state[0]
        np.testing.assert_allclose(actual, np.where(has_started, expected, np.nan), rtol=1e-8)


def test_invalid_arguments_are_rejected(signal):
    with pytest.raises(gj.InputError, match="half the rate"):
        gj.filters.butterworth(signal, 6, 10)
    with pytest.raises(gj.InputError, match="noise must be above 0"):
        gj.filters.kalman(signal, 1, 0)
    with pytest.raises(gj.InputError, match="first axis"):
        gj.filters.moving_average([], 3)


@pytest.mark.parametrize("shape", [(5000, 9), (70,), (70, 2, 3)])
def test_numpy_and_traced_filters_agree(shape, x64):
    rng = np.random.default_rng(0)
    signal = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape))
    signal[:3], signal[20] = np.nan, np.inf
    for apply_filter in (
        lambda x: gj.filters.moving_average(x, 50),
        lambda x: gj.filters.butterworth(x, 0.1, 2, 3),
    ):
        np.testing.assert_allclose(apply_filter(signal), jax.jit(apply_filter)(signal), atol=1e-11)
