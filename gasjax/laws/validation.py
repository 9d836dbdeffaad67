"""Detect common errors in a law's `response`, and explain how to correct them."""

import contextlib
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from gasjax.errors import InputError
from gasjax.numerics.arrays import Conditions


class SupportsResponse(Protocol):
    """A pytree with a `response` method, whose result is yet to be validated."""

    def response(self, c: Any, conditions: Conditions) -> Any: ...


def check_response(law: SupportsResponse, gas_count: int, condition_names: tuple[str, ...]) -> None:
    """Raise `InputError` unless `law.response` can be traced on these inputs and gives a scalar."""
    method_name = f"{type(law).__name__}.response"
    conditions = dict.fromkeys(condition_names, 1.0)
    try:
        result = jax.eval_shape(type(law).response, law, np.ones(gas_count), conditions)
    except KeyError as error:
        raise InputError(
            f"{method_name} needs the condition {error}, but the conditions are "
            f"{list(condition_names)}."
        ) from error
    except jax.errors.TracerBoolConversionError as error:
        raise InputError(
            f"{method_name} branches on a traced value, which JAX cannot compile. Replace if, min "
            "and max by jnp.where, jnp.minimum and jnp.maximum."
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"{method_name} converts a traced value to a Python or NumPy number, which JAX cannot "
            "differentiate. Use jax.numpy in place of math, numpy and float()."
        ) from error
    if (shape := getattr(result, "shape", None)) != ():
        raise InputError(
            f"{method_name} must return one number, not "
            f"{type(result).__name__ if shape is None else f'the shape {shape}'}. "
            "Its argument c has an entry for each gas: use c[0] for the first."
        )

    # JAX clamps an out-of-bounds index and NumPy raises IndexError, so c is a NumPy array here.
    def evaluate_with_numpy(law: SupportsResponse) -> Any:
        return law.response(np.ones(gas_count), {name: jnp.ones(()) for name in condition_names})

    with contextlib.suppress(AttributeError, TypeError), np.errstate(all="ignore"):
        try:
            jax.eval_shape(evaluate_with_numpy, law)
        except IndexError as error:
            raise InputError(
                f"{method_name} indexes more entries of c than there are targets ({gas_count})."
            ) from error
