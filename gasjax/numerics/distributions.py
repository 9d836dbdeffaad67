"""Closed-form quantiles, which compile far faster than inverting a beta function."""

from statistics import NormalDist

import numpy as np
from jaxtyping import Float

from gasjax.numerics.backend import AnyArray, get_namespace

type Values = Float[AnyArray, "..."]


def compute_normal_quantile(level: Values) -> Values:
    """The z with P(|Z| < z) = level."""
    if (xp := get_namespace(level)) is np:
        tails = ((1 - np.ravel(level)) / 2).tolist()
        quantiles = [-NormalDist().inv_cdf(tail) if 0 < tail < 1 else np.nan for tail in tails]
        return np.reshape(quantiles, np.shape(level))
    from jax.scipy.special import erfinv

    return 2**0.5 * erfinv(xp.asarray(level, float))


def compute_t_quantile(level: Values, dof: Values) -> Values:
    """The t with P(|T| < t) = level, by Hill's expansions (CACM algorithm 396).

    Below 2 degrees of freedom it is the quantile for 1, which is conservative.
    """
    xp = get_namespace(level, dof)
    level, dof = xp.asarray(level, float), xp.asarray(dof, float)
    n = xp.clip(dof, 2.0, 1e7)
    a = 1 / (n - 0.5)
    b = 48 / a**2
    c = ((20700 * a / b - 98) * a - 16) * a + 96.36
    d = ((94.5 / (b + c) - 3) / b + 1) * xp.sqrt(a * xp.pi / 2) * n

    y = (d * (1 - level)) ** (2 / n)
    inner = 1 / (3 * (n + 2) * ((n + 6) / (n * y) - 0.089 * d - 0.822)) + 0.5 / (n + 4)
    far_tail = (inner * y - 1) * (n + 1) / (n + 2) + 1 / y

    z = -compute_normal_quantile(level)
    c = c + xp.where(n < 5, 0.3 * (n - 4.5) * (z + 0.6), 0.0)
    c = (((0.05 * d * z - 5) * z - 7) * z - 2) * z + b + c
    series = (((0.4 * z**2 + 6.3) * z**2 + 36) * z**2 + 94.5) / c - z**2 - 3
    near_normal = xp.expm1(a * ((series / b + 1) * z) ** 2)

    general = xp.sqrt(n * xp.where(y > 0.05 + a, near_normal, far_tail))
    for_two_dof = level * xp.sqrt(2 / (1 - level**2))
    return xp.where(
        dof < 1.99, xp.tan(level * xp.pi / 2), xp.where(dof < 2.01, for_two_dof, general)
    )


def compute_f_z_score(ratio: Values, numerator_dof: Values, denominator_dof: Values) -> Values:
    """An F ratio as a standard normal score, by Paulson's cube-root approximation."""
    xp = get_namespace(ratio, numerator_dof, denominator_dof)
    # Below 6 the approximation levels off, and no misfit could reach a small probability.
    a, b = 2 / (9 * numerator_dof), 2 / (9 * xp.maximum(denominator_dof, 6.0))
    root = xp.cbrt(ratio)
    return ((1 - b) * root - (1 - a)) / xp.sqrt(a + b * root**2)
