"""The boundary between NumPy and compiled code, for fits."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from gasjax.core.samples import Rows, Samples
from gasjax.numerics.backend import is_float64
from gasjax.runtime.compilation import call_compiled
from gasjax.runtime.devices import use_device
from gasjax.runtime.hardware import limit_blas_threads
from gasjax.runtime.padding import get_padded_size, pad_rows
from gasjax.runtime.precision import require_precision
from gasjax.runtime.pytrees import has_tracers, is_tracing, to_numpy

# A JAX key, or the result of `build_raw_key`.
type Key = PRNGKeyArray | Any


def build_raw_key(seed: int) -> Key:
    """The data of `jax.random.key(seed)`, which itself would compile a program."""
    return np.array([0, seed], np.uint32)


def run_fit[T](
    fit: Callable[..., T], spec: Any, data: Any, key: Key | None, supports_numpy: bool = False
) -> T:
    """`fit(spec, data, key)` for the array API: traced, run in NumPy, or compiled as a whole."""
    require_precision()
    key = build_raw_key(0) if key is None else key
    if is_tracing():
        with limit_blas_threads():
            return jax.block_until_ready(_trace_fit(fit, spec, data, key))
    cell_count = sum(leaf.size for leaf in jax.tree.leaves(data) if eqx.is_array(leaf))
    if not (supports_numpy and is_float64()):
        fitted = call_compiled(_call_fit, fit, spec, data, key, optimize=True)
    else:
        with use_device(None, cell_count), limit_blas_threads(), np.errstate(all="ignore"):
            fitted = fit(*to_numpy((spec, data)), key)
    arrays, rest = eqx.partition(fitted, eqx.is_array)
    return eqx.combine(jax.device_put(arrays), rest)


def call_fit_kernel[T, Data: (Samples, Rows)](
    fit: Callable[..., T], spec: Any, data: Data, key: Key, thresholds: tuple[int, ...]
) -> T:
    """`fit(spec, data, key)` for code that needs JAX. NumPy data is padded, and the fit compiled.

    `thresholds` are the row counts at which `fit` changes its algorithm.
    """
    if not has_tracers((spec, data, key)):
        data = pad_with_zero_weights(data, thresholds)
    return call_compiled(_call_fit, fit, spec, data, key, optimize=True)


def pad_with_zero_weights[Data: (Samples, Rows)](data: Data, thresholds: tuple[int, ...]) -> Data:
    row_count = len(data.weights)
    padded = pad_rows(data, get_padded_size(row_count, thresholds))
    padded.weights[row_count:] = 0
    return padded


def wrap_key(key: Key) -> PRNGKeyArray:
    """A typed key, whichever generator the caller has made JAX's default."""
    is_raw = key.dtype == np.uint32 and key.shape == (2,)
    return jax.random.wrap_key_data(key, impl="threefry2x32") if is_raw else key


def _call_fit[T](fit: Callable[..., T], spec: Any, data: Any, key: Key) -> T:
    return fit(spec, data, wrap_key(key))


_trace_fit = eqx.filter_jit(_call_fit)
