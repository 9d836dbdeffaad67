"""From a table of known mixtures to a model."""

import warnings
from collections.abc import Iterator

import numpy as np

from gasjax.api.conditions import describe_assumptions
from gasjax.api.job import Job, TimeColumns, prepare_job
from gasjax.api.model import Model
from gasjax.api.options import resolve_method
from gasjax.api.provenance import build_probes, build_record
from gasjax.core.calibrator import AbstractCalibrator
from gasjax.core.estimate import Status
from gasjax.core.samples import Samples
from gasjax.io.columns import Table
from gasjax.io.names import Name, Names
from gasjax.laws.temperature import Temperature
from gasjax.runtime.devices import DeviceOption, use_device
from gasjax.runtime.precision import in_float64
from gasjax.runtime.progress import show_progress
from gasjax.validation.cross_validation import (
    ValidationResult,
    cross_validate,
    find_rejected_rows,
    get_scale_function,
)
from gasjax.validation.robust import compute_robust_weights


@in_float64
def calibrate(
    table: Table,
    targets: Names,
    sensors: Names,
    conditions: Names = (),
    *,
    method: str | AbstractCalibrator = "auto",
    time: TimeColumns = None,
    groups: Name | None = None,
    temperature: Temperature | None = None,
    log: bool | None = None,
    robust: bool = False,
    seed: int = 0,
    progress: bool = True,
    device: DeviceOption = None,
) -> Model:
    """Fit a method to known mixtures, and validate it on rows that it has not seen.

    Args:
        table: A DataFrame, or an array whose columns are numbered from 0.
        targets: The columns of reference concentrations.
        sensors: The columns of readings: names, a range such as `"s1:s16"`, or a pattern such as
            `"s*"`.
        conditions: Columns that are also known when predicting, such as temperature.
        method: A name in `METHODS`, or a calibrator.
        time: The time column, or a date column and a time column. Validation then predicts each
            period from earlier ones.
        groups: A column whose groups validation holds out whole. It takes precedence over `time`.
        temperature: For a law such as `ndir`, the condition that is the temperature, and its unit.
            By default it is the only condition, in Celsius.
        log: Whether to put the method on a `LogScale`. By default `electrode` is, and so are `auto`
            and `svr` for targets that span decades.
        robust: Whether to give failed exposures little or no weight.
        seed: The seed of random starts.
        progress: Whether to show a progress bar once the fit has taken two seconds.
        device: `"cpu"`, `"gpu"` or a `jax.Device`. By default, only large tables use a GPU.

    Returns:
        The model, with its validation results.

    Raises:
        InputError: If the table or an option cannot be used. The message names the cause.
    """
    resolved = resolve_method(method, temperature)
    job = prepare_job(table, (targets, sensors, conditions), time, groups, resolved)
    calibrator, context = job.bind_method(resolved, log, seed)

    def validate(samples: Samples) -> ValidationResult:
        return cross_validate(calibrator, samples, context)

    samples = job.samples
    with use_device(device, samples.responses.size), show_progress(resolved.name, progress):
        if robust:
            samples = samples.reweight(compute_robust_weights(validate, samples))
            job = job._replace(samples=samples)
        result = validate(samples)

    notes = [*job.notes, *_collect_warnings(result, job)]
    for note in notes:
        warnings.warn(note, stacklevel=3)
    notes += [*_collect_notes(result, job), *describe_assumptions(result.fitted, job.conditions)]
    columns = [samples.conditions[name] for name in job.conditions]
    references = np.column_stack([samples.concentrations, *columns])[samples.weights > 0]
    ranges = np.column_stack([np.nanmin(references, axis=0), np.nanmax(references, axis=0)])
    record = build_record(resolved.name, job, result, ranges, notes)
    probes = build_probes(np.column_stack([samples.responses, *columns]))
    return Model(result.fitted, job.targets, job.sensors, job.conditions, record, probes)


def _collect_warnings(result: ValidationResult, job: Job) -> Iterator[str]:
    if status := Status(int(result.fitted.status)):
        yield f"The fit ended as: {status.words}."
    deviations = np.nanstd(get_scale_function(result.axis)(job.samples.concentrations), axis=0)
    for name, score, deviation in zip(job.targets, result.scores, deviations, strict=True):
        if np.isnan(score.rmse):
            yield f"There are too few rows to hold any out, so {name!r} is not validated."
        elif score.rmse > 0.95 * deviation:
            yield f"Validation does not show that {name!r} is predicted better than by its mean."


def _collect_notes(result: ValidationResult, job: Job) -> Iterator[str]:
    names, _, weights, forward_name = result.selection
    for target, score, column in zip(job.targets, result.scores, weights.T, strict=True):
        if members := [name for name, weight in zip(names, column, strict=True) if weight]:
            others = f"the mean of {', '.join(members[:-1])} and " if len(members) > 1 else ""
            yield f"For {target!r}, auto chose {others}{members[-1]}."
        if score.widening > 1.01:
            yield (
                f"The intervals of {target!r} held too few of the held-out rows, so they were made "
                f"{score.widening:.2f} times as wide."
            )
    if forward_name and weights[names.index(forward_name)].min() < 1:
        yield f"Response curves and array design use {forward_name}."
    if (is_rejected := find_rejected_rows(job.samples)).any():
        yield (
            f"The robust fit set {is_rejected.sum()} of {len(is_rejected)} rows aside, and the "
            "intervals are not for rows like them."
        )
