"""The `MLP` regressor, which trains the members of its committees as one batch."""

from dataclasses import replace
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from gasjax.core.interfaces import AbstractRegressor
from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_choice, check_count, is_count
from gasjax.numerics.arrays import replace_zeros
from gasjax.numerics.statistics import compute_moments, compute_weighted_mean
from gasjax.optimize.bayesian import Bayesian
from gasjax.optimize.descent import AbstractDescent
from gasjax.optimize.training import AbstractTrainer, Stop, Training
from gasjax.preprocess.scaling import Scaling
from gasjax.regressors.mlp.committee import FittedMLP, MemberOutputs
from gasjax.regressors.mlp.network import Network
from gasjax.regressors.network_problem import NetworkProblem
from gasjax.runtime.batching import map_fits, map_rows

# A Levenberg-Marquardt step is cubic in the weight count, and a default committee takes thousands
# of steps. MAX_AUTO_WEIGHTS limits the candidates of hidden="auto".
MAX_WEIGHTS = 5000
MAX_AUTO_WEIGHTS = 500
# A member is excluded if its log evidence per residual is more than MAX_EVIDENCE_DEFICIT below the
# best member's or, without a posterior, if its mean square error exceeds MAX_ERROR_RATIO times the
# median member's.
MAX_EVIDENCE_DEFICIT = 0.3
MAX_ERROR_RATIO = 2.0


def _convert_hidden(hidden: object) -> object:
    """Convert a count or a list to a tuple. `__check_init__` validates the result."""
    return (hidden,) if is_count(hidden) else tuple(hidden) if isinstance(hidden, list) else hidden


