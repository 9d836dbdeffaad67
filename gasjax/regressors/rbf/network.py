"""A layer of Gaussian units under a linear output."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gasjax.core.interfaces import AbstractFittedRegressor, Reported
from gasjax.numerics.backend import AnyArray, get_namespace
from gasjax.numerics.control_flow import get_tree_namespace, map_row_chunks
from gasjax.preprocess.scaling import Scaling
from gasjax.regressors.kernels import compute_squared_distances
from gasjax.regressors.network_problem import AbstractNetwork

MAX_LEVERAGE = 0.9


def compute_activations(squared_distances: AnyArray, sharpness: AnyArray) -> AnyArray:
    """exp(−ln 2 × sharpness² × distance²), which is ½ at the distance 1 / sharpness."""
    xp = get_namespace(squared_distances, sharpness)
    return xp.exp(-math.log(2) * sharpness**2 * squared_distances)


class Units(eqx.Module):
    """y = bias + Σ weight × exp(−ln 2 × sharpness² × |x − centre|²), for each output.

    Sharpness is 1 / spread, so that a prior around 0 favours wide units.
    """

    centres: Float[AnyArray, "*output unit input"]
    sharpness: Float[AnyArray, "*output unit"]
    weights: Float[AnyArray, "*output unit"]
    bias: Float[AnyArray, "*output"]

    def compute_outputs(self, x: Float[AnyArray, "input row"]) -> Float[AnyArray, "*output row"]:
        squared_distances = compute_squared_distances(self.centres, x)
        activations = compute_activations(squared_distances, self.sharpness[..., None])
        xp = get_namespace(self.weights, activations)
        return xp.vecmat(self.weights, activations) + self.bias[..., None]


class RadialNetwork(AbstractNetwork):
    """`Units` as one vector, in the order of its fields, for a trainer."""

    sizes: tuple[int, ...] = eqx.field(static=True)

    @property
    def field_sizes(self) -> list[int]:
        """The number of entries of each field of `Units`."""
        input_count, unit_count, _ = self.sizes
        return [unit_count * input_count, unit_count, unit_count, 1]

    @property
    def weight_count(self) -> int:
        return sum(self.field_sizes)

    def unpack_units(self, vector: Float[Array, " weight"]) -> Units:
        centres, sharpness, weights, bias = jnp.split(vector, np.cumsum(self.field_sizes)[:-1])
        return Units(centres.reshape(len(weights), -1), sharpness, weights, bias[0])

    def compute_outputs(
        self, weights: Array, x: Float[Array, "input row"]
    ) -> Float[Array, "1 row"]:
        return self.unpack_units(weights).compute_outputs(x)[None]

    def linearize(self, weights: Array, x: Float[Array, "input row"]) -> tuple[Array, list[Array]]:
        jacobian = jax.vmap(
            jax.grad(lambda w, x: self.compute_outputs(w, x[:, None])[0, 0]), (None, 1), 1
        )
        return self.compute_outputs(weights, x), [jacobian(weights, x)[None]]

    def assign_priors(self, priors: str) -> Int[np.ndarray, " weight"]:
        return np.repeat(np.arange(4) * (priors != "shared"), self.field_sizes)


class FittedRBF(AbstractFittedRegressor):
    """A fitted radial basis network for each output.

    Args:
        inputs: The scaling of the inputs.
        outputs: The scaling of the outputs.
        units: The networks in scaled units, with the outputs along the first axis.
        mean_leverage: The effective number of parameters divided by the number of rows.
        best: The best fitness in each generation of a genetic search. Empty without a search.
        mean: The mean fitness in each generation.
    """

    supports_numpy: ClassVar[bool] = True

    inputs: Scaling
    outputs: Scaling
    units: Units
    mean_leverage: Float[AnyArray, " output"]
    best: Float[AnyArray, "output generation"]
    mean: Float[AnyArray, "output generation"]

    def predict(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row output"]:
        def predict_chunk(x: AnyArray) -> AnyArray:
            scaled = self.units.compute_outputs(self.inputs.apply(x).reshape(-1, x.shape[-1]).T)
            scaled = scaled.T.reshape(*x.shape[:-1], len(scaled))
            return self.outputs.centre + self.outputs.scale * scaled

        row_size = self.units.weights.size
        return map_row_chunks(get_tree_namespace(self, x), predict_chunk, x, row_size)

    def leverage(self, x: Float[AnyArray, "*row input"]) -> Float[AnyArray, "*row output"]:
        # The mean over the training rows, whatever `x` is.
        xp = get_namespace(x, self.mean_leverage)
        return xp.zeros((*x.shape[:-1], 1)) + xp.minimum(self.mean_leverage, MAX_LEVERAGE)

    def report_parameters(self) -> dict[str, Reported]:
        is_used = np.asarray(self.units.weights) != 0
        spread = 1 / np.median(abs(np.asarray(self.units.sharpness)), axis=1)
        return {"units": Reported(is_used.sum(axis=1)), "spread": Reported(spread)}
