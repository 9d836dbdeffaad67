"""Evaluate a law and its derivatives at test points that cover its input ranges."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from gasjax.laws.law import AbstractLaw
from gasjax.numerics.arrays import Scalar
from gasjax.numerics.sampling import generate_halton_points
from gasjax.runtime.compilation import call_compiled

INTERIOR_POINT_COUNT = 120
MAX_CORNER_COUNT = 64


class LawEvaluation(NamedTuple):
    """A law with its values and derivatives at test points.

    Attributes:
        law: The law, bound to `targets` and `conditions`.
        targets: The names of the gases.
        conditions: The names of the conditions.
        points: The test points. Each holds the concentrations, then the conditions.
        compute_response: The function from a law and one point to the reading.
        values: The reading at each point.
        gas_derivatives: Its derivatives with respect to the concentrations.
        parameter_derivatives: Its derivatives with respect to each free parameter.
    """

    law: AbstractLaw
    targets: tuple[str, ...]
    conditions: tuple[str, ...]
    points: Float[np.ndarray, "point input"]
    compute_response: Callable[[AbstractLaw, Float[Array, " input"]], Scalar]
    values: Float[np.ndarray, " point"]
    gas_derivatives: Float[np.ndarray, "point gas"]
    parameter_derivatives: dict[str, Float[np.ndarray, "point ..."]]

    @property
    def spans(self) -> Float[np.ndarray, " gas"]:
        """The width of each target's range."""
        return np.ptp(self.points[:, : len(self.targets)], axis=0)


def evaluate_law(
    law: AbstractLaw,
    targets: tuple[str, ...],
    conditions: tuple[str, ...],
    ranges: Float[np.ndarray, "input 2"],
    rng: np.random.Generator,
) -> LawEvaluation:
    """Evaluate `law` at corners of `ranges` and at Halton points inside them, in random order."""
    gas_count, input_count, (lower, upper) = len(targets), len(ranges), ranges.T
    law = law.bind_inputs(gas_count, tuple(sorted(conditions)))
    corners = itertools.islice(itertools.product((0, 1), repeat=input_count), MAX_CORNER_COUNT)
    interior_points = generate_halton_points(INTERIOR_POINT_COUNT, input_count)
    unit_points = np.vstack([*corners, np.ones(input_count), interior_points])
    points = rng.permutation(lower + unit_points * (upper - lower))

    def compute_response(law: AbstractLaw, x: Array) -> Scalar:
        condition_values = dict(zip(conditions, x[gas_count:], strict=True))
        return law.response(x[:gas_count], condition_values) * 1.0  # converts an integer to float

    def differentiate_response(law: AbstractLaw, x: Array) -> tuple[Scalar, Array, dict]:
        gas_derivatives = jax.jacfwd(functools.partial(compute_response, law))(x)[:gas_count]
        parameters = law.get_free_parameters()
        jacobian = jax.jacfwd(lambda values: compute_response(law.with_parameters(values), x))
        parameter_derivatives = jacobian(parameters) if parameters else {}
        return compute_response(law, x), gas_derivatives, parameter_derivatives

    results = map_points(differentiate_response, law, points)
    return LawEvaluation(law, targets, conditions, points, compute_response, *results)


def map_points(
    function: Callable, law: AbstractLaw, points: Float[np.ndarray, "point input"]
) -> Any:
    """`function(law, point)` for each point, under `jit` and `vmap`."""
    return call_compiled(jax.vmap(function, (None, 0)), law, points, optimize=False)
