"""The checks of a law that need no fit. Each returns its result as text, or raises `InputError`."""

import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from gasjax.core.parameters import get_declarations
from gasjax.errors import InputError
from gasjax.laws.law import AbstractLaw
from gasjax.testing.evaluation import LawEvaluation, map_points


def check_compilation(evaluation: LawEvaluation) -> str:
    """Compiled, vectorized calls equal eager calls."""
    eager_values = [
        evaluation.compute_response(evaluation.law, jnp.asarray(x)) for x in evaluation.points[:3]
    ]
    if not np.allclose(evaluation.values[:3], eager_values, rtol=1e-9, atol=1e-300, equal_nan=True):
        raise InputError(
            "Its result differs between calls with the same inputs. JAX runs the Python code only "
            "once, when it compiles, so remove random numbers, counters and other state."
        )
    return "compiled batches equal single calls"


def check_derivatives(evaluation: LawEvaluation) -> str:
    """The value and all derivatives are finite, and the response depends on each gas."""
    gas_count, point_count = len(evaluation.targets), len(evaluation.points)
    gas_derivatives = [*zip(evaluation.targets, evaluation.gas_derivatives.T, strict=True)]
    derivatives = [*gas_derivatives, *evaluation.parameter_derivatives.items()]
    quantities = [(f"slope in {name!r}", values) for name, values in derivatives]
    for description, values in [("value", evaluation.values), *quantities]:
        if (is_invalid := ~np.isfinite(values).reshape(point_count, -1).all(axis=1)).any():
            x = min(evaluation.points[is_invalid], key=lambda x: x[:gas_count].sum())
            inputs = zip(evaluation.targets + evaluation.conditions, x, strict=True)
            location = ", ".join(f"{name} = {value:g}" for name, value in inputs)
            remedy = (
                "Blanks are in every real table, and their intervals follow from the slope. Add an "
                "offset, as in (1 + k * c) ** b or log(c + floor), or start the range above zero."
                if np.any(x[:gas_count] == 0)
                else "Look for an overflow, a division by zero, or the root or logarithm of a "
                "negative number, also in the unused branch of a jnp.where."
            )
            raise InputError(f"Its {description} is not finite at {location}. {remedy}")
    for name, values in gas_derivatives:
        if not values.any():
            raise InputError(
                f"Its slope in {name!r} is 0 at every point. Use that entry of c, without rounding."
            )
    return f"finite at {point_count} points, with the ends of the ranges"


def check_declarations(evaluation: LawEvaluation, rng: np.random.Generator) -> str:
    """The law has parameters, and its `linear` and `signed` declarations are true."""
    law, declarations = evaluation.law, get_declarations(evaluation.law)
    if not declarations:
        raise InputError(
            "It has no parameters. Declare each, as in gain: Array = gasjax.param(1.0)."
        )
    parameters = law.get_free_parameters()
    linear_parameters = {
        name: value for name, value in parameters.items() if declarations[name].linear
    }
    vector, unflatten = ravel_pytree(linear_parameters)
    step = rng.uniform(1, 2, len(vector)) * (1 + abs(np.asarray(vector)))

    def evaluate_steps(law: AbstractLaw, x: Array) -> list[Array]:
        """The response and the penalty after 0, 1 and 2 steps of the linear parameters."""
        shifted_laws = (law.with_parameters(unflatten(vector + i * step)) for i in range(3))
        return [
            jnp.append(evaluation.compute_response(shifted, x), shifted.penalty())
            for shifted in shifted_laws
        ]

    # The second difference of a linear function is 0.
    y0, y1, y2 = map_points(evaluate_steps, law, evaluation.points)
    if not np.all(abs(y2 - 2 * y1 + y0) <= 1e-8 * np.max(abs(y2) + abs(y0))):
        raise InputError(
            f"It is not jointly linear in {list(linear_parameters)}. Remove linear=True from each "
            "parameter that multiplies another one or is the argument of a nonlinear function."
        )
    offset = np.pad(evaluation.spans / 20, (0, len(evaluation.conditions)))
    if law.signed:
        values = map_points(evaluation.compute_response, law, evaluation.points - offset)
        if not np.isfinite(values).all():
            raise InputError(
                "It has signed = True, but is not finite within 5% below the range of the targets. "
                "Set signed = False."
            )
    return f"{len(parameters)} free parameters, {len(linear_parameters)} of them linear"
