"""Causal filters along the first axis, for any number of channels. NaN marks a gap.

In a gap, the output is the filter's current estimate. It is NaN where no reading contributes.
`moving_average` and `butterworth` return NumPy arrays for NumPy input, and compile nothing for it.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gasjax.errors import InputError, check_count
from gasjax.numerics.arrays import as_float
from gasjax.numerics.backend import AnyArray, get_namespace, is_float64
from gasjax.runtime.hardware import count_cores
from gasjax.runtime.precision import require_precision
from gasjax.runtime.threads import map_parallel

BLOCK_LENGTH = 64
CHUNK_CELLS = 2**15


def moving_average(
    signal: Float[ArrayLike, "time ..."], window: int
) -> Float[AnyArray, "time ..."]:
    """The mean of the finite readings among the last `window`.

    Args:
        signal: The readings, with time on the first axis. NaN marks a missing reading.
        window: The number of readings to average, including the current one.

    Returns:
        An array of the shape of `signal`, which is NaN where the window has no finite reading.

    Raises:
        InputError: If `window` is not a positive integer, or `signal` is empty or a scalar.
    """
    check_count("window", window)
    signal = _convert_signal(signal)
    window = min(window, len(signal))
    if not _uses_numpy(signal):
        return _compile_moving_average(signal, window)
    output, chunk_rows = (
        np.empty(signal.shape),
        max(CHUNK_CELLS // (signal[0].size or 1), 4 * window),
    )

    def average_chunk(start: int) -> None:
        lead_in = min(start, window - 1)
        with np.errstate(all="ignore"):
            means = _compute_moving_average(signal[start - lead_in : start + chunk_rows], window)
        output[start : start + chunk_rows] = means[lead_in:]

    map_parallel(average_chunk, range(0, len(signal), chunk_rows), count_cores())
    return output


def butterworth(
    signal: Float[ArrayLike, "time ..."], cutoff: float, rate: float, order: int = 2
) -> Float[AnyArray, "time ..."]:
    """A causal Butterworth low-pass filter.

    It starts in the steady state of the first reading, and holds the last reading through a gap.

    Args:
        signal: The readings, with time on the first axis. NaN marks a missing reading.
        cutoff: The half-power frequency in Hz, in (0, `rate` / 2).
        rate: The sampling rate in Hz.
        order: The order of the filter.

    Returns:
        An array of the shape of `signal`, which is NaN before a channel's first finite reading.

    Raises:
        InputError: If `cutoff` or `order` is out of range, or `signal` is empty or a scalar.
    """
    import scipy.signal  # deferred: the import is slow, and the other filters do not need it

    check_count("order", order)
    if not 0 < cutoff < rate / 2:
        raise InputError(
            f"cutoff must be between 0 and half the rate ({rate / 2:g}), not {cutoff}."
        )
    sections = scipy.signal.butter(order, cutoff, fs=rate, output="sos")
    if _uses_numpy(signal := _convert_signal(signal)):
        return _filter_channels(signal, functools.partial(scipy.signal.sosfilt, sections))
    # The filter is linear, so its responses to unit inputs and unit states form a matrix.
    unit_inputs, unit_states = np.split(np.eye(BLOCK_LENGTH + 2 * len(sections)), [BLOCK_LENGTH])
    initial_states = unit_states.reshape(len(sections), 2, -1)
    outputs, final_states = scipy.signal.sosfilt(sections, unit_inputs, axis=0, zi=initial_states)
    return _filter_blocks(signal, np.vstack([outputs, *final_states]))


def kalman(
    signal: Float[ArrayLike, "time ..."], drift: ArrayLike, noise: ArrayLike
) -> Float[Array, "time ..."]:
    """The Kalman filter of a random walk that is measured with noise (the local level model).

    Args:
        signal: The readings, with time on the first axis. NaN marks a missing reading.
        drift: The standard deviation of the level's change in one time step, in the unit of
            `signal`: a scalar, or one value for each channel.
        noise: The standard deviation of the measurement noise, in the same unit and shapes.

    Returns:
        The filtered level, of the shape of `signal`. It is NaN before a channel's first finite
        reading.

    Raises:
        InputError: If `drift` or `noise` is not positive, or `signal` is empty or a scalar.
    """
    drift, noise = as_float(drift), as_float(noise)
    for name, value in {"drift": drift, "noise": noise}.items():
        if isinstance(value, np.ndarray) and not np.all(value > 0):
            raise InputError(f"{name} must be above 0, not {value}.")
    return _run_kalman_filter(_convert_signal(signal), (drift / noise) ** 2)


def _uses_numpy(signal: AnyArray) -> bool:
    return get_namespace(signal) is np and is_float64()


def _filter_channels(
    signal: Float[np.ndarray, "time ..."], apply_filter: Callable[[np.ndarray], np.ndarray]
) -> Float[np.ndarray, "time ..."]:
    """Apply a filter to each channel's offsets from its first finite reading, on all cores."""
    columns = signal.reshape(len(signal), -1)
    channels, workers = np.empty(columns.shape[::-1]), count_cores()
    chunk_rows = max(CHUNK_CELLS // max(len(channels), 1), 1)

    def transpose_chunk(start: int) -> None:  # in chunks, so that both sides stay in the cache
        channels[:, start : start + chunk_rows] = columns[start : start + chunk_rows].T

    def filter_channel(values: Float[np.ndarray, " time"]) -> None:
        is_present = np.isfinite(values)
        if not is_present.all():
            values[:] = values[np.maximum.accumulate(is_present * np.arange(len(values)))]
        first = int(is_present.argmax()) if is_present.any() else len(values)
        values[:first] = np.nan
        if len(rest := values[first:]):
            np.add(rest[0].item(), apply_filter(rest - rest[0]), out=rest)

    map_parallel(transpose_chunk, range(0, len(columns), chunk_rows), workers)
    map_parallel(filter_channel, channels, workers)
    return channels.T.reshape(signal.shape)


def _convert_signal(signal: ArrayLike) -> AnyArray:
    require_precision()
    values = as_float(signal)
    if not values.ndim or not len(values):
        raise InputError(
            f"signal must have readings along its first axis, but has the shape {values.shape}."
        )
    return values


def _compute_moving_average(signal: AnyArray, window: int) -> AnyArray:
    xp = get_namespace(signal)

    def sum_window(values: Array) -> Array:
        """Add partial sums whose lengths are the powers of two that make up `window`.

        In a difference of cumulative sums, one large outlier would cost all later sums precision.
        """
        total, summed_count, span = xp.zeros_like(values), 0, 1
        while summed_count < window:
            if window & span:
                total = _add_delayed(total, values, summed_count)
                summed_count += span
            if summed_count < window:
                values, span = _add_delayed(values, values, span), 2 * span
        return total

    is_present = xp.isfinite(signal)
    return sum_window(xp.where(is_present, signal, 0.0)) / sum_window(is_present.astype(np.int32))


_compile_moving_average = jax.jit(_compute_moving_average, static_argnums=1)


def _add_delayed(total: AnyArray, values: AnyArray, delay: int) -> AnyArray:
    """total[t] + values[t − delay], where values before the start are 0."""
    if get_namespace(values) is np:
        result = np.empty_like(total)
        result[:delay] = total[:delay]
        np.add(total[delay:], values[: max(len(values) - delay, 0)], out=result[delay:])
        return result
    return total + jnp.pad(values, [(delay, 0)] + [(0, 0)] * (values.ndim - 1))[: len(values)]


@jax.jit
def _filter_blocks(signal: Array, matrix: Float[Array, "block+state block+state"]) -> Array:
    """Apply a linear filter to each reading's offset from the first finite one, block by block.

    `matrix` maps a block's inputs and initial state to its outputs and final state.
    """
    columns = signal.reshape(len(signal), -1)
    channel_count = columns.shape[1]

    def fill_forward(fill_state: tuple, reading: Array) -> tuple[tuple, tuple[Array, Array]]:
        """`fill_state` is the first and the latest finite reading of each channel."""
        first, latest = fill_state
        latest = jnp.where(jnp.isfinite(reading), reading, latest)
        first = jnp.where(jnp.isnan(first), latest, first)
        return (first, latest), (first, latest)

    def filter_block(carry: tuple, block: Array) -> tuple[tuple, Array]:
        fill_state, filter_state = carry
        first = fill_state[0]
        # A block without gaps skips the sequential scan.
        fill_state, (baseline, filled) = jax.lax.cond(
            jnp.isfinite(jnp.sum(block + first[None])),
            lambda: ((first, block[-1]), (jnp.broadcast_to(first, block.shape), block)),
            lambda: jax.lax.scan(fill_forward, fill_state, block),
        )
        offsets = jnp.where(jnp.isnan(baseline), 0.0, filled - baseline)
        result = matrix @ jnp.vstack([offsets, filter_state])
        return (fill_state, result[BLOCK_LENGTH:]), baseline + result[:BLOCK_LENGTH]

    blocks = jnp.pad(columns, ((0, -len(signal) % BLOCK_LENGTH), (0, 0)))
    missing = jnp.full(channel_count, jnp.nan)
    initial_carry = (missing, missing), jnp.zeros((len(matrix) - BLOCK_LENGTH, channel_count))
    _, outputs = jax.lax.scan(
        filter_block, initial_carry, blocks.reshape(-1, BLOCK_LENGTH, channel_count)
    )
    return outputs.reshape(blocks.shape)[: len(signal)].reshape(signal.shape)


@jax.jit
def _run_kalman_filter(signal: Array, process_variance: Array) -> Array:
    """Variances are relative to the measurement variance. The initial one is infinite."""

    def update_state(
        state: tuple[Array, Array], reading: Array
    ) -> tuple[tuple[Array, Array], Array]:
        level, variance = state[0], state[1] + process_variance
        is_present, gain = jnp.isfinite(reading), 1 / (1 + 1 / variance)
        level = jnp.where(is_present, level + gain * (reading - level), level)
        variance = jnp.where(is_present, gain, variance)
        return (level, variance), jnp.where(jnp.isinf(variance), jnp.nan, level)

    return jax.lax.scan(
        update_state, (jnp.zeros_like(signal[0]), jnp.full_like(signal[0], jnp.inf)), signal
    )[1]
