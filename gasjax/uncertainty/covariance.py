"""A shrunk covariance across channels, and weighting by it when some channels are missing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_all
from jaxtyping import Array, ArrayLike, Bool, Float

from gasjax.core.module import PlainModule
from gasjax.numerics import linalg
from gasjax.numerics.arrays import Scalar, as_float, find_first_minimum, replace_zeros
from gasjax.numerics.backend import AnyArray, get_namespace, scale_tolerance
from gasjax.numerics.sampling import subsample_rows
from gasjax.numerics.statistics import compute_weighted_mean, sum_rows

# A NumPy mask is known while tracing, so the code for gaps is not compiled if it has none.
type ChannelMask = Bool[AnyArray, " channel"]
type Channels = Float[AnyArray, "*row channel"]

MAX_CORRELATED_CHANNELS = 256
SHRINKAGES = np.concatenate([[1.0, 0.9, 0.8, 0.65], np.geomspace(0.5, 1e-6, 28)])
# The likelihood of the shrinkages is summed over this many rows at a time in NumPy.
CHUNK_ROWS = 2048


class Covariance(PlainModule):
    """Σ = D ((1 − λ) R + λ I) D, with standard deviations D, correlations R and shrinkage λ.

    Attributes:
        deviation: The diagonal of D.
        correlation: The shrunk correlation matrix; empty if Σ is diagonal.
        precision: Σ⁻¹; empty if Σ is diagonal.
        factor: F, with FᵀF the correlation for error propagation. If Σ is diagonal only because
            rows are few, F keeps the observed correlation, so that intervals still cover.
        shrinkage: λ.
        estimated_fraction: The fraction of the eigenvalues of Σ that comes from the data.
        redundancy: Under a diagonal Σ, the number of channels that count as one independent one.
        dof: The residual degrees of freedom.
    """

    deviation: Float[AnyArray, " channel"]
    correlation: Float[AnyArray, "correlated correlated"]
    precision: Float[AnyArray, "correlated correlated"]
    factor: Float[AnyArray, "source channel"]
    shrinkage: Scalar
    estimated_fraction: Scalar
    redundancy: Scalar
    dof: Scalar

    @classmethod
    def diagonal(cls, deviation: ArrayLike, dof: ArrayLike = 1e9) -> Self:
        """Independent channels. By default their standard deviations are exactly known."""
        empty, zero, one = as_float(np.zeros((0, 0))), as_float(0.0), as_float(1.0)
        return cls(as_float(deviation), empty, empty, empty, one, zero, one, as_float(dof))

    @classmethod
    def from_residuals(
        cls,
        residuals: Float[AnyArray, "row channel"],
        weights: Float[AnyArray, "row channel_or_1"],
        parameter_counts: Float[AnyArray, " channel_or_1"],
        floor: Float[AnyArray, " channel"],
        correlated: bool = True,
    ) -> Self:
        """Estimate Σ, with the λ that maximizes the leave-one-out likelihood.

        Σ is diagonal if channels outnumber the complete rows. No deviation is below `floor`.
        """
        xp, (row_count, channel_count) = get_namespace(residuals, weights), residuals.shape
        correlated &= channel_count <= min(row_count, MAX_CORRELATED_CHANNELS)
        complete = weights.min(axis=1, keepdims=True)
        has_enough_rows = correlated & (complete.sum() - parameter_counts.mean() > channel_count)
        weights = xp.where(has_enough_rows, complete, weights)
        dof = sum_rows(weights) - parameter_counts
        variance = sum_rows(weights * residuals**2) / xp.maximum(dof, 1e-3)
        noise = cls.diagonal(xp.sqrt(xp.maximum(variance, floor**2)), dof.mean())
        if channel_count == 1:
            return noise

        counts = weights.max(axis=1)
        if channel_count > MAX_CORRELATED_CHANNELS:
            kept, counts = subsample_rows(counts, min(row_count, MAX_CORRELATED_CHANNELS))
            residuals, weights = residuals[kept], weights[kept]
        scores = xp.where(weights > 0, residuals, 0.0)
        scores /= xp.sqrt(replace_zeros(compute_weighted_mean(scores**2, counts[:, None])))
        factor = scores * xp.sqrt(counts / replace_zeros(counts.sum()))[:, None]
        if channel_count > MAX_CORRELATED_CHANNELS:
            return noise._with_factor(factor, xp.minimum(noise.dof, counts.sum()))

        identity = xp.eye(channel_count, dtype=bool)
        observed = xp.where(identity, 1.0, factor.T @ factor)
        eigenvalues, axes = linalg.eigh(observed)
        eigenvalues = xp.maximum(eigenvalues, 0.0)
        if not correlated:
            return noise._with_factor(xp.sqrt(eigenvalues)[:, None] * axes.T, noise.dof)
        shrinkage = xp.where(
            has_enough_rows, _select_shrinkage(eigenvalues, scores @ axes, counts), 1.0
        )
        shrunk = (1 - shrinkage) * eigenvalues + shrinkage
        factor = xp.sqrt(xp.where(has_enough_rows, shrunk, eigenvalues))[:, None] * axes.T
        correlation = xp.where(identity, 1.0, (1 - shrinkage) * observed)
        noise = noise._with_factor(factor, noise.dof)
        return replace(
            noise,
            correlation=correlation,
            precision=linalg.invert(correlation) / xp.outer(noise.deviation, noise.deviation),
            shrinkage=shrinkage,
            estimated_fraction=xp.mean(1 - shrinkage / shrunk),
            redundancy=xp.where(has_enough_rows, 1.0, noise.redundancy),
        )

    def _with_factor(self, factor: Float[AnyArray, "source channel"], dof: Scalar) -> Self:
        """Also sets Satterthwaite's redundancy tr(R²) / m, minus its bias from finite `dof`."""
        xp, count = get_namespace(factor), factor.shape[1]
        redundancy = xp.sum((factor @ factor.T) ** 2) / count - (count - 1) / xp.maximum(dof, 1)
        return replace(self, factor=factor, redundancy=xp.maximum(redundancy, 1.0))

    def propagate(self, gain: Channels) -> Float[AnyArray, "*row"]:
        """gᵀ Σ g, the variance of a linear combination g of the channels."""
        scaled = gain * self.deviation
        sources = scaled @ self.factor.T if self.factor.size else scaled
        return linalg.dot(sources, sources)

    def propagate_scaled(
        self, gain: Float[AnyArray, " channel"], variance_factors: Channels
    ) -> Float[AnyArray, "*row"]:
        """`propagate`, with each channel's variance multiplied by its factor.

        Common noise that `gain` cancels, as between a cell and its reference, stays cancelled.
        """
        variance, terms = self.propagate(gain), (gain * self.deviation) ** 2
        uncorrelated = replace_zeros(terms.sum())
        excess = (variance_factors - 1) @ terms / uncorrelated
        return variance * (1 + excess * get_namespace(variance).minimum(variance / uncorrelated, 1))

    @property
    def uniqueness(self) -> Float[AnyArray, " channel"]:
        """The fraction of each channel's variance that the other channels do not explain."""
        if not self.precision.size:
            return np.ones(len(self.deviation))
        return 1 / (linalg.get_diagonal(self.precision) * self.deviation**2)

    def apply_precision(self, vectors: list[Channels], present: ChannelMask) -> list[Channels]:
        """Σ⁻¹ v for each vector v, over the present channels; the others get 0."""
        return self._call_with_precision(present, lambda apply: apply(vectors))

    def compute_distances(
        self,
        point: Float[Array, " channel"],
        others: Float[Array, "many channel"],
        present: ChannelMask,
    ) -> Float[Array, " many"]:
        """(p − o)ᵀ Σ⁻¹ (p − o), expanded so that a batch of points shares the work on `others`."""
        centre = jnp.nanmean(others, axis=0)
        point, others = point - centre, others - centre[None]

        def expand_square(apply: Callable[[list[Array]], list[Array]]) -> Array:
            for_point, for_others = apply([point, others])
            return for_point @ point - 2 * others @ for_point + linalg.dot(for_others, others)

        return self._call_with_precision(present, expand_square)

    def _call_with_precision[T](
        self, present: ChannelMask, compute: Callable[[Callable[[list], list]], T]
    ) -> T:
        scale = get_namespace(present, self.deviation).where(present, 1 / self.deviation, 0.0)
        if not self.correlation.size:
            return compute(lambda vectors: [vector * scale**2 for vector in vectors])

        def apply_complete(vectors: list[Channels]) -> list[Channels]:
            return [vector @ self.precision for vector in vectors]

        def apply_with_gaps(vectors: list[Array]) -> list[Array]:
            size = len(present)
            matrix = jnp.where(present[:, None] & present[None], self.correlation, jnp.eye(size))
            solved = linalg.solve(matrix, jnp.vstack(vectors) * scale) * scale
            ends = np.cumsum([vector.size // size for vector in vectors])[:-1]
            parts = zip(jnp.split(solved, ends), vectors, strict=True)
            return [part.reshape(vector.shape) for part, vector in parts]

        if isinstance(present, np.ndarray) and present.all():
            return compute(apply_complete)
        # One condition for a whole vmap keeps this a branch: only batches with gaps factorize.
        return jax.lax.cond(
            unvmap_all(present.all()),
            lambda: compute(apply_complete),
            lambda: compute(apply_with_gaps),
        )


def _select_shrinkage(
    eigenvalues: Float[AnyArray, " axis"],
    scores: Float[AnyArray, "row axis"],
    weights: Float[AnyArray, " row"],
) -> Scalar:
    """Leaving out row z turns A into A − a zzᵀ, whose likelihood follows from d = zᵀA⁻¹z."""
    xp = get_namespace(scores, weights)
    count = xp.maximum(weights.sum(), 2.0)
    a = (1 - SHRINKAGES[None]) / (count - 1)
    spectrum = a * count * eigenvalues[:, None] + SHRINKAGES[None]
    deviance = xp.log(spectrum).sum(axis=0)
    chunk_rows = CHUNK_ROWS if xp is np else len(scores)
    for start in range(0, len(scores), chunk_rows):
        rows = slice(start, start + chunk_rows)
        d = scores[rows] ** 2 @ (1 / spectrum)
        determinant_ratio = xp.maximum(1 - a * d, scale_tolerance(1e-12))
        deviance += weights[rows] @ (xp.log(determinant_ratio) + d / determinant_ratio) / count
    return xp.asarray(SHRINKAGES)[find_first_minimum(deviance)]
