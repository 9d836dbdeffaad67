"""Methods side by side, on the same folds."""

import time as clock
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.api.job import Job, TimeColumns, build_generic_method, prepare_job
from gasjax.api.options import METHODS, Method, resolve_method
from gasjax.core.calibrator import AbstractCalibrator
from gasjax.errors import InputError, check_seed
from gasjax.io.columns import Table
from gasjax.io.names import Name, Names
from gasjax.laws.temperature import Temperature
from gasjax.runtime.devices import DeviceOption, use_device
from gasjax.runtime.precision import in_float64
from gasjax.runtime.progress import reserve_step, show_progress
from gasjax.validation.cross_validation import cross_validate, find_tested_cells
from gasjax.validation.scores import compute_paired_t_statistic

BASELINE = "mean (baseline)"
SIGNIFICANCE_LEVEL = 0.05

type MethodOption = str | AbstractCalibrator


class _Outcome(NamedTuple):
    held_out: Float[np.ndarray, "row gas"]
    coverage: list[float]
    seconds: float


@in_float64
def compare(
    table: Table,
    targets: Names,
    sensors: Names,
    conditions: Names = (),
    *,
    methods: str | Iterable[MethodOption] | Mapping[str, MethodOption] | None = None,
    time: TimeColumns = None,
    groups: Name | None = None,
    temperature: Temperature | None = None,
    seed: int = 0,
    progress: bool = True,
    device: DeviceOption = None,
) -> pd.DataFrame:
    """Validate several methods on the same folds. Any tuning happens inside each fold.

    Args:
        table: As for `calibrate`.
        targets: The columns of reference concentrations.
        sensors: The columns of readings.
        conditions: Columns that are also known when predicting.
        methods: Names or calibrators, or a mapping from labels to them. By default, all of
            `METHODS` that suit the table.
        time: As for `calibrate`.
        groups: As for `calibrate`.
        temperature: As for `calibrate`, for the methods that have a temperature.
        seed: The seed of random starts.
        progress: Whether to show a progress bar once the work has taken two seconds.
        device: As for `calibrate`.

    Returns:
        The held-out errors of each target and method, best first. `verdict` is `tie` unless the
        difference from the best is significant, at `p_value`. `attrs` holds a description of the
        `folds`, and `notes`.

    Raises:
        InputError: If the table cannot be used, or a method that was named does not suit it.
    """
    check_seed(seed)
    labelled = _label_methods(list(METHODS) if methods is None else methods, temperature)
    columns = targets, sensors, conditions
    job = prepare_job(table, columns, time, groups, build_generic_method("compare"))
    for note in job.notes:
        warnings.warn(note, stacklevel=3)
    outcomes = {}
    with use_device(device, job.samples.responses.size), show_progress("compare", progress):
        for index, (label, method) in enumerate(labelled.items()):
            with reserve_step(1 / (len(labelled) - index)):
                try:
                    outcomes[label] = _validate_method(method, job, seed)
                except InputError as refusal:
                    if methods is not None:
                        raise
                    job.notes.append(f"{label} was left out. {refusal}")
    outcomes[BASELINE] = _Outcome(_predict_training_means(job), [np.nan] * len(job.targets), 0.0)
    tables = [_build_target_table(job, gas, outcomes) for gas in range(len(job.targets))]
    results = pd.concat(tables, ignore_index=True)
    results.attrs = {"folds": job.fold_description, "notes": job.notes}
    return results


def format_comparison(results: pd.DataFrame) -> str:
    cells = results.to_string(index=False, float_format="{:.3g}".format, na_rep="-")
    notes = (f"Note: {note}" for note in results.attrs["notes"])
    return "\n\n".join([f"Validation: {results.attrs['folds']}", cells, *notes])


def _label_methods(
    methods: str | Iterable | Mapping, temperature: Temperature | None
) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        return {str(k): resolve_method(v, temperature, strict=False) for k, v in methods.items()}
    labelled: dict[str, Method] = {}
    for number, option in enumerate([methods] if isinstance(methods, str) else methods, 1):
        method = resolve_method(option, temperature, strict=False)
        labelled[f"{method.name} #{number}" if method.name in labelled else method.name] = method
    return labelled


def _validate_method(method: Method, job: Job, seed: int) -> _Outcome:
    start = clock.perf_counter()
    calibrator, context = job.bind_method(method, None, seed)
    result = cross_validate(calibrator, job.samples, context)
    coverage = [score.coverage for score in result.scores]
    return _Outcome(result.held_out.value, coverage, clock.perf_counter() - start)


def _predict_training_means(job: Job) -> Float[np.ndarray, "row gas"]:
    c = np.ma.masked_invalid(job.samples.concentrations)
    means = np.full(c.shape, np.nan)
    for train, test in zip(*job.samples.folds.splits(), strict=True):
        means[test] = c[train].mean(axis=0).filled(np.nan)
    return means


def _build_target_table(job: Job, gas: int, outcomes: dict[str, _Outcome]) -> pd.DataFrame:
    from scipy.special import stdtr

    is_tested = find_tested_cells(job.samples)[:, gas]
    truth = job.samples.concentrations[is_tested, gas]
    errors = pd.DataFrame({k: v.held_out[is_tested, gas] - truth for k, v in outcomes.items()})
    rmse = (errors**2).mean() ** 0.5
    table = pd.DataFrame(
        {
            "rmse": rmse,
            "median_error": errors.abs().median(),
            "relative_error": errors[truth != 0].abs().div(abs(truth[truth != 0]), axis=0).median(),
            "bias": errors.mean(),
            "r2": 1 - rmse**2 / truth.var(),
            "coverage": [outcome.coverage[gas] for outcome in outcomes.values()],
            "rows": len(truth),
            "failed": errors.isna().sum(),
            "seconds": [outcome.seconds for outcome in outcomes.values()],
        }
    )
    # A method must not win by failing on difficult rows, so a complete reading that another method
    # estimates counts with the baseline's error.
    is_estimable = errors.drop(columns=BASELINE).notna().to_numpy().any(axis=1)
    is_estimable &= np.isfinite(job.samples.responses[is_tested]).all(axis=1)
    imputed = errors.mask(
        errors.isna().to_numpy() & is_estimable[:, None], errors[BASELINE], axis=0
    )
    table = table.loc[(imputed**2).mean().sort_values(kind="stable").index]
    best, blocks = imputed[table.index[0]].to_numpy(), job.samples.folds.labels[is_tested]
    tests = [
        compute_paired_t_statistic(best, imputed[k].to_numpy(), blocks) for k in table.index[1:]
    ]
    # Two-sided, since the best was selected by these same errors.
    table["p_value"] = [np.nan, *(min(2 * stdtr(dof, -t), 1.0) for t, dof in tests)]
    table["verdict"] = [
        "best",
        *np.where(table["p_value"][1:] < SIGNIFICANCE_LEVEL, "worse", "tie"),
    ]
    table.insert(0, "target", job.targets[gas])
    return table.rename_axis("method").reset_index()
