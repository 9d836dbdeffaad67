"""ε-support vector regression."""

from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from gasjax.core.estimate import Status
from gasjax.core.interfaces import AbstractFittedRegressor, AbstractRegressor, Reported
from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_choice, check_count
from gasjax.numerics.arrays import Scalar, Setting, as_float, replace_zeros
from gasjax.optimize.search.space import Range
from gasjax.optimize.svr_dual import DenseKernel, LowRankKernel, solve_dual
from gasjax.preprocess.scaling import Scaling, fit_unit_scalings
from gasjax.regressors.kernels import KernelFunction, compute_low_rank_features
from gasjax.runtime.batching import map_rows
from gasjax.runtime.precision import require_float64

# The kernel matrix is formed in full for up to MAX_DENSE_ROWS_PER_RANK × `rank` rows.
MAX_DENSE_ROWS_PER_RANK = 4
# A duality gap at which the held-out error is accurate enough to rank settings.
SCREENING_TOLERANCE = 1e-2


class FittedSVR(AbstractFittedRegressor):
    """A fitted `SVR`: y = Σ coefficient × k(centre, x) + bias, for the scaled data.

    The centres are the training rows or, with a low-rank kernel, a subset of them.
    `omitted_trace_fraction` is the fraction of the kernel's trace that the low-rank factor omits.
    `support` counts the support vectors. `mean_leverage` is the degrees of freedom per row, where
    the bias and each support vector strictly inside its bounds count as one.
    """

    kernel: KernelFunction
    inputs: Scaling
    outputs: Scaling
    centres: Float[Array, "centre input"]
    coefficients: Float[Array, "output centre"]
    bias: Float[Array, " output"]
    steps: Int[Array, " output"]
    converged: Bool[Array, " output"]
    support: Int[Array, " output"]
    mean_leverage: Float[Array, " output"]
    omitted_trace_fraction: Scalar

    @property
    def status(self) -> Int[Array, ""]:
        return Status.NOT_CONVERGED.when(~self.converged.all())

    def predict(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        (kernel_values,) = self.kernel.compute_matrix(self.inputs.apply(x)[None], self.centres)
        scaled_y = self.coefficients @ kernel_values + self.bias
        return self.outputs.centre + self.outputs.scale * scaled_y

    def leverage(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """The mean leverage of the training rows, for any `x`."""
        return self.mean_leverage

    def report_parameters(self) -> dict[str, Reported]:
        parameters = {"support vectors": self.support, "converged": self.converged}
        if self.omitted_trace_fraction:
            parameters["kernel share missed"] = self.omitted_trace_fraction + 0 * self.bias
        return {name: Reported(value) for name, value in parameters.items()}


class SVR(AbstractRegressor):
    """Minimize ½ |f|² + C Σ weight × max(|y − f(x) − bias| − epsilon, 0), for each output.

    Args:
        C: The weight of the loss relative to the regularizer, above 0.
        gamma: The kernel coefficient, above 0.
        epsilon: The half-width of the band in which errors have no loss, 0 or more.
        kernel: `"rbf"` is exp(−gamma |a − b|²), `"linear"` is a·b, and `"polynomial"` is
            (gamma a·b + offset)^degree.
        degree: The degree of the polynomial kernel.
        offset: The constant of the polynomial kernel, 0 or more.
        scaled: Whether to scale outputs to variance 1, and inputs to equal variances that sum
            to 1. With `False`, the settings apply to the data as given, as in libsvm.
        rank: Above 4 × `rank` rows, a pivoted Cholesky factor of this rank replaces the kernel
            matrix.
        tolerance: The relative duality gap at which the solve converges.

    Raises:
        InputError: `kernel` is unknown, or another option is outside its range.
    """

    C: Setting = eqx.field(default=10.0, converter=as_float)
    gamma: Setting = eqx.field(default=1.0, converter=as_float)
    epsilon: Setting = eqx.field(default=0.03, converter=as_float)
    kernel: Literal["rbf", "linear", "polynomial"] = eqx.field(static=True, default="rbf")
    degree: int = eqx.field(static=True, default=3)
    offset: Setting = eqx.field(default=1.0, converter=as_float)
    scaled: bool = eqx.field(static=True, default=True)
    rank: int = eqx.field(static=True, default=256)
    tolerance: Setting = eqx.field(default=1e-8, converter=as_float)

    def __check_init__(self) -> None:
        check_choice("kernel", self.kernel, ("rbf", "linear", "polynomial"))
        check_count("degree", self.degree)
        check_count("rank", self.rank)
        for name in ("C", "gamma", "epsilon", "offset"):
            value, may_be_zero = getattr(self, name), name in ("epsilon", "offset")
            if isinstance(value, jax.Array):  # a traced value cannot be checked
                continue
            if not ((value > 0) | (may_be_zero & (value == 0))).all():
                requirement = "0 or more" if may_be_zero else "above 0"
                raise InputError(f"{name} must be {requirement}, not {value}.")

    @staticmethod
    def space() -> dict[str, Range]:
        """Build a search space for `Tuned` that suits `scaled=True`.

        Returns:
            Logarithmic ranges of `C`, `gamma` and `epsilon`, by name.
        """
        return {
            "C": Range(0.1, 1e5, log=True),
            "gamma": Range(1e-3, 30, log=True),
            "epsilon": Range(1e-3, 0.3, log=True),
        }

    @property
    def row_thresholds(self) -> tuple[int, ...]:
        return (MAX_DENSE_ROWS_PER_RANK * self.rank,)

    @property
    def working_columns(self) -> int:
        return 3 * self.rank

    def for_screening(self) -> Self:
        tolerance = jnp.maximum(self.tolerance, SCREENING_TOLERANCE)
        return eqx.tree_at(lambda svr: svr.tolerance, self, tolerance)

    def rows_needed(self, inputs: int) -> int:
        return 6

    @property
    def levels_needed(self) -> int:
        return 2 if self.kernel == "linear" else 6

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedSVR:
        require_float64("SVR")
        x_scaling, y_scaling = self._fit_scalings(rows)
        x, y = jax.vmap(x_scaling.apply)(rows.x), jax.vmap(y_scaling.apply)(rows.y)
        scaled_rows = Rows(x, y, rows.weights)
        function = KernelFunction(self.kernel, self.degree, self.gamma, self.offset)
        kernel: DenseKernel | LowRankKernel
        if len(x) <= MAX_DENSE_ROWS_PER_RANK * self.rank:
            centres, kernel, unexplained = (
                x,
                DenseKernel(function.compute_matrix(x, x)),
                jnp.array(0.0),
            )
        else:
            centres, projection = compute_low_rank_features(
                function, scaled_rows, self.rank, self.C
            )
            features = map_rows(
                lambda row: projection @ function.compute_matrix(row[None], centres)[0], x
            )
            kernel = LowRankKernel(features.T, jnp.max(function.diagonal(centres)))
            explained_trace = jnp.sum(rows.row_weights @ features**2)
            unexplained = 1 - explained_trace / (rows.row_weights @ function.diagonal(x))

        def fit_output(y: Array, weights: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
            upper_bounds = self.C * weights
            beta, bias, step_count, converged = solve_dual(
                kernel, y, upper_bounds, jnp.asarray(self.epsilon), jnp.asarray(self.tolerance)
            )
            is_support = abs(beta) > 1e-5 * jnp.max(abs(beta)) + 1e-7 * jnp.minimum(upper_bounds, 1)
            degrees_of_freedom = jnp.sum(is_support & (abs(beta) < 0.999 * upper_bounds)) + 1
            mean_leverage = jnp.minimum(degrees_of_freedom / replace_zeros(jnp.sum(weights)), 0.9)
            if isinstance(kernel, LowRankKernel):
                beta = (kernel.factor @ beta) @ projection
            return beta, bias, step_count, converged, jnp.sum(is_support), mean_leverage

        fits = scaled_rows.map_outputs(fit_output)
        return FittedSVR(function, x_scaling, y_scaling, centres, *fits, unexplained)

    def _fit_scalings(self, rows: Rows) -> tuple[Scaling, Scaling]:
        if self.scaled:
            return fit_unit_scalings(rows)
        x_identity, y_identity = (
            Scaling(jnp.zeros(array.shape[1]), jnp.ones(array.shape[1]))
            for array in (rows.x, rows.y)
        )
        return x_identity, y_identity
