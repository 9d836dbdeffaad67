"""Build the `Record` and the probe readings of a model."""

import jax
import numpy as np
from jaxtyping import Float, Int

from gasjax.api.job import Job
from gasjax.errors import format_names
from gasjax.storage.record import MISFIT_QUANTILE, Record, RowDetails
from gasjax.validation.cross_validation import (
    ValidationResult,
    find_rejected_rows,
    find_tested_cells,
    get_scale_function,
)
from gasjax.validation.scores import Scores

MAX_DETAIL_ROWS = 2000
WORST_ROW_COUNT = 10
PROBE_COUNT = 8


def build_record(
    method: str,
    job: Job,
    result: ValidationResult,
    ranges: Float[np.ndarray, "column 2"],
    notes: list[str],
) -> Record:
    misfits = np.asarray(result.held_out.misfit)
    misfits = misfits[np.isfinite(misfits)]
    quantiles = np.quantile(misfits, [0.5, MISFIT_QUANTILE]) if len(misfits) else np.full(2, np.nan)
    return Record(
        method=method,
        row_count=len(job.samples.weights),
        fold_description=job.fold_description + ("; errors in log10" if result.axis else ""),
        scores=np.array(result.scores),
        ranges=ranges,
        notes=tuple(notes),
        candidates=result.selection.names,
        candidate_scores=np.stack([result.selection.errors, result.selection.weights]),
        reference_misfit=np.append(quantiles, len(misfits)),
        row_details=_build_row_details(job, result),
    )


def build_uncalibrated_record(
    method: str, ranges: Float[np.ndarray, "column 2"], gas_count: int
) -> Record:
    """The record of a model whose noise is known, so that its misfit is about 1 by definition."""
    return Record(
        method=method,
        row_count=0,
        fold_description="",
        scores=np.array([Scores.empty()] * gas_count),
        ranges=ranges,
        notes=(),
        candidates=(),
        candidate_scores=np.zeros((2, 0, gas_count)),
        reference_misfit=np.array([1.0, 2.0, 1e6]),
        row_details=None,
    )


def build_probes(inputs: Float[np.ndarray, "row input"]) -> Float[np.ndarray, "probe input"]:
    """Weighted means of all rows, with weights that are linear in the row index.

    They are plausible readings, and reveal only two averages of the table.
    """
    slopes = np.linspace(-0.9, 0.9, PROBE_COUNT)[:, None]
    positions, is_present = np.linspace(-1, 1, len(inputs)), np.isfinite(inputs)
    values = np.where(is_present, inputs, 0.0)
    counts = is_present.sum(axis=0) + slopes * (positions @ is_present)
    return (values.sum(axis=0) + slopes * (positions @ values)) / np.where(counts, counts, np.nan)


def _build_row_details(job: Job, result: ValidationResult) -> RowDetails:
    concentrations, scale = np.asarray(job.samples.concentrations), get_scale_function(result.axis)
    is_tested = find_tested_cells(job.samples)
    squares = np.nan_to_num((scale(result.held_out.value) - scale(concentrations)) ** 2) * is_tested
    rows = _select_detail_rows(np.flatnonzero(is_tested.any(axis=1)), squares)
    rows = rows[np.argsort(job.row_indices[rows])]
    is_rejected = find_rejected_rows(job.samples)
    rejected = job.table.index[np.sort(job.row_indices[is_rejected])].tolist()
    return RowDetails(
        label_name=str(job.table.index.name or "row"),
        labels=tuple(
            label if isinstance(label, int) else str(label)
            for label in job.table.index[job.row_indices[rows]].tolist()
        ),
        concentrations=concentrations[rows],
        held_out=jax.tree.map(lambda column: np.asarray(column)[rows], result.held_out),
        error_fractions=squares[rows] / (squares.sum(axis=0) + 1e-300),
        notes=(f"Rows set aside: {format_names(rejected)}.",) if rejected else (),
    )


def _select_detail_rows(
    rows: Int[np.ndarray, " row"], squared_errors: Float[np.ndarray, "all gas"]
) -> Int[np.ndarray, " kept"]:
    """All `rows` or, of a long table, an even subsample and those with the largest errors."""
    if len(rows) <= MAX_DETAIL_ROWS:
        return rows
    worst = np.argpartition(-squared_errors, WORST_ROW_COUNT, axis=0)[:WORST_ROW_COUNT]
    return np.union1d(rows[np.linspace(0, len(rows) - 1, MAX_DETAIL_ROWS).astype(int)], worst)
