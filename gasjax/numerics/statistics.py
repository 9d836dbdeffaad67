"""Statistics over rows, in which weight 0 deletes a row."""

from jaxtyping import Float, Int

from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.numerics.control_flow import scan_steps

type Columns = Float[AnyArray, "row ..."]


def compute_weighted_mean(values: Columns, weights: Columns) -> Float[AnyArray, "..."]:
    """Σ w·v / Σ w over rows. `weights` must broadcast against `values`."""
    if values.ndim == 2 and weights.shape == (len(values), 1):  # one pass, and no copy
        return weights[:, 0] @ values / replace_zeros(weights.sum())
    return sum_rows(weights * values) / replace_zeros(sum_rows(weights))


def sum_rows(values: Columns) -> Float[AnyArray, "..."]:
    """The sum over the first axis. For few columns, a product is several times as fast."""
    xp = get_namespace(values)
    return xp.ones(len(values)) @ values if values.ndim == 2 else values.sum(axis=0)


def compute_weighted_std(values: Columns, weights: Columns) -> Float[AnyArray, "..."]:
    """The root mean square deviation from the weighted mean."""
    return _compute_std_around(compute_weighted_mean(values, weights), values, weights)


def compute_moments(
    values: Columns, weights: Columns
) -> tuple[Float[AnyArray, "..."], Float[AnyArray, "..."]]:
    """The weighted mean and standard deviation, which is 0 if a column varies only by rounding."""
    mean = compute_weighted_mean(values, weights)
    std = _compute_std_around(mean, values, weights)
    return mean, get_namespace(std).where(std > scale_tolerance(1e-13) * abs(mean), std, 0.0)


def _compute_std_around(mean: AnyArray, values: Columns, weights: Columns) -> AnyArray:
    variance = compute_weighted_mean((values - mean) ** 2, weights)
    xp = get_namespace(variance)
    return xp.where(variance == 0, 0.0, xp.sqrt(replace_zeros(variance)))  # finite slope at 0


def count_levels(values: Columns, weights: Columns, max_count: int) -> Int[AnyArray, "..."]:
    """The number of distinct values in each column, up to `max_count`."""
    xp = get_namespace(values, weights)
    active = xp.where(weights > 0, values, xp.inf).T

    def find_next_level(level: AnyArray, _: int) -> tuple[AnyArray, AnyArray]:
        following = xp.where(active > level[..., None], active, xp.inf).min(axis=-1)
        return following, xp.isfinite(following)

    lowest = xp.full(values.shape[1:], -xp.inf)
    return scan_steps(xp, find_next_level, lowest, max_count)[1].sum(axis=0)
