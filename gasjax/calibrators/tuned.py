"""Select any calibrator's continuous settings by a search on cross-validated error."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from gasjax.core.calibrator import AbstractCalibrator, AbstractWrapper, fit_calibrator
from gasjax.core.cross_fitting import CrossFit
from gasjax.core.estimate import Status
from gasjax.core.fitted import AbstractFittedCalibrator, AbstractFittedWrapper, ParameterReport
from gasjax.core.fitting import Key, call_fit_kernel, run_fit
from gasjax.core.interfaces import AbstractRegressor, Reported
from gasjax.core.samples import Rows, Samples
from gasjax.errors import InputError, check_count
from gasjax.numerics.arrays import Scalar, replace_zeros
from gasjax.numerics.backend import get_namespace
from gasjax.numerics.sampling import subsample_rows
from gasjax.numerics.statistics import compute_weighted_std
from gasjax.optimize.search.driver import AbstractSearch, Found
from gasjax.optimize.search.space import Range, is_range
from gasjax.optimize.search.swarm import Swarm
from gasjax.runtime.batching import map_fits
from gasjax.runtime.padding import get_padded_size
from gasjax.runtime.pytrees import has_tracers

# The default swarm has fewer generations above MAX_SHORT_ROWS, where each fit costs more. There,
# any search also scores its candidates at a loose solver tolerance.
PARTICLE_COUNT = 12
MAX_SHORT_ROWS = 200
SHORT_GENERATIONS, LONG_GENERATIONS = 20, 12
# The fraction of a padded table that holds the training rows of a typical fold.
FOLD_FRACTION = 13 / 16


class FittedTuned(AbstractFittedWrapper):
    """The calibrator with the settings in `found.point`.

    The fitness in `found` selected those settings, so it is optimistic and no test error.
    """

    fitted: AbstractFittedCalibrator
    found: Found

    def report_parameters(self) -> ParameterReport:
        settings = {name: Reported(value[None]) for name, value in self.found.point.items()}
        return self.fitted.report_parameters() | {"setting": settings}


class Tuned(AbstractWrapper[FittedTuned]):
    """Search for a calibrator's settings, and fit it with the best.

    The fitness is the held-out RMSE over the target's standard deviation, averaged over the gases.

    Args:
        calibrator: The calibrator to tune.
        space: The `Range` of each continuous setting, by name or by a path such as `"regressor.C"`.
        search: The search. By default, a swarm of 12 particles.
        folds: The number of folds that score a candidate. They consist of the samples' blocks.
        max_rows: The most rows on which a candidate is trained, and on which it is scored.

    Raises:
        InputError: If a setting is invalid, or a name in `space` matches no setting or several.
    """

    calibrator: AbstractCalibrator
    space: dict[str, Range]
    search: AbstractSearch | None = None
    folds: int = eqx.field(static=True, default=3)
    max_rows: int = eqx.field(static=True, default=400)

    def __check_init__(self) -> None:
        space = self.space
        if not (isinstance(space, dict) and space and all(map(is_range, space.values()))):
            raise InputError(
                'space must map names to ranges, like {"C": Range(0.1, 100, log=True)}; '
                f"not {space!r}."
            )
        if not isinstance(self.search, AbstractSearch | None):
            raise InputError(f"search must be an instance, such as Swarm(), not {self.search!r}.")
        check_count("folds", self.folds, minimum=2)
        check_count("max_rows", self.max_rows, minimum=10)
        for name in space:
            _find_setting_index(self.calibrator, name)

    def rows_needed(self, samples: Samples) -> int:
        return -(-self.calibrator.rows_needed(samples) * self.folds // (self.folds - 1))

    def with_settings(self, settings: dict[str, Array]) -> AbstractCalibrator:
        """Apply settings to the wrapped calibrator.

        Args:
            settings: A value for each name, such as the `point` of a search.

        Returns:
            The wrapped calibrator with those values.
        """
        leaves, tree = jax.tree.flatten(self.calibrator)
        for name, value in settings.items():
            leaves[_find_setting_index(self.calibrator, name)] = value
        return jax.tree.unflatten(tree, leaves)

    def tune(self, samples: Samples, *, key: PRNGKeyArray | None = None) -> Found:
        """Run the search without the final fit.

        Args:
            samples: The calibration data.
            key: The seed of the search.

        Returns:
            The best settings, and the course of the search.
        """
        return run_fit(Tuned._find_settings, self, samples, key, supports_numpy=True)

    def fit_and_estimate(
        self, train: Samples, test: Samples, *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "row gas"]:
        best = self.with_settings(self.tune(train, key=key).point)
        return best.fit_and_estimate(train, test, key=key)

    def fit_samples(self, samples: Samples, key: Key) -> FittedTuned:
        found = self._find_settings(samples, key)
        return _attach_search(fit_calibrator(self.with_settings(found.point), samples, key), found)

    def fit_fold(self, train: Samples, key: Key) -> tuple[Any, Found]:
        # Each fold is tuned on its own rows, so that the held-out errors include the tuning.
        found = self._find_settings(train, key)
        return self.with_settings(found.point).fit_fold(train, key), found

    def combine_folds(
        self, fits: list[tuple[Any, Found]], samples: Samples
    ) -> CrossFit[FittedTuned]:
        inner = self.calibrator.combine_folds([fit for fit, _ in fits], samples)
        return inner._replace(fitted=_attach_search(inner.fitted, fits[-1][1]))

    def _find_settings(self, samples: Samples, key: Key) -> Found:
        row_count, thresholds = len(samples.weights), (MAX_SHORT_ROWS,)
        if row_count > MAX_SHORT_ROWS and not has_tracers((self, samples, key)):
            # The cost of a fit can be cubic in the rows, so a fold drops its held-out ones.
            fold_size = max(int(FOLD_FRACTION * get_padded_size(row_count)), MAX_SHORT_ROWS + 1)
            if np.count_nonzero(samples.weights) <= fold_size < row_count:
                samples = samples.take(
                    np.sort(np.argsort(samples.weights == 0, stable=True)[:fold_size])
                )
                thresholds = (fold_size,)
        return call_fit_kernel(Tuned._run_search, self, samples, key, thresholds)

    def _run_search(self, samples: Samples, key: PRNGKeyArray) -> Found:
        rows, is_long = samples.to_direct_rows(), len(samples.weights) > MAX_SHORT_ROWS
        std = replace_zeros(compute_weighted_std(rows.y, rows.weights))
        splits = self._gather_splits(samples, rows)
        counts = replace_zeros(jnp.sum(splits[2], axis=(0, 1)))

        def compute_fitness(settings: dict[str, Array]) -> Scalar:
            calibrator = self.with_settings(settings)
            if is_long:
                calibrator = _relax_regressors(calibrator)

            def sum_squared_errors(split: tuple[Samples, Samples, Array]) -> Array:
                train, test, weights = split
                values = calibrator.fit_and_estimate(train, test, key=key)
                errors = values - test.concentrations
                return jnp.sum(weights * errors**2, axis=0, where=weights > 0)

            return jnp.mean(
                jnp.sqrt(map_fits(sum_squared_errors, splits).sum(axis=0) / counts) / std
            )

        generations = LONG_GENERATIONS if is_long else SHORT_GENERATIONS
        search = self.search or Swarm(PARTICLE_COUNT, generations)
        return search.run_task((compute_fitness, self.space, (), True), jax.random.fold_in(key, 1))

    def _gather_splits(self, samples: Samples, rows: Rows) -> tuple[Samples, Samples, Array]:
        """Each fold's training rows, test rows and test weights, gathered to one size.

        With masks, a fit that is cubic in the rows would pay for the held-out ones too. A fold with
        more than its even share of the rows is subsampled to that share.
        """
        samples = jax.tree.map(jnp.asarray, samples)
        active_count = jnp.sum(samples.weights > 0)
        parts = samples.folds.assign_round_robin(samples.weights, self.folds)

        def gather_rows(weights: Array, part_count: int) -> tuple[Samples, Array]:
            size = min(-(-len(weights) * part_count // self.folds), self.max_rows)
            limit = jnp.clip(-(-active_count * part_count // self.folds), 1, size)
            kept, weights = subsample_rows(weights, size, limit)
            return samples.take(kept).replace_fields(weights=weights), kept

        def gather_split(fold: Array) -> tuple[Samples, Samples, Array]:
            train, _ = gather_rows(samples.weights * (parts != fold), self.folds - 1)
            test, kept = gather_rows(rows.row_weights * (parts == fold), 1)
            return train, test, rows.weights[kept] * (test.weights > 0)[:, None]

        return jax.vmap(gather_split)(jnp.arange(self.folds))


def _relax_regressors(calibrator: AbstractCalibrator) -> AbstractCalibrator:
    def is_regressor(node: object) -> bool:
        return isinstance(node, AbstractRegressor)

    return jax.tree.map(
        lambda node: node.for_screening() if is_regressor(node) else node,
        calibrator,
        is_leaf=is_regressor,
    )


def _attach_search(fitted: AbstractFittedCalibrator, found: Found) -> FittedTuned:
    has_failed = ~get_namespace(found.fitness).isfinite(found.fitness)
    status = fitted.status | Status.NON_FINITE.when(has_failed)
    return FittedTuned(fitted, found, status=status, condition_names=fitted.condition_names)


def _find_setting_index(calibrator: AbstractCalibrator, name: str) -> int:
    """The index of the setting among the calibrator's leaves."""
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(calibrator)]
    matches = [index for index, path in enumerate(paths) if path.endswith(f".{name}")]
    if len(matches) != 1:
        choices = ", ".join(paths[i][1:] for i in matches or range(len(paths))) or "none"
        raise InputError(
            f"{name!r} must name one continuous setting, and names {len(matches)}. "
            f"The choices are: {choices}."
        )
    return matches[0]
