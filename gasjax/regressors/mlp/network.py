"""A feedforward network of tanh layers and a linear output layer, with a flat weight vector."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.numerics.arrays import replace_zeros
from gasjax.regressors.network_problem import AbstractNetwork


class Network(AbstractNetwork):
    """Each layer is a matrix with a row for each unit. Its last column holds the biases."""

    sizes: tuple[int, ...] = eqx.field(static=True)

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        return [(unit_count, fan_in + 1) for fan_in, unit_count in itertools.pairwise(self.sizes)]

    @property
    def weight_count(self) -> int:
        return sum(rows * columns for rows, columns in self.layer_shapes)

    def split_layers(self, weights: Float[Array, " weight"]) -> list[Float[Array, "unit fan_in+1"]]:
        """Reshape the weight vector into the layers' matrices."""
        ends = np.cumsum([rows * columns for rows, columns in self.layer_shapes])
        parts = jnp.split(weights, ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.layer_shapes, strict=True)]

    def compute_outputs(
        self, weights: Array, x: Float[Array, "input row"]
    ) -> Float[Array, "output row"]:
        return self._run_forward_pass(weights, x, [0.0] * (len(self.sizes) - 1))[0]

    def linearize(
        self, weights: Array, x: Float[Array, "input row"]
    ) -> tuple[Float[Array, "output row"], list[Float[Array, "output weight_of_layer row"]]]:
        """The outputs, and their Jacobian with respect to the weights of each layer.

        Rows are independent, so one backward pass for each output gives every row's derivative
        with respect to the pre-activations. Its outer product with a layer's input is the block.
        """
        zeros = [jnp.zeros((unit_count, x.shape[1])) for unit_count in self.sizes[1:]]
        y, pullback, layer_inputs = jax.vjp(
            lambda offsets: self._run_forward_pass(weights, x, offsets), zeros, has_aux=True
        )
        (deltas,) = jax.vmap(pullback)(jnp.eye(len(y))[..., None] * jnp.ones_like(y)[None])
        blocks = [
            delta[:, :, None] * layer_input[None, None]
            for delta, layer_input in zip(deltas, layer_inputs, strict=True)
        ]
        return y, [block.reshape(len(y), -1, x.shape[1]) for block in blocks]

    def _run_forward_pass(
        self, weights: Array, x: Array, offsets: list
    ) -> tuple[Array, list[Array]]:
        """The outputs and each layer's input, with `offsets` added to the pre-activations."""
        preactivation = x
        layer_inputs: list[Array] = []
        for layer, offset in zip(self.split_layers(weights), offsets, strict=True):
            activation = jnp.tanh(preactivation) if layer_inputs else x
            layer_inputs.append(jnp.concatenate([activation, jnp.ones_like(x[:1])]))
            preactivation = layer @ layer_inputs[-1] + offset
        return preactivation, layer_inputs

    def initialize_weights(
        self,
        draws: Float[Array, " weight"],
        active_inputs: Bool[Array, " input"],
        width: Int[Array, ""],
    ) -> Float[Array, " weight"]:
        """Nguyen-Widrow initialization, from uniform `draws` in [−1, 1].

        Each of H units with n inputs gets weights of norm 0.7 H^(1/n), and a bias of at most that
        magnitude. Only `active_inputs` and the first `width` units of each layer are connected.
        The other weights are 0 and have zero gradient, so several sizes train with one shape.
        """
        *hidden_draws, output_draws = self.split_layers(draws)
        layers, active = [], active_inputs
        for layer_draws in hidden_draws:
            directions, fan_in = layer_draws[:, :-1] * active[None], jnp.maximum(jnp.sum(active), 1)
            directions /= replace_zeros(jnp.linalg.norm(directions, axis=1, keepdims=True))
            active = jnp.arange(len(layer_draws)) < width
            norm = 0.7 * jnp.sum(active, dtype=float) ** (1 / fan_in)
            layers.append(norm * active[:, None] * jnp.hstack([directions, layer_draws[:, -1:]]))
        layers.append(0.5 * output_draws * jnp.append(active, False)[None])
        return jnp.concatenate([layer.ravel() for layer in layers])

    def prune_units(self, width: int) -> tuple["Network", Int[np.ndarray, " kept_weight"]]:
        input_count, *hidden_sizes, output_count = self.sizes
        pruned = Network((input_count, *(min(size, width) for size in hidden_sizes), output_count))
        masks = [np.zeros(shape, bool) for shape in self.layer_shapes]
        for mask, (rows, columns) in zip(masks, pruned.layer_shapes, strict=True):
            mask[:rows, : columns - 1] = mask[:rows, -1] = True
        return pruned, np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))

    def assign_priors(self, priors: str) -> Int[np.ndarray, " weight"]:
        """Each weight's prior index: first the inputs', then each layer's weights and biases."""
        input_count = self.sizes[0]
        labels = [
            np.full(shape, input_count + 2 * depth) for depth, shape in enumerate(self.layer_shapes)
        ]
        for layer in labels:
            layer[:, -1] += 1
        if priors == "input":
            labels[0][:, :-1] = np.arange(input_count)
        flat_labels = np.concatenate([layer.ravel() for layer in labels]) * (priors != "shared")
        return np.unique(flat_labels, return_inverse=True)[1]