class MLP(AbstractRegressor):
    """A committee of tanh networks, each trained from its own Nguyen-Widrow initialization.

    Inputs are standardized to a standard deviation of ½ and outputs to 1, both with mean 0.

    Args:
        hidden: The number of units of one hidden layer, or a tuple with that of each layer. `()`
            is a linear model. `"auto"` is one layer: with `Bayesian`, the members cycle through
            `candidates` and the evidence selects among them, and other trainers use the largest.
        trainer: An instance of `Bayesian`, `LevenbergMarquardt`, `Backpropagation` or `Adam`.
        members: The number of networks in a committee.
        joint: Whether each network predicts all outputs. Otherwise each output has a committee.
        pooling: `"mean"` averages the members. `"precision"` weights each by the inverse of its
            predictive variance at the input, which is more accurate with many inputs, is slower,
            and needs `Bayesian`.
        candidates: The layer sizes for `hidden="auto"`. Those with over 500 weights are skipped.

    Raises:
        InputError: An option is invalid, or the evidence is to select among more `candidates`
            than there are `members`.
    """

    hidden: int | tuple[int, ...] | Literal["auto"] = eqx.field(
        static=True, default="auto", converter=_convert_hidden
    )
    trainer: AbstractTrainer = eqx.field(default_factory=Bayesian)
    members: int = eqx.field(static=True, default=12)
    joint: bool = eqx.field(static=True, default=False)
    pooling: Literal["mean", "precision"] = eqx.field(static=True, default="mean")
    candidates: tuple[int, ...] = eqx.field(static=True, default=(2, 3, 5, 8), converter=tuple)

    def __check_init__(self) -> None:
        hidden = self.hidden
        if hidden != "auto" and not (isinstance(hidden, tuple) and all(map(is_count, hidden))):
            raise InputError(
                f'hidden must be "auto", a positive integer or a tuple of them, not {hidden!r}.'
            )
        if not isinstance(self.trainer, AbstractTrainer):
            raise InputError(
                f"trainer must be an instance, such as Bayesian() or Adam(), not {self.trainer!r}."
            )
        check_choice("pooling", self.pooling, ("mean", "precision"))
        if self.pooling == "precision" and not isinstance(self.trainer, Bayesian):
            raise InputError(
                f'pooling="precision" needs trainer=Bayesian(), '
                f"not {type(self.trainer).__name__}()."
            )
        check_count("members", self.members)
        for width in self.candidates or [None]:
            check_count("Each entry of candidates", width)
        if self._selects_by_evidence and self.members < len(self.candidates):
            raise InputError(
                f'hidden="auto" needs as many members as candidates={self.candidates} has sizes, '
                f"not members={self.members}. Increase members, or set a size such as hidden=5."
            )

    @property
    def _selects_by_evidence(self) -> bool:
        return self.hidden == "auto" and isinstance(self.trainer, Bayesian)

    @property
    def levels_needed(self) -> int:
        return 6 if self.hidden else 2

    def rows_needed(self, inputs: int) -> int:
        return 6

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedMLP:
        input_count, output_count = rows.x.shape[1], rows.y.shape[1]
        network, widths = self._build_network(input_count, output_count if self.joint else 1)
        cell_weights = jnp.hstack(
            [jnp.broadcast_to(rows.row_weights[:, None], rows.x.shape), rows.weights]
        )
        mean, std = compute_moments(jnp.hstack([rows.x, rows.y]), cell_weights)
        x_scaling = Scaling(mean[:input_count], replace_zeros(2 * std[:input_count]))
        y_scaling = Scaling(mean[input_count:], replace_zeros(std[input_count:]))
        x, y = jax.vmap(x_scaling.apply)(rows.x), jax.vmap(y_scaling.apply)(rows.y)
        active_inputs = std[:input_count] > 0
        draws = jax.random.uniform(key, (self.members, network.weight_count), minval=-1.0)
        committee_outputs = np.arange(output_count).reshape(-1, network.sizes[-1])
        committee_count = len(committee_outputs)

        def train_member(job: tuple[Array, Array, Array]) -> tuple[Training, Array]:
            columns, member, width = job
            weights, is_held_out = rows.weights[:, columns], jnp.zeros(len(x), bool)
            if self.trainer.uses_holdout:
                # Members hold out different blocks, so the committee is trained on all rows.
                is_held_out = rows.folds.select_holdout_block(weights.max(axis=1), member)
            split_weights = weights * ~is_held_out[:, None], weights * is_held_out[:, None]
            problem = NetworkProblem.from_rows(
                network,
                x,
                y[:, columns],
                *split_weights,
                width=width,
                widths=tuple(np.unique(widths).tolist()),
                uses_stages=self.trainer.uses_stages,
            )
            start = network.initialize_weights(draws[member], active_inputs, width)
            training = self.trainer.train(problem, start)
            squares = training.mean_square * problem.residual_counts
            if self.trainer.uses_holdout:
                squares += problem.sum_squares(training.weights, held_out=True)
            return training, squares / replace_zeros(weights.sum(axis=0))

        committee, member = np.indices((committee_count, self.members)).reshape(2, -1)
        results = map_fits(train_member, (committee_outputs[committee], member, widths[member]))
        training, errors = jax.tree.map(
            lambda array: array.reshape(committee_count, self.members, *array.shape[1:]), results
        )
        residual_counts = rows.weights.sum(axis=0)
        kept = _select_members(training, errors, residual_counts[committee_outputs].sum(axis=1))
        # NaN weights of an excluded member would propagate into the gradient of the masked mean.
        training = replace(training, weights=jnp.nan_to_num(training.weights, posinf=0, neginf=0))
        fitted = FittedMLP(
            network,
            x_scaling,
            y_scaling,
            training,
            jnp.asarray(widths),
            kept,
            errors,
            residual_counts,
            typical_spread=jnp.zeros(output_count),
            by_precision=self.pooling == "precision",
        )
        if self.members == 1:
            return fitted
        member_variance = compute_weighted_mean(map_rows(fitted.spread, rows.x) ** 2, rows.weights)
        return replace(fitted, typical_spread=jnp.sqrt(member_variance))

    def _build_network(
        self, input_count: int, output_count: int
    ) -> tuple[Network, Int[np.ndarray, " member"]]:
        """The architecture that all members share, and each member's active units per layer."""
        remedy = "Reduce the inputs with PCA, as pca-mlp does"
        if isinstance(self.hidden, tuple):
            network = Network((input_count, *self.hidden, output_count))
            is_second_order = not isinstance(self.trainer, AbstractDescent)
            if is_second_order and network.weight_count > MAX_WEIGHTS:
                raise InputError(
                    f"hidden={self.hidden} with {input_count:,} inputs gives "
                    f"{network.weight_count:,} weights, and the limit for "
                    f"{type(self.trainer).__name__} is {MAX_WEIGHTS:,}. "
                    f"{remedy}, or train with Adam."
                )
            return network, np.full(self.members, max(self.hidden, default=0))
        sizes = [
            size
            for size in self.candidates
            if Network((input_count, size, output_count)).weight_count <= MAX_AUTO_WEIGHTS
        ]
        if not sizes:
            raise InputError(
                f"With {input_count:,} inputs, every size in candidates={self.candidates} gives "
                f"over {MAX_AUTO_WEIGHTS} weights. {remedy}, or set hidden."
            )
        widths = np.resize(sizes if self._selects_by_evidence else max(sizes), self.members)
        return Network((input_count, max(sizes), output_count)), widths


def _select_members(
    training: Training, errors: MemberOutputs, residual_counts: Float[Array, " committee"]
) -> Bool[Array, "committee member"]:
    """Exclude members that diverged, or that exceed `MAX_ERROR_RATIO` or `MAX_EVIDENCE_DEFICIT`."""
    finite = training.stop != Stop.NON_FINITE
    if training.posterior is None:
        error = jnp.where(finite, errors.mean(axis=-1), jnp.nan)
        return error <= MAX_ERROR_RATIO * jnp.nanmedian(error, axis=1, keepdims=True)
    evidence = training.posterior.log_evidence / replace_zeros(residual_counts)[:, None]
    evidence = jnp.where(finite, evidence, jnp.nan)
    return evidence >= jnp.nanmax(evidence, axis=1, keepdims=True) - MAX_EVIDENCE_DEFICIT
