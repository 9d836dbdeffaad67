"""Declared parameters: starting values, bounds and shapes."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike

from gasjax.errors import InputError
from gasjax.numerics.arrays import as_float

# A field declared with `param`: any array-like in the constructor, and an array afterwards.
type Parameter = Any


@dataclasses.dataclass(frozen=True)
class Declaration:
    """The arguments of `param`. `logarithmic` is true if the fit optimizes the logarithm."""

    lower: float
    upper: float
    fixed: bool
    per: str | None
    linear: bool
    logarithmic: bool


def param(
    default: ArrayLike,
    *,
    lower: float = -math.inf,
    upper: float = math.inf,
    fixed: bool = False,
    per: str | None = None,
    linear: bool = False,
) -> Any:
    """Declare a parameter of a law, with its starting value and bounds.

    A parameter with `lower=0` and a positive `default` is a scale: the fit optimizes its logarithm.

    Args:
        default: The starting value. It may be an array of any shape, such as a network's weights.
        lower: The lower bound.
        upper: The upper bound.
        fixed: Whether to exclude the parameter from the fit.
        per: Broadcasts a scalar to a vector, with an entry for each `"gas"`, each `"further gas"`
            after the first, each `"condition"` in order of name, or each label of one of the law's
            `own_axes`.
        linear: Whether the response is jointly linear in this and the other `linear` parameters.
            They are solved exactly at each step, so they need no starting value and take no bounds.

    Returns:
        A dataclass field that converts its value to a floating-point array.

    Raises:
        InputError: If `default` is outside the bounds, or a `linear` parameter has bounds.
    """
    initial_value = np.asarray(default, float)
    if not np.all((lower <= initial_value) & (initial_value <= upper)):
        raise InputError(
            f"default={default} is outside its bounds, lower={lower} and upper={upper}."
        )
    if linear and (math.isfinite(lower) or math.isfinite(upper)):
        raise InputError(
            "A parameter with linear=True is solved exactly and cannot have bounds, but has "
            f"lower={lower} and upper={upper}."
        )
    is_scale = lower == 0 and bool(np.all(initial_value > 0))
    declaration = Declaration(lower, upper, fixed, per, linear, is_scale)
    return eqx.field(
        default_factory=initial_value.copy, converter=as_float, metadata={"parameter": declaration}
    )


def get_declarations(module: eqx.Module) -> dict[str, Declaration]:
    """The fields of `module` that were declared with `param`, in order."""
    return {
        field.name: field.metadata["parameter"]
        for field in dataclasses.fields(module)
        if "parameter" in field.metadata
    }
