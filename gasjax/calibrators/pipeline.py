"""Transforms of the response, followed by a regressor."""

from collections.abc import Sequence

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from gasjax.core.fitting import Key, call_fit_kernel
from gasjax.core.interfaces import AbstractFittedRegressor, AbstractRegressor, fit_regressor
from gasjax.core.samples import Rows, Samples
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.preprocess.scaling import AbstractFittedTransform, AbstractTransform
from gasjax.runtime.batching import apply_to_rows

type Inputs = Float[AnyArray, "*row channel+condition"]
type Outputs = Float[AnyArray, "*row gas"]


class Pipeline(eqx.Module):
    """Transforms of the response, then a regressor on their features and the conditions.

    Its methods take one reading, or rows of a NumPy array.
    """

    transforms: tuple[AbstractFittedTransform, ...]
    regressor: AbstractFittedRegressor
    channels: int = eqx.field(static=True)

    def predict(self, x: Float[Array, " channel+condition"]) -> Float[Array, " gas"]:
        return self.regressor.predict(self.compute_features(x))

    def predict_with_variance(self, x: Inputs, planned_rows: int | None) -> tuple[Outputs, Outputs]:
        """The prediction, and the regressor's variance in excess of that at the training rows."""
        features = self.compute_features(x)
        if x.ndim == 1 or self.regressor.supports_numpy:
            return _predict_row(features, self.regressor)
        return apply_to_rows(_predict_row, features, self.regressor, planned_rows=planned_rows)

    def compute_features(self, x: Inputs) -> Float[AnyArray, "*row input"]:
        if not self.transforms:
            return x
        features = x[..., : self.channels]
        for transform in self.transforms:
            features = _apply_transform(features, transform)
        return get_namespace(features).concatenate([features, x[..., self.channels :]], axis=-1)


def fit_pipeline(
    steps: Sequence[AbstractTransform], regressor: AbstractRegressor, samples: Samples, key: Key
) -> Pipeline:
    channel_count, rows = samples.responses.shape[1], samples.to_direct_rows()
    transforms = []
    if steps:
        features, conditions = rows.x[:, :channel_count], rows.x[:, channel_count:]
        for step in steps:
            step_rows = Rows(features, rows.y, rows.weights, rows.folds)
            if step.supports_numpy:
                transforms.append(step.fit(step_rows))
            else:
                transforms.append(call_fit_kernel(_fit_transform, step, step_rows, key, ()))
            features = _apply_transform(features, transforms[-1])
        inputs = get_namespace(features).hstack([features, conditions])
        rows = Rows(inputs, rows.y, rows.weights, rows.folds)
    return Pipeline(tuple(transforms), fit_regressor(regressor, rows, key), channel_count)


def _fit_transform(step: AbstractTransform, rows: Rows, _: PRNGKeyArray) -> AbstractFittedTransform:
    return step.fit(rows)


def _apply_transform(x: AnyArray, transform: AbstractFittedTransform) -> AnyArray:
    if x.ndim == 1 or transform.supports_numpy:
        return transform.apply(x)
    return apply_to_rows(_apply_transform, x, transform)


def _predict_row(features: AnyArray, regressor: AbstractFittedRegressor) -> tuple[Outputs, Outputs]:
    value = regressor.predict(features)
    return value, get_namespace(value).broadcast_to(regressor.doubt(features), value.shape)
