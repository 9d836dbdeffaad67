"""float64 by default, and float32 only on request."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Literal

import jax

from gasjax.errors import InputError, check_choice
from gasjax.numerics.backend import is_float64
from gasjax.runtime.constants import isolate_constant_precision

type Precision = Literal["float64", "float32"]

_FLOAT32_REQUESTED = contextvars.ContextVar("float32_requested", default=False)


@contextlib.contextmanager
def precision(name: Precision) -> Iterator[None]:
    """Set the precision of the array API inside a `with` block, on this thread.

    Args:
        name: `"float64"` or `"float32"`.

    Returns:
        A context manager. It changes no global JAX setting.

    Raises:
        InputError: If `name` is neither.
    """
    check_choice("precision", name, ("float64", "float32"))
    isolate_constant_precision()
    is_single = name == "float32"
    # A recent GPU would otherwise multiply float32 matrices in TF32, which has three digits.
    products = jax.default_matmul_precision("highest") if is_single else contextlib.nullcontext()
    token = _FLOAT32_REQUESTED.set(is_single)
    try:
        with jax.enable_x64(not is_single), products:
            yield
    finally:
        _FLOAT32_REQUESTED.reset(token)


def require_precision() -> None:
    """Raise if JAX would silently narrow float64 to float32."""
    if not (is_float64() or _FLOAT32_REQUESTED.get()):
        raise RuntimeError(
            "gasjax computes in float64, which is off in JAX. Call "
            'jax.config.update("jax_enable_x64", True) first, or work inside '
            '`with gasjax.precision("float64"):`.'
        )
    isolate_constant_precision()


def require_float64(subject: str) -> None:
    require_precision()
    if not is_float64():
        raise InputError(f"{subject} needs float64: float32 has too few digits for it.")


def in_float64[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run each call of `function` in float64, without changing the global setting."""

    @functools.wraps(function)
    def call_in_float64(*args: P.args, **kwargs: P.kwargs) -> T:
        with precision("float64"):
            return function(*args, **kwargs)

    return call_in_float64
