"""Calibration data: `Samples` for calibrators, and `Rows` for regressors."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from gasjax.core.folds import Folds
from gasjax.core.module import PlainModule
from gasjax.errors import InputError
from gasjax.numerics.arrays import as_float, stack_inputs
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import index_tree, map_items, stack_trees
from gasjax.numerics.statistics import compute_weighted_mean
from gasjax.runtime.batching import map_fits

type Column = Float[AnyArray, " row"]


class Samples(PlainModule):
    """Known mixtures and what the sensors read for them. NaN marks a missing cell.

    Args:
        concentrations: The reference values, of shape (row, gas).
        responses: The readings, of shape (row, channel).
        conditions: A column of shape (row,) for each named condition, such as temperature.
        weights: How often each row was observed. Weight 0 equals deleting the row.
        folds: Which rows are held out together. By default, rows are independent.

    Raises:
        InputError: If the shapes disagree.
    """

    concentrations: Float[AnyArray, "row gas"]
    responses: Float[AnyArray, "row channel"]
    conditions: dict[str, Column]
    weights: Column
    folds: Folds

    def __init__(
        self,
        concentrations: ArrayLike,
        responses: ArrayLike,
        conditions: Mapping[str, ArrayLike] | None = None,
        weights: ArrayLike | None = None,
        folds: Folds | None = None,
    ):
        self.concentrations = as_float(concentrations)
        self.responses = as_float(responses)
        if self.concentrations.ndim != 2 or self.responses.ndim != 2:
            raise InputError(
                "concentrations must have the shape (row, gas) and responses (row, channel), "
                f"not {self.concentrations.shape} and {self.responses.shape}."
            )
        row_count = len(self.concentrations)
        self.conditions = {name: as_float(value) for name, value in (conditions or {}).items()}
        self.weights = as_float(np.ones(row_count) if weights is None else weights)
        self.folds = Folds.interleaved(row_count) if folds is None else folds
        shapes = {
            "responses": self.responses.shape[:1],
            "weights": self.weights.shape,
            "folds": self.folds.labels.shape,
        } | {f"condition {name!r}": value.shape for name, value in self.conditions.items()}
        for name, shape in shapes.items():
            if shape != (row_count,):
                raise InputError(
                    f"{name} must have {row_count} rows like concentrations, not {shape}."
                )

    def reweight(self, weights: ArrayLike) -> Self:
        """Multiply the weights of the rows.

        Args:
            weights: A factor for each row, such as a training mask.

        Returns:
            The same samples with the new weights.
        """
        return self.replace_fields(weights=self.weights * as_float(weights))

    def take(self, rows: Any) -> Self:
        """Select rows.

        Args:
            rows: A slice, a boolean mask or an array of indices.

        Returns:
            The samples of those rows, with their weights and fold labels.
        """
        return index_tree(self, rows)

    def replace_fields(self, **fields: Any) -> Self:
        return _replace_unchecked(self, fields)

    def to_direct_rows(self) -> "Rows":
        # The readings and conditions are the inputs, and the concentrations the outputs.
        inputs = stack_inputs(self.responses, self.conditions)
        return Rows(inputs, self.concentrations, self.weights, self.folds)

    def to_forward_rows(self) -> "Rows":
        # The concentrations and conditions are the inputs, and the readings the outputs.
        inputs = stack_inputs(self.concentrations, self.conditions)
        return Rows(inputs, self.responses, self.weights, self.folds)


class Rows(PlainModule):
    """Inputs and outputs that are all finite, with a weight for each output cell.

    An unusable cell gets weight 0 and a finite value, because a NaN that is masked after a model
    has seen it still makes the gradient NaN.

    Args:
        x: The inputs, of shape (row, input). A row with a missing input is unusable.
        y: The outputs, of shape (row, output).
        weights: A weight for each row or for each cell of `y`. By default, 1.
        folds: Which rows are held out together. By default, rows are independent.
    """

    x: Float[AnyArray, "row input"]
    y: Float[AnyArray, "row output"]
    weights: Float[AnyArray, "row output"]
    folds: Folds

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        folds: Folds | None = None,
    ):
        xp = get_namespace(x, y, weights)
        inputs, outputs = xp.asarray(x, float), xp.asarray(y, float)
        factors = xp.ones(len(inputs)) if weights is None else xp.asarray(weights, float)
        is_usable = xp.isfinite(inputs).all(axis=1, keepdims=True) & xp.isfinite(outputs)
        self.weights = xp.where(is_usable, factors.reshape(len(inputs), -1), 0.0)
        is_counted = self.weights > 0
        is_active = is_counted.any(axis=1, keepdims=True)
        self.x = xp.where(is_active, inputs, inputs[xp.argmax(is_active)])
        means = compute_weighted_mean(xp.where(is_counted, outputs, 0.0), self.weights)
        self.y = xp.where(is_counted, outputs, means)
        self.folds = Folds.interleaved(len(inputs)) if folds is None else folds

    @property
    def active(self) -> Bool[AnyArray, "row 1"]:
        return (self.weights > 0).any(axis=1, keepdims=True)

    @property
    def row_weights(self) -> Column:
        return self.weights.max(axis=1)

    def replace_fields(self, **fields: Any) -> Self:
        # The new values must be finite already.
        return _replace_unchecked(self, fields)

    def map_outputs[T](self, fit: Callable[[Column, Column], T]) -> T:
        """Fit each output separately.

        Args:
            fit: Called with one output's values and weights, each of shape (row,).

        Returns:
            Its results, stacked along a first axis of outputs.
        """
        columns = self.y.T, self.weights.T
        if get_namespace(self.x, *columns) is np:
            return map_items(np, lambda pair: fit(*map(np.ascontiguousarray, pair)), columns)
        return map_fits(lambda pair: fit(*pair), columns)

    def map_weightings[T](self, fit: Callable[[Column], T]) -> T:
        # Stacks entry i of `fit(weights of output i)`. Outputs with equal weights share one call.
        xp, output_count = get_namespace(self.x, self.y, self.weights), self.y.shape[1]

        def is_repeated(output: AnyArray) -> AnyArray:
            return (output > 0) & (self.weights[:, output] == self.weights[:, output - 1]).all()

        if xp is np:
            entries, shared = [], None
            for index in range(output_count):
                shared = shared if is_repeated(index) else fit(self.weights[:, index])
                entries.append(index_tree(shared, index))
            return stack_trees(entries)

        def fit_output(previous: T, output: AnyArray) -> tuple[T, T]:
            weights = self.weights[:, output]
            result = jax.lax.cond(is_repeated(output), lambda: previous, lambda: compiled(weights))
            return result, index_tree(result, output)

        compiled = jax.jit(fit)
        initial = jax.tree.map(xp.zeros_like, compiled.eval_shape(self.weights[:, 0]))
        return jax.lax.scan(fit_output, initial, xp.arange(output_count))[1]


def _replace_unchecked[M: eqx.Module](module: M, fields: dict[str, Any]) -> M:
    """`dataclasses.replace`, without running the constructor's conversions again."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy
