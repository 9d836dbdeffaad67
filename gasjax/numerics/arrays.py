"""Array types, conversion, and small elementwise helpers."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from gasjax.numerics.backend import AnyArray, get_namespace

type Scalar = Float[Array, ""]
# A continuous setting: given as a number, and kept as an array leaf so that it can be mapped over.
type Setting = Scalar | float
type Conditions = Mapping[str, Scalar]


def as_float(value: Any) -> Any:
    """Convert to float64 without making a JAX array, which could narrow it."""
    return value.astype(float) if isinstance(value, jax.Array) else np.asarray(value, np.float64)


def stack_inputs(
    values: Float[AnyArray, "*row value"], conditions: Conditions
) -> Float[AnyArray, "*row value+condition"]:
    """Append the conditions, sorted by name, to the last axis of `values`."""
    xp = get_namespace(values, *conditions.values())
    if not conditions:
        return xp.asarray(values)
    columns = [xp.asarray(conditions[name])[..., None] for name in sorted(conditions)]
    return xp.concatenate([values, *columns], axis=-1)


def replace_zeros(divisor: AnyArray) -> AnyArray:
    """Replace zeros by one, for a divisor that is zero only where there is nothing to scale."""
    return get_namespace(divisor).where(divisor == 0, 1.0, divisor)


def find_first_minimum(scores: Float[AnyArray, "candidate ..."]) -> Int[AnyArray, "..."]:
    """`argmin` over the first axis, with NaN ranked last."""
    xp = get_namespace(scores)
    return xp.argmin(xp.where(xp.isnan(scores), xp.inf, scores), axis=0)
