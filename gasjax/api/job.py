"""Convert a table to samples, once, for `calibrate`, `compare` and the scikit-learn regressor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from gasjax.api import checks
from gasjax.api.conditions import check_temperatures
from gasjax.api.folding import choose_folds
from gasjax.api.options import Method, apply_log_option
from gasjax.core.calibrator import AbstractCalibrator
from gasjax.core.cross_fitting import FitContext
from gasjax.core.fitting import build_raw_key
from gasjax.core.samples import Samples
from gasjax.errors import check_seed, format_names
from gasjax.io.columns import Table, as_table, extract_numbers, get_column, resolve_roles
from gasjax.io.names import Name, Names, as_names
from gasjax.selection.auto import Auto
from gasjax.validation.cross_validation import check_row_count

type TimeColumns = Name | Sequence[Name] | None


class Job(NamedTuple):
    """The usable rows of a table, in the order in which they are fitted.

    Attributes:
        table: The whole table, for row labels and error messages.
        all_conditions: The condition columns of the whole table.
        row_indices: The index in `table` of each row of `samples`.
        notes: What was left out, as sentences.
    """

    samples: Samples
    targets: tuple[str, ...]
    sensors: tuple[str, ...]
    conditions: tuple[str, ...]
    table: pd.DataFrame
    all_conditions: dict[str, Float[np.ndarray, " table_row"]]
    row_indices: Int[np.ndarray, " row"]
    fold_description: str
    notes: list[str]

    def bind_method(
        self, method: Method, log: bool | None, seed: int
    ) -> tuple[AbstractCalibrator, FitContext]:
        """The calibrator as it is fitted to this job, and the context of that fit."""
        check_seed(seed)
        check_temperatures(method.calibrator, self.all_conditions, self.table, calibrating=True)
        calibrator = apply_log_option(method, log, self.samples.concentrations)
        return calibrator, FitContext(build_raw_key(seed), method.name, self.targets)


def build_generic_method(name: str) -> Method:
    """For `prepare_job`: a method that accepts every row and column that any method can use."""
    return Method(Auto(), name)


def prepare_job(
    table: Table,
    columns: tuple[Names, Names, Names],
    time: TimeColumns,
    groups: Name | None,
    method: Method,
) -> Job:
    """`columns` are the targets, the sensors and the conditions."""
    table, calibrator = as_table(table), method.calibrator
    time_names = () if time is None else as_names(time)
    targets, sensors, conditions = resolve_roles(table, *columns, (*time_names, groups))
    checks.check_roles(targets, sensors, conditions)
    names = (*targets, *sensors, *conditions)
    cells = extract_numbers(table, names)
    checks.check_values(cells, names, table)
    times = [get_column(table, name) for name in time_names]
    group_labels = None if groups is None else get_column(table, groups)

    c, y, t = np.split(cells, np.cumsum([len(targets), len(sensors)]), axis=1)
    all_conditions = dict(zip(conditions, t.T, strict=True))
    samples = Samples(c, y, all_conditions)
    is_usable = calibrator.find_usable_rows(samples)
    notes = _describe_unusable_rows(is_usable, cells, names)
    if notes:
        samples, cells, t = samples.take(is_usable), cells[is_usable], t[is_usable]
        times = [column[is_usable] for column in times]
        group_labels = None if group_labels is None else group_labels[is_usable]
    min_rows = calibrator.rows_needed(samples)
    check_row_count(len(cells), min_rows, method.name, *notes)
    checks.check_column_counts(cells, names, min_rows, method.name)
    c, y = samples.concentrations, samples.responses
    checks.check_variation("Target", c, targets)
    checks.check_variation("Condition", t, conditions)

    calibrator.check_columns(targets, sensors, conditions)
    is_kept = (
        np.asarray(np.nanmin(y, axis=0) < np.nanmax(y, axis=0)) | calibrator.has_fixed_channels
    )
    constant = [name for name, kept in zip(sensors, is_kept, strict=True) if not kept]
    checks.check_sensor_count(len(sensors) - len(constant), len(targets), constant)
    if constant:
        sensors, y = tuple(name for name in sensors if name not in constant), y[:, is_kept]
        notes.append(f"Sensors that never change were left out: {format_names(constant)}.")

    # The folds must not depend on the order in which the columns were named.
    by_name = Samples(c[:, np.argsort(targets)], y[:, np.argsort(sensors)], samples.conditions)
    order, folds, description = choose_folds(by_name, times, group_labels)
    ordered = {name: column[order] for name, column in samples.conditions.items()}
    return Job(
        Samples(c[order], y[order], ordered, folds=folds),
        targets,
        sensors,
        conditions,
        table,
        all_conditions,
        np.flatnonzero(is_usable)[order],
        description,
        notes,
    )


def _describe_unusable_rows(
    is_usable: Bool[np.ndarray, " row"],
    cells: Float[np.ndarray, "row column"],
    names: tuple[str, ...],
) -> list[str]:
    if is_usable.all():
        return []
    has_gaps = np.isnan(cells[~is_usable]).any(axis=0)
    columns = [name for name, has_gap in zip(names, has_gaps, strict=True) if has_gap]
    count = f"{(~is_usable).sum()} of {len(is_usable)}"
    return [f"{count} rows could not be used, for empty cells in {format_names(columns)}."]
