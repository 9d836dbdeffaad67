"""The `LocalLinear` regressor, and its fit that evaluates the kernel sums exactly."""

from dataclasses import replace
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from gasjax.core.box import Box
from gasjax.core.interfaces import AbstractFittedRegressor, AbstractRegressor, Reported
from gasjax.core.samples import Rows
from gasjax.errors import InputError
from gasjax.numerics.arrays import as_float, replace_zeros
from gasjax.numerics.statistics import compute_weighted_mean
from gasjax.regressors.local_linear.bandwidth import (
    compute_loo_residuals,
    compute_min_bandwidth,
    refine_bandwidth,
    search_bandwidths,
)
from gasjax.regressors.local_linear.binning import assign_bins, compute_bin_means
from gasjax.regressors.local_linear.moments import (
    BACKGROUND_WEIGHT,
    LocalFit,
    compute_kernel,
    compute_row_moments,
    solve_local_fit,
)
from gasjax.regressors.local_linear.surface import (
    NODES_PER_AXIS,
    Surface,
    compute_spline_coefficients,
    fit_grid,
)
from gasjax.runtime.batching import map_fits

MAX_INPUTS = 10
MAX_GRID_NODES = 2**22


class FittedLocalLinear(AbstractFittedRegressor):
    """A fitted `LocalLinear`, which fits a plane with Gaussian weights around each query.

    `bandwidth` is in the units of the inputs. The stored `x` is scaled to the unit cube, and `y`
    is centred on `mean`. `trace` is a constant added to every kernel weight, and `can_tabulate`
    says whether the fit can be tabulated.
    """

    box: Box
    bandwidth: Float[Array, "output input"]
    x: Float[Array, "output row input"]
    y: Float[Array, "output row"]
    weights: Float[Array, "output row"]
    mean: Float[Array, " output"]
    trace: Float[Array, " output"]
    can_tabulate: bool = eqx.field(static=True)

    def predict(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        return self.mean + self._fit_local_planes(x).value[:, 0]

    def leverage(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        return self._fit_local_planes(x).leverage

    def local_slope(self, x: Float[Array, " input"]) -> Float[Array, "input output"]:
        """The slope of each local plane, which differs from the derivative of `predict`."""
        return self._fit_local_planes(x).slope[:, 0].T / self.box.span[:, None]

    def report_parameters(self) -> dict[str, Reported]:
        return {"bandwidth": Reported(self.bandwidth, per="input")}

    def cv_score(self) -> Float[Array, " output"]:
        """Compute the leave-one-out cross-validation score.

        Returns:
            The weighted mean squared leave-one-out residual of each output. If the rows were
            binned, one bin is left out at a time.
        """

        def compute_score(output: tuple[Array, ...]) -> Array:
            x, y, weights, precision = output
            residuals = compute_loo_residuals(x, y[:, None], weights, precision)
            return compute_weighted_mean(residuals[:, 0] ** 2, weights)

        return jax.lax.map(compute_score, (self.x, self.y, self.weights, self._kernel_precision))

    def for_inversion(self, local_slope: bool = False) -> AbstractFittedRegressor:
        """Regularize the slopes, and tabulate the fit if `can_tabulate` is set.

        Cross-validation scores only the values at the rows, but an inversion also uses slopes in
        directions that the neighbouring rows do not determine. The global plane is therefore added
        as a prior, with a total weight of min(σ² / τ², 1) rows. σ² is the leave-one-out score and
        τ² is the plane's mean squared residual.
        """
        plane = jax.vmap(jax.vmap(solve_local_fit, (None, 0)))(self._moments.sum(axis=1), self.x)
        plane_error = compute_weighted_mean((self.y - plane.value[..., 0]).T ** 2, self.weights.T)
        prior_weight = jnp.minimum(self.cv_score() / replace_zeros(plane_error), 1.0)
        total_weight = jnp.sum(self.weights, axis=1)
        regularized = replace(self, trace=self.trace + prior_weight / replace_zeros(total_weight))
        return regularized.tabulate(local_slope) if self.can_tabulate else regularized

    def tabulate(self, local_slope: bool = False) -> Surface:
        """Tabulate a fit of up to three inputs on a grid, with its slopes if `local_slope`."""
        input_count = self.x.shape[-1]
        per_output = self.x, self._moments, self._kernel_precision, self.trace
        fits = map_fits(lambda output: fit_grid(*output), per_output)
        slopes = fits.slope[..., 0, : input_count if local_slope else 0]
        values, leverages, slopes = (
            compute_spline_coefficients(jnp.moveaxis(array, 0, -1), input_count)
            for array in (fits.value[..., 0], jnp.log(fits.leverage), slopes)
        )
        return Surface(self.box, self.bandwidth, values + self.mean, leverages, slopes)

    @property
    def _kernel_precision(self) -> Float[Array, "output input"]:
        return (self.box.span[None] / self.bandwidth) ** 2

    @property
    def _moments(self) -> Float[Array, "output row moment"]:
        return jax.vmap(compute_row_moments)(self.x, self.y[..., None], self.weights)

    def _fit_local_planes(self, x: Float[Array, " input"]) -> LocalFit:
        query = self.box.to_unit(x)

        def fit_output(x: Array, moments: Array, precision: Array, trace: Array) -> LocalFit:
            kernel_weights = compute_kernel(query[None], x, precision)[0] + trace
            return solve_local_fit(kernel_weights @ moments, query)

        return jax.vmap(fit_output)(self.x, self._moments, self._kernel_precision, self.trace)


class LocalLinear(AbstractRegressor):
    """Local-linear regression with a Gaussian product kernel (Wu and Guo).

    Args:
        bandwidth: The kernel's standard deviation in the units of the inputs, broadcast to shape
            (output, input). `"auto"` minimizes each output's leave-one-out error.
        max_rows: A table with more rows is reduced to this many weighted bins.

    Raises:
        InputError: `bandwidth` is a string other than `"auto"`.
    """

    bandwidth: ArrayLike | Literal["auto"] = eqx.field(
        default="auto", converter=lambda value: value if isinstance(value, str) else as_float(value)
    )
    max_rows: int = eqx.field(static=True, default=2048)

    def __check_init__(self) -> None:
        if isinstance(self.bandwidth, str) and self.bandwidth != "auto":
            raise InputError(f'bandwidth must be "auto" or numbers, not {self.bandwidth!r}.')

    @property
    def row_thresholds(self) -> tuple[int, ...]:
        return (self.max_rows,)

    def rows_needed(self, inputs: int) -> int:
        return 2 * inputs + 3

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedLocalLinear:
        output_count, input_count = rows.y.shape[1], rows.x.shape[1]
        if input_count > MAX_INPUTS:
            raise InputError(
                f"Local-linear regression takes at most {MAX_INPUTS} inputs, not {input_count}. "
                "Use rbf or bayesian-mlp."
            )
        box = Box.around(rows.x, rows.active)
        unit_x, mean = box.to_unit(rows.x), compute_weighted_mean(rows.y, rows.weights)
        if len(unit_x) > self.max_rows:
            bin_indices = assign_bins(unit_x, rows.active[:, 0], self.max_rows)
            columns, weights = rows.map_outputs(
                lambda y, w: compute_bin_means(
                    jnp.column_stack([unit_x, y]), w, bin_indices, self.max_rows
                )
            )
            x, y = columns[..., :-1], columns[..., -1] - mean[:, None]
        else:
            x = jnp.broadcast_to(unit_x, (output_count, *unit_x.shape))
            y, weights = (rows.y - mean[None]).T, rows.weights.T

        is_auto = isinstance(self.bandwidth, str)
        if is_auto:
            bandwidth = box.span[None] * _select_bandwidths(*jax.lax.stop_gradient((x, y, weights)))
        else:
            bandwidth = jnp.broadcast_to(jnp.asarray(self.bandwidth), (output_count, input_count))
        node_count = output_count * NODES_PER_AXIS.get(input_count, MAX_GRID_NODES) ** input_count
        # Only a selected bandwidth has a lower bound that the grid can resolve.
        fits_grid = is_auto and node_count <= MAX_GRID_NODES
        trace = jnp.full(output_count, BACKGROUND_WEIGHT)
        return FittedLocalLinear(box, bandwidth, x, y, weights, mean, trace, fits_grid)


def _select_bandwidths(
    x: Float[Array, "output row input"],
    y: Float[Array, "output row"],
    weights: Float[Array, "output row"],
) -> Float[Array, "output input"]:
    """Minimize each output's leave-one-out score, for x in the unit cube."""
    shared_x = compute_weighted_mean(x, weights[..., None])
    active = jnp.any(weights > 0, axis=0)[:, None]
    min_bandwidth = compute_min_bandwidth(shared_x, active, 1 / NODES_PER_AXIS.get(x.shape[-1], 64))
    starts = search_bandwidths(shared_x, y.T, weights.T, min_bandwidth)
    return map_fits(
        lambda output: refine_bandwidth(min_bandwidth, *output), (x, y, weights, starts)
    )
