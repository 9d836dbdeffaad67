"""A law with parameters for each channel, which makes it a forward model."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from gasjax.core.interfaces import AbstractForwardModel, Reported
from gasjax.core.parameters import get_declarations
from gasjax.laws.law import AbstractLaw
from gasjax.laws.linear import LinearLaw, has_closed_form
from gasjax.numerics.arrays import Conditions
from gasjax.numerics.backend import AnyArray, get_namespace


class LawModel(AbstractForwardModel):
    """One law with a set of parameters for each channel.

    Args:
        law: The law, whose parameters have a first axis of channels.
        root: For each channel, R with RᵀR = (JᵀJ)⁻¹: the covariance of the free parameters in
            units of the noise variance.
        status: The `Status` flags of each channel's fit.
    """

    law: AbstractLaw
    root: Float[AnyArray, "channel parameter parameter"]
    status: Int[AnyArray, " channel"]

    @classmethod
    def known(cls, laws: list[AbstractLaw], gases: int = 1, conditions: int = 0) -> Self:
        """Build a model whose parameters are exactly known.

        Args:
            laws: One law for each channel, all of one class.
            gases: The number of gases.
            conditions: The number of conditions.

        Returns:
            The model, with no uncertainty from fitting.
        """
        broadcast = [law.broadcast_parameters(gases, conditions) for law in laws]
        stacked = jax.tree.map(lambda *values: jnp.stack(values), *broadcast)
        return cls(stacked, jnp.zeros((len(laws), 0, 0)), jnp.zeros(len(laws), jnp.int32))

    @property
    def straight(self) -> bool:
        return type(self.law) is LinearLaw

    @property
    def supports_numpy(self) -> bool:
        return has_closed_form(self.law)

    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Array:
        if self.supports_numpy:
            law: Any = self.law
            return LinearLaw.build_design(c, conditions) @ law.stack_coefficients().T
        return eqx.filter_vmap(lambda law: law.compute_signed_response(c, conditions))(self.law)

    def linearize(
        self, c: Float[Array, " gas"], conditions: Conditions
    ) -> tuple[Array, list[Array]]:
        if self.supports_numpy:
            law: Any = self.law
            return self.response(c, conditions), [*law.slope.T]
        return super().linearize(c, conditions)

    def leverage(self, c: Float[Array, " gas"], conditions: Conditions) -> Array:
        # gᵀ (JᵀJ)⁻¹ g, where g is the gradient of the response in the parameters.
        xp = get_namespace(c, self.root)
        if not self.root.size:
            return xp.zeros((*c.shape[:-1], len(self.root)))
        return xp.ones(self.root.shape[1]) @ self._whiten_gradient(c, conditions) ** 2

    def fit_covariance(self, c: Array, conditions: dict[str, Array]) -> Array:
        if not self.root.size:
            return super().fit_covariance(c, conditions)
        whitened = jax.vmap(self._whiten_gradient)(c, conditions)
        return jnp.einsum("pic,qic->cpq", whitened, whitened)

    def _whiten_gradient(
        self, c: Array, conditions: Conditions
    ) -> Float[AnyArray, "*row parameter channel"]:
        """R g, as derivatives along the rows of R. XLA would repeat the law for each entry of g."""
        if self.supports_numpy:
            design = LinearLaw.build_design(c, conditions)
            products = design @ self.root.T.reshape(design.shape[-1], -1)
            return products.reshape(*design.shape, len(self.root))

        def differentiate_along(law: AbstractLaw, direction: Float[Array, " parameter"]) -> Array:
            def compute_response(parameters: dict[str, Array]) -> Array:
                return law.with_parameters(parameters).compute_signed_response(c, conditions)

            free = law.get_free_parameters()
            return jax.jvp(compute_response, (free,), (ravel_pytree(free)[1](direction),))[1]

        for_channels = eqx.filter_vmap(differentiate_along)
        return jax.vmap(lambda directions: for_channels(self.law, directions), 1)(self.root)

    def report_parameters(self, noise: Float[AnyArray, " channel"]) -> dict[str, Reported]:
        remaining = np.linalg.norm(self.root, axis=1) * np.asarray(noise)[:, None]
        free, errors = self.law.get_free_parameters() if self.root.size else {}, {}
        for name in sorted(free):
            size = np.prod(free[name].shape[1:], dtype=int)
            columns, remaining = np.split(remaining, [size], axis=1)
            errors[name] = columns.reshape(free[name].shape)
        return {
            name: Reported(
                getattr(self.law, name),
                errors.get(name),
                self.law.own_axes.get(declaration.per or "", declaration.per),
            )
            for name, declaration in get_declarations(self.law).items()
        }
