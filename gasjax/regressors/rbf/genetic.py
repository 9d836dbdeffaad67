"""Wu Guangpu's GA-RBF: a genetic search over all parameters, followed by local training."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from gasjax.core.box import Box
from gasjax.core.interfaces import AbstractRegressor
from gasjax.core.samples import Rows
from gasjax.errors import InputError, check_count
from gasjax.numerics.arrays import Scalar, replace_zeros
from gasjax.numerics.sampling import subsample_rows
from gasjax.optimize.bayesian import Bayesian
from gasjax.optimize.search.driver import AbstractSearch
from gasjax.optimize.search.genetic import Genetic
from gasjax.optimize.search.space import Range
from gasjax.optimize.training import AbstractTrainer
from gasjax.preprocess.scaling import fit_unit_scalings
from gasjax.regressors.network_problem import NetworkProblem
from gasjax.regressors.rbf.network import FittedRBF, RadialNetwork

MAX_PARAMETERS = 1000
# The search only provides initial parameters, for which a subsample of the rows is sufficient.
MAX_SEARCH_ROWS = 128
# Gene ranges for the scaled data. Sharpness starts low, because training converges from wide units
# to narrow ones but not the reverse.
SHARPNESS_RANGE = (0.05, 0.7)
WEIGHT_RANGE = (-8.0, 8.0)


class GeneticRBF(AbstractRegressor):
    """A Gaussian radial basis network for each output, initialized by a global search.

    Args:
        units: The number of Gaussian units. Each has its own centre and spread.
        search: The search that minimizes Σ |y − f(x)| over the centres, spreads, weights and
            bias, on at most 128 rows.
        trainer: The trainer that refines the search's best point on all rows. With `None`, that
            point is the fit.

    Raises:
        InputError: `units` is not a positive integer, or `search` or `trainer` is not an instance
            of a search or a trainer.
    """

    units: int = eqx.field(static=True, default=7)
    search: AbstractSearch = eqx.field(default_factory=Genetic.textbook)
    trainer: AbstractTrainer | None = eqx.field(default_factory=Bayesian)

    def __check_init__(self) -> None:
        check_count("units", self.units)
        if not isinstance(self.search, AbstractSearch):
            raise InputError(f"search must be an instance, such as Genetic(), not {self.search!r}.")
        if not isinstance(self.trainer, AbstractTrainer | None):
            raise InputError(
                f"trainer must be an instance, such as Bayesian(), or None; not {self.trainer!r}."
            )

    @property
    def levels_needed(self) -> int:
        return 6

    def rows_needed(self, inputs: int) -> int:
        return 6

    def fit_rows(self, rows: Rows, key: PRNGKeyArray) -> FittedRBF:
        network = RadialNetwork((rows.x.shape[1], self.units, 1))
        if network.weight_count > MAX_PARAMETERS:
            raise InputError(
                f"units={self.units} with {rows.x.shape[1]:,} inputs gives "
                f"{network.weight_count:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
                "Reduce the inputs with PCA or Bands, as ga-rbf does."
            )
        x_scaling, y_scaling = fit_unit_scalings(rows)
        x, y = jax.vmap(x_scaling.apply)(rows.x), jax.vmap(y_scaling.apply)(rows.y)
        box = Box.around(x, rows.active)

        def build_bound(centre: Array, sharpness: float, weight: float) -> Array:
            other_parameters = np.repeat([sharpness, weight, weight], network.field_sizes[1:])
            return jnp.append(jnp.tile(centre, self.units), other_parameters)

        lower, upper = map(build_bound, (box.lower, box.upper), SHARPNESS_RANGE, WEIGHT_RANGE)
        space = Range(lower, upper)

        def fit_output(y: Array, weights: Array) -> tuple:
            row_indices, search_weights = subsample_rows(weights, min(len(x), MAX_SEARCH_ROWS))
            search_x, search_y = x[row_indices].T, y[row_indices]

            def compute_fitness(parameters: Array) -> Scalar:
                return search_weights @ abs(
                    network.compute_outputs(parameters, search_x)[0] - search_y
                )

            result = self.search.run_task((compute_fitness, space, (), False), key)
            parameters, effective_count = result.point, jnp.asarray(network.weight_count, float)
            if self.trainer is not None:
                is_held_out = (
                    rows.folds.select_holdout_block(weights, 0) & self.trainer.uses_holdout
                )
                columns = y, weights * ~is_held_out, weights * is_held_out
                y, training_weights, holdout_weights = (column[:, None] for column in columns)
                problem = NetworkProblem.from_rows(network, x, y, training_weights, holdout_weights)
                training = self.trainer.train(problem, parameters)
                parameters = training.weights
                if training.posterior is not None:
                    effective_count = jnp.sum(training.posterior.gamma)
            units = network.unpack_units(parameters)
            mean_leverage = effective_count / replace_zeros(jnp.sum(weights))
            return units, mean_leverage, result.best, result.mean

        return FittedRBF(x_scaling, y_scaling, *Rows(x, y, rows.weights).map_outputs(fit_output))
