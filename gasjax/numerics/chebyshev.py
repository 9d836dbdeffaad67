"""Chebyshev series in the logarithm of a variable, for smooth functions that span decades."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gasjax.numerics.arrays import Setting


def fit_series(
    function: Callable[[Float[np.ndarray, " node"]], Float[np.ndarray, "node ..."]],
    limits: tuple[float, float],
    count: int,
) -> Float[np.ndarray, "term ..."]:
    """The coefficients that match `function` at `count` nodes between the positive `limits`."""
    nodes = np.polynomial.chebyshev.chebpts1(count)
    values = function(limits[0] * (limits[1] / limits[0]) ** ((nodes + 1) / 2))
    return np.tensordot(
        np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, count - 1)), values, 1
    )


def evaluate_basis(
    value: Setting, limits: tuple[float, float], count: int
) -> Float[Array, " term"]:
    """The Chebyshev polynomials, which multiply the coefficients, at `value`."""
    x = 2 * jnp.log(value / limits[0]) / np.log(limits[1] / limits[0]) - 1
    terms = [jnp.ones_like(x), x]
    while len(terms) < count:
        terms.append(2 * x * terms[-1] - terms[-2])
    return jnp.stack(terms)
