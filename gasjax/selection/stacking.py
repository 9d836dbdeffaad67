"""Select or average validated calibrators."""

import functools
import operator

import numpy as np
from jaxtyping import Bool, Float, Int

from gasjax.core.cross_fitting import CrossFit, Selection
from gasjax.core.log_axis import LogAxis
from gasjax.core.samples import Samples
from gasjax.selection.ensemble import FittedEnsemble, average_estimates
from gasjax.validation.cross_validation import (
    ValidationResult,
    find_rejected_rows,
    find_tested_cells,
    get_scale_function,
)
from gasjax.validation.scores import compute_paired_t_statistic

MAX_MEMBERS = 3
MIN_ROWS_TO_AVERAGE = 20
# A simpler option ties if its loss exceeds the best by less than the first fraction or, where the
# difference is not significant, by less than the second. That one grows if rows are few.
NEGLIGIBLE_EXCESS, INSIGNIFICANT_EXCESS = 0.01, 0.03
# A common outlier exceeds this many median errors under every candidate. Such rows are left out
# unless they are more than this fraction of all.
OUTLIER_MEDIANS, MAX_OUTLIER_FRACTION = 10.0, 0.03

type Blocks = Int[np.ndarray, " row"]


def select_candidates(
    candidates: dict[str, ValidationResult], samples: Samples, axis: LogAxis | None
) -> CrossFit[FittedEnsemble]:
    """For each gas, one of the `candidates`, which come simplest first, or a mean of the best.

    Each block is estimated with the weights that the other blocks select, so the scores are honest.
    """
    names, results = tuple(candidates), list(candidates.values())
    blocks, forward = samples.folds.labels, samples.folds.forward
    errors = _compute_errors(results, samples, axis)

    def compute_weights(rows: Bool[np.ndarray, " row"]) -> Float[np.ndarray, "candidate gas"]:
        return np.transpose([select_weights(gas[:, rows], blocks[rows], forward) for gas in errors])

    weights = compute_weights(np.ones(len(blocks), bool))
    by_block = np.stack([compute_weights(blocks != b) for b in range(samples.folds.blocks)], axis=1)
    trials = average_estimates([result.trials for result in results], by_block[:, None, blocks])
    losses = _compute_selection_loss(errors, blocks, forward).T
    # The members' errors partly cancel, so the mean of their intervals is scaled by the ratio of
    # the ensemble's loss to their mean loss.
    ensemble_loss = _compute_selection_loss(
        np.einsum("cg,gcr->gr", weights, errors), blocks, forward
    )
    loss_ratio = np.nan_to_num(ensemble_loss / (np.sum(weights * losses, axis=0) + 1e-300), nan=1.0)
    interval_factors = np.where(weights.max(axis=0) < 1, loss_ratio, 1.0)
    members = np.flatnonzero(weights.any(axis=1))
    ranking = np.argsort(np.sum(np.log(losses + 1e-300), axis=1), kind="stable")
    forward_name = next((names[i] for i in ranking if results[i].fitted.forward is not None), None)
    fitted = FittedEnsemble(
        tuple(results[i].fitted for i in members),
        tuple(names[i] for i in members),
        weights[members],
        interval_factors,
        candidates[forward_name].fitted if forward_name else None,
        status=functools.reduce(operator.or_, (results[i].fitted.status for i in members)),
        condition_names=results[0].fitted.condition_names,
    )
    selection = Selection(names, losses, weights, forward_name)
    return CrossFit(fitted, trials.widen(interval_factors), True, axis, selection)


def select_weights(
    errors: Float[np.ndarray, "candidate row"], blocks: Blocks, forward: bool
) -> Float[np.ndarray, " candidate"]:
    """The first option that ties with the best: each candidate alone, then means of the best."""
    singles, row_count = np.eye(len(errors)), max(int(np.isfinite(errors[0]).sum()), 1)
    ranked = singles[np.argsort(_compute_selection_loss(errors, blocks, forward), kind="stable")]
    max_members = min(MAX_MEMBERS, len(errors)) if row_count >= MIN_ROWS_TO_AVERAGE else 1
    options = np.vstack([singles, *(ranked[:n].mean(axis=0) for n in range(2, max_members + 1))])
    option_errors = options @ errors
    losses = _compute_selection_loss(option_errors, blocks, forward)
    best, margin = np.argmin(losses), max(INSIGNIFICANT_EXCESS, 0.5 / np.sqrt(row_count))
    for index in np.flatnonzero(losses <= (1 + margin) * losses[best]):
        t_statistic, _ = compute_paired_t_statistic(
            option_errors[best], option_errors[index], blocks
        )
        if t_statistic < 1 or losses[index] <= (1 + NEGLIGIBLE_EXCESS) * losses[best]:
            return options[index]
    return options[best]


def _compute_errors(
    results: list[ValidationResult], samples: Samples, axis: LogAxis | None
) -> Float[np.ndarray, "gas candidate row"]:
    """NaN for rows that are not scored. A missing estimate is an error of the whole range."""
    scale = get_scale_function(axis)
    is_scored = find_tested_cells(samples) & ~find_rejected_rows(samples)[:, None]
    references = scale(samples.concentrations)
    # A few gaps should not rule out the methods that need every sensor.
    is_complete = np.isfinite(samples.responses).all(axis=1, keepdims=True)
    is_scored &= is_complete | (is_complete.mean() < 0.5)
    span = np.nanmax(references, axis=0) - np.nanmin(references, axis=0)
    values = np.stack([result.held_out.value for result in results])
    errors = scale(values if axis is None else np.maximum(values, 0)) - references
    errors = np.where(np.isnan(errors), span, np.clip(errors, -100 * span, 100 * span))
    errors = np.where(abs(errors) < 1e-9 * span, 1e-9 * span, errors)  # rounding is a tie
    # Nor should a few failed exposures decide the selection. In a recording, such rows are more
    # likely a real event, which is the best test of a candidate.
    for gas in np.flatnonzero(is_scored.any(axis=0) & (not samples.folds.forward)):
        rows = np.flatnonzero(is_scored[:, gas])
        sizes = abs(errors[:, rows, gas])
        is_common_outlier = sizes.min(axis=0) > OUTLIER_MEDIANS * np.median(sizes, axis=1).min()
        if is_common_outlier.sum() <= MAX_OUTLIER_FRACTION * len(rows):
            is_scored[rows[is_common_outlier], gas] = False
    return np.where(is_scored, errors, np.nan).transpose(2, 0, 1)


def _compute_selection_loss(
    errors: Float[np.ndarray, "*many row"], blocks: Blocks, forward: bool
) -> Float[np.ndarray, "*many"]:
    """The RMSE or, forward in time, a weighted geometric mean of the periods' RMSEs.

    A period's weight is the number of blocks that trained for it, as the final fit has them all.
    Pooled, the first periods would dominate, and rule out any method that needs more rows.
    """
    periods = np.unique(blocks)
    masks = periods[:, None] == blocks[None] if forward else np.ones((1, len(blocks)), bool)
    counts = 1.0 * np.isfinite(errors) @ masks.T
    mean_squares = np.nan_to_num(errors) ** 2 @ masks.T / np.maximum(counts, 1)
    weights = (counts > 0) * (periods if forward else 1)
    log_sum = np.sum(weights * np.log(mean_squares + 1e-300), axis=-1)
    return np.exp(log_sum / np.maximum(weights.sum(axis=-1), 1) / 2)
