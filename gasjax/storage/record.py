"""The provenance and the validation results that are stored with a model."""

import equinox as eqx
import numpy as np
from jaxtyping import Float

from gasjax.core.estimate import Estimate

# The quantile of the held-out misfit above which a reading counts as unusual.
MISFIT_QUANTILE = 0.9


class RowDetails(eqx.Module):
    """Validation results of individual rows. A model file holds them only on request.

    Attributes:
        label_name: The name of the table's index.
        labels: The index label of each row.
        concentrations: The reference concentrations.
        held_out: The estimates of the fits that did not see the row.
        error_fractions: Each row's fraction of the total squared error.
        notes: Notes of the summary that name rows.
    """

    label_name: str
    labels: tuple[int | str, ...]
    concentrations: Float[np.ndarray, "row gas"]
    held_out: Estimate
    error_fractions: Float[np.ndarray, "row gas"]
    notes: tuple[str, ...]


class Record(eqx.Module):
    """How a model was calibrated.

    Attributes:
        method: The name of the method.
        row_count: The number of calibration rows; 0 for a model that needs no calibration.
        fold_description: How the rows were held out.
        scores: The fields of `Scores` for each target.
        ranges: The minimum and maximum of each target, then of each condition.
        notes: Notes of the summary.
        candidates: The methods that `auto` compared.
        candidate_scores: The held-out error of each candidate, then its ensemble weight.
        reference_misfit: The median and `MISFIT_QUANTILE` of the held-out misfit, and its count.
        row_details: None if the model has no rows, or was saved without them.
    """

    method: str
    row_count: int
    fold_description: str
    scores: Float[np.ndarray, "gas score"]
    ranges: Float[np.ndarray, "column 2"]
    notes: tuple[str, ...]
    candidates: tuple[str, ...]
    candidate_scores: Float[np.ndarray, "2 candidate gas"]
    reference_misfit: Float[np.ndarray, "3"]
    row_details: RowDetails | None
