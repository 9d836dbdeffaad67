"""Reasons why a calibrator refuses samples."""

import numpy as np
from jaxtyping import Float

from gasjax.core.cross_fitting import FitContext
from gasjax.core.samples import Samples
from gasjax.errors import InputError, format_names


def check_separable(samples: Samples, context: FitContext) -> None:
    """A forward model needs targets and conditions that are not collinear."""
    names = (*context.targets, *samples.conditions)
    inputs = np.column_stack([samples.concentrations, *samples.conditions.values()])
    inputs = inputs[np.isfinite(inputs).all(axis=1)]
    if len(inputs) <= len(names):
        raise InputError(
            f"Too few rows have a value in each of {format_names(names)}: {len(inputs)}."
        )
    standardized = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-300)
    _, singular_values, directions = np.linalg.svd(standardized, full_matrices=False)
    if singular_values[-1] < 1e-6 * singular_values[0]:
        collinear = [name for name, x in zip(names, directions[-1], strict=True) if abs(x) > 1e-3]
        raise InputError(
            f"The columns {format_names(collinear)} always change together, so their effects "
            "cannot be told apart. Add mixtures that vary them separately, or leave one out."
        )


def check_not_logarithms(c: Float[np.ndarray, "row gas"], targets: tuple[str, ...]) -> None:
    for name, column in zip(targets, c.T, strict=True):
        if np.sum(column < 0) > np.sum(column > 0):
            raise InputError(
                f"Most values of {name!r} are negative. If they are logarithms, give the "
                "concentrations themselves: this method takes the logarithm."
            )


def check_levels(samples: Samples, min_levels: int, context: FitContext) -> None:
    """Fewer levels suffice only if a fold holds one out whole, and so tests between them."""
    for name, column in zip(context.targets, samples.concentrations.T, strict=True):
        levels = np.unique(column[np.isfinite(column)])
        if len(levels) >= min_levels:
            continue
        train, test = samples.folds.splits()
        is_at_level = (column == levels[1:-1, None]).T
        if samples.folds.forward or not np.any((test @ is_at_level) & ~(train @ is_at_level)):
            raise InputError(
                f"Target {name!r} has only {len(levels)} different values, and {context.method} "
                f"needs {min_levels}: it would learn them as steps, and be wrong between them. Use "
                "a law, such as linear or power-law, or add mixtures."
            )
