"""Deterministic subsamples and low-discrepancy points."""

import numpy as np
from jaxtyping import Float, Int

from gasjax.numerics.backend import AnyArray, get_namespace

_GOLDEN_RATIO_FRACTION = 0.618034


def subsample_rows(
    weights: Float[AnyArray, " row"], size: int, limit: Int[AnyArray, ""] | None = None
) -> tuple[Int[AnyArray, " kept"], Float[AnyArray, " kept"]]:
    """The indices and weights of `size` rows: one active row from each stratum of the table.

    Entries beyond the number of active rows, or beyond `limit`, have weight 0.
    """
    xp = get_namespace(weights, limit)
    strata = size if limit is None else limit
    active_counts = xp.cumsum(weights > 0)
    edges = xp.arange(size + 1) * xp.maximum(active_counts[-1], strata) // strata
    # A fixed stride could select the same level every time in a table that cycles through levels.
    offsets = xp.diff(edges) * (np.arange(size) * _GOLDEN_RATIO_FRACTION % 1)
    ranks = 1 + edges[:-1] + offsets.astype(int)
    rows = xp.searchsorted(active_counts, xp.minimum(ranks, active_counts[-1]))
    return rows, xp.where(ranks <= active_counts[-1], weights[rows], 0.0)


def shuffle_evenly(count: int) -> Int[np.ndarray, " row"]:
    """A permutation of which every prefix is spread evenly, by the golden-ratio sequence."""
    return np.argsort(np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1))


def generate_halton_points(count: int, dimensions: int) -> Float[np.ndarray, "point dimension"]:
    """Points that fill the open unit cube evenly. The first axis is a regular grid."""
    primes = [n for n in range(2, 8 * dimensions) if all(n % d for d in range(2, n))]
    columns = [(np.arange(count) + 0.5) / count]
    for base in primes[: dimensions - 1]:
        powers = base ** np.arange(int(np.log(count) / np.log(base)) + 1)
        digits = np.arange(count)[:, None] // powers % base
        columns.append(digits @ (1 / powers / base) + 0.5 / powers[-1] / base)
    return np.stack(columns, axis=1)
