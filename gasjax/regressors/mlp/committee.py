"""A trained committee of networks: its prediction, spread and predictive variance."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gasjax.core.interfaces import AbstractFittedRegressor, Reported
from gasjax.errors import InputError
from gasjax.numerics.arrays import replace_zeros
from gasjax.optimize.training import Posterior, Stop, Training
from gasjax.preprocess.scaling import Scaling
from gasjax.regressors.mlp.network import Network
from gasjax.runtime.compilation import call_compiled
from gasjax.runtime.precision import in_float64

type MemberOutputs = Float[Array, "committee member committee_output"]


class FittedMLP(AbstractFittedRegressor):
    """A trained `MLP`, which predicts the mean of its `kept` members.

    There is one committee for each output or, with `joint=True`, one for all outputs.

    Args:
        network: The architecture that all members share.
        inputs: The scaling of the inputs.
        outputs: The scaling of the outputs.
        training: The members' weights, stop reasons, histories and posteriors, for the scaled
            data. Each array has the leading axes (committee, member).
        widths: The number of active units per hidden layer of each member.
        kept: Whether each member is used, of shape (committee, member).
        errors: Each member's mean square error over all rows, for the scaled data, of shape
            (committee, member, outputs per committee).
        counts: The sum of the row weights of each output.
        typical_spread: The root mean square of `spread` over the training rows, for each output.
        by_precision: Whether members are weighted by the inverse of their predictive variance.
    """

    network: Network
    inputs: Scaling
    outputs: Scaling
    training: Training
    widths: Int[Array, " member"]
    kept: Bool[Array, "committee member"]
    errors: MemberOutputs
    counts: Float[Array, " output"]
    typical_spread: Float[Array, " output"]
    by_precision: bool = eqx.field(static=True)

    def predict(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        predictions = self._predict_members(x)
        if self.by_precision:
            posterior = self._require_posterior('pooling="precision"')
            precision = 1 / (self._compute_posterior_variance(x) + 0.5 / posterior.beta)
            weighted_sum = self._average_members(precision * predictions)
            pooled = weighted_sum / self._average_members(precision)
        else:
            pooled = self._average_members(predictions)
        return self.outputs.centre + self.outputs.scale * pooled

    def spread(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """Compute the standard deviation of the kept members' predictions.

        Args:
            x: One row of inputs, of shape (input,).

        Returns:
            The standard deviation of each output, in that output's unit.
        """
        return self.outputs.scale * jnp.sqrt(self._compute_member_variance(x))

    def doubt(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """Compute the variance between members in excess of its mean over the training rows.

        Args:
            x: One row of inputs, of shape (input,).

        Returns:
            max(spread(x)² − typical_spread², 0) for each output.
        """
        excess = self.outputs.scale**2 * self._compute_member_variance(x) - self.typical_spread**2
        return jnp.maximum(excess, 0.0)

    @property
    def noise(self) -> Float[Array, " output"]:
        """Each output's noise standard deviation: from β, or without it from the residuals."""
        posterior = self.training.posterior
        variance = self.errors if posterior is None else 0.5 / posterior.beta
        return self.outputs.scale * jnp.sqrt(self._average_members(variance))

    def variance(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """Compute the predictive variance of a new observation.

        Args:
            x: One row of inputs, of shape (input,).

        Returns:
            For each output, noise² + gᵀΣg + spread(x)². Σ is the posterior covariance of the
            weights, g is the gradient of the output, and gᵀΣg is averaged over the members.

        Raises:
            InputError: The trainer was not `Bayesian`.
        """
        self._require_posterior("variance")
        return self.noise**2 * (1 + self.leverage(x))

    def leverage(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        """Compute the variance of `predict` from fitting, in units of the noise variance.

        Args:
            x: One row of inputs, of shape (input,).

        Returns:
            (spread(x)² + gᵀΣg) / noise² for each output. Without a posterior, gᵀΣg / noise² is
            approximated by P / (P + N), for P weights and N residuals.
        """
        noise_precision = (self.outputs.scale / (self.noise + 1e-9 * self.outputs.scale)) ** 2
        between_members = noise_precision * self._compute_member_variance(x)
        if self.training.posterior is None:
            residual_counts = self.counts * self.network.sizes[-1]
            weight_count = self.network.weight_count
            return between_members + weight_count / (weight_count + residual_counts)
        within_members = self._average_members(self._compute_posterior_variance(x))
        return between_members + noise_precision * within_members

    @property
    def effective_parameters(self) -> Float[Array, "committee member"]:
        """The effective number of parameters γ of each member. It needs `Bayesian`."""
        return self._require_posterior("effective_parameters").gamma.sum(axis=-1)

    @property
    def log_evidence(self) -> Float[Array, "committee member"]:
        """ln p(y | x, α, β) of each member, for unscaled y. It needs `Bayesian`."""
        log_jacobian = (self.counts * jnp.log(self.outputs.scale)).reshape(len(self.kept), -1)
        posterior = self._require_posterior("log_evidence")
        return posterior.log_evidence - log_jacobian.sum(axis=1, keepdims=True)

    @property
    def best_member(self) -> Int[Array, " committee"]:
        """The index of the kept member with the highest evidence, or else the lowest error."""
        posterior = self.training.posterior
        score = -self.errors.sum(axis=-1) if posterior is None else posterior.log_evidence
        return jnp.argmax(jnp.where(self.kept, score, -jnp.inf), axis=1)

    @property
    def relevance(self) -> Float[Array, "committee input"]:
        """The norm of each input's first-layer weights, as a fraction of the sum over inputs.

        It is averaged over the kept members. With `priors="input"`, an irrelevant input has
        about 0.
        """

        def get_input_weights(weights: Array) -> Array:
            return self.network.split_layers(weights)[0][:, :-1]

        input_weights = jax.vmap(jax.vmap(get_input_weights))(self.training.weights)
        norms = jnp.linalg.norm(input_weights, axis=2)
        fractions = norms / replace_zeros(norms.sum(axis=2, keepdims=True))
        return jnp.mean(fractions, axis=1, where=self.kept[..., None])

    @in_float64
    def report_parameters(self) -> dict[str, Reported]:
        best, noise, relevance, bayesian = call_compiled(
            FittedMLP._compute_statistics, self, optimize=False
        )
        kept, outputs_per_committee = np.asarray(self.kept), self.network.sizes[-1]
        by_committee = {"hidden": np.asarray(self.widths)[best], "members": kept.sum(axis=1)}
        by_committee["left out"] = (~kept).sum(axis=1)
        for stop in map(Stop, np.unique(self.training.stop)):
            by_committee[stop.words] = np.sum(np.asarray(self.training.stop) == stop, axis=1)
        for name, values in bayesian.items():
            by_committee[name] = values[np.arange(len(kept)), best]
        report = {
            name: Reported(np.repeat(values, outputs_per_committee))
            for name, values in by_committee.items()
        }
        return report | {
            "noise": Reported(noise),
            "spread": Reported(self.typical_spread),
            "relevance": Reported(np.repeat(relevance, outputs_per_committee, axis=0), per="input"),
        }

    def _compute_statistics(self) -> tuple[Array, Array, Array, dict[str, Array]]:
        """The arrays that `report_parameters` needs, as one function to compile."""
        bayesian = {}
        if self.training.posterior is not None:
            bayesian["effective parameters"] = self.effective_parameters
            bayesian["log evidence"] = self.log_evidence
        return self.best_member, self.noise, self.relevance, bayesian

    def _predict_members(self, x: Float[Array, " input"]) -> MemberOutputs:
        scaled_x = self.inputs.apply(x)[:, None]

        def predict_member(weights: Array) -> Array:
            return self.network.compute_outputs(weights, scaled_x)[:, 0]

        return jax.vmap(jax.vmap(predict_member))(self.training.weights)

    def _compute_posterior_variance(self, x: Float[Array, " input"]) -> MemberOutputs:
        """gᵀΣg, where g is the gradient of an output with respect to the weights."""

        def propagate_covariance(weights: Array, root: Array) -> Array:
            jacobian = jax.jacrev(self.network.compute_outputs)(
                weights, self.inputs.apply(x)[:, None]
            )
            return jnp.sum((jacobian[:, 0] @ root.T) ** 2, axis=1)

        roots = self._require_posterior("variance").root
        return jax.vmap(jax.vmap(propagate_covariance))(self.training.weights, roots)

    def _average_members(self, values: MemberOutputs) -> Float[Array, " output"]:
        return jnp.mean(values, axis=1, where=self.kept[..., None]).ravel()

    def _compute_member_variance(self, x: Float[Array, " input"]) -> Float[Array, " output"]:
        return jnp.var(self._predict_members(x), axis=1, where=self.kept[..., None]).ravel()

    def _require_posterior(self, requested: str) -> Posterior:
        if self.training.posterior is None:
            raise InputError(
                f"{requested} needs a posterior, and this network has none. Fit it with "
                "trainer=Bayesian()."
            )
        return self.training.posterior
