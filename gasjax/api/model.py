"""A fitted calibration whose inputs and outputs are named columns."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Float

from gasjax.api import analysis
from gasjax.api.checks import check_values
from gasjax.api.conditions import check_temperatures
from gasjax.api.drift import detect_drift, select_references
from gasjax.api.predictions import build_prediction_frame, estimate_replicates
from gasjax.api.provenance import build_probes
from gasjax.api.summary import Summary, build_summary
from gasjax.core.estimate import Estimate
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.errors import InputError, check_level
from gasjax.io.columns import Table, as_table, extract_numbers, get_column, require_filled
from gasjax.io.names import Name
from gasjax.runtime.devices import DeviceOption, use_device
from gasjax.runtime.precision import in_float64
from gasjax.runtime.progress import is_interactive, reserve_step, show_progress
from gasjax.runtime.pytrees import to_numpy
from gasjax.storage.record import Record
from gasjax.transfer.recalibration import recalibrate

KIND = "calibration"
# A long table is converted and estimated in chunks, so that it is never copied whole.
CHUNK_CELLS, MIN_CHUNK_ROWS = 2**22, 2**14
MIN_PROGRESS_ROWS = 1000
RECALIBRATION_NOTE = "Recalibrated since validation, in offset"

type Inputs = Float[np.ndarray, "row *replicate channel+condition"]


class Model(eqx.Module):
    """A calibration, as `calibrate` and `load` return it.

    Args:
        fitted: The calibrator of the array API.
        targets: The names of the concentration columns.
        sensors: The names of the reading columns.
        conditions: The names of the condition columns.
        record: The validation results, which `summary` presents.
        probes: A few synthetic readings, whose estimates a saved file must reproduce.
    """

    fitted: AbstractFittedCalibrator
    targets: tuple[str, ...]
    sensors: tuple[str, ...]
    conditions: tuple[str, ...]
    record: Record
    probes: Float[np.ndarray, "probe channel+condition"]

    def predict(
        self,
        table: Table,
        level: float = 0.95,
        *,
        replicates: Name | None = None,
        device: DeviceOption = None,
    ) -> pd.DataFrame:
        """Estimate the concentrations of each row.

        Args:
            table: The sensors and conditions. An array has the columns of the calibration's array,
                or just those.
            level: The coverage probability of the intervals, in (0, 1).
            replicates: A column whose equal values mark replicates of one sample. They are pooled,
                and each of their rows gets the result.
            device: `"cpu"`, `"gpu"` or a `jax.Device`. By default, only large tables use a GPU.

        Returns:
            Each target with its `_low` and `_high`, and a `status`, with the index of `table`.

        Raises:
            InputError: If a column is missing or holds text, or `level` is invalid.
        """
        check_level(level)
        table = as_table(table, self.sensors + self.conditions)
        shows_progress = len(table) >= MIN_PROGRESS_ROWS and is_interactive()
        cell_count = len(table) * len(self.sensors)
        with use_device(device, cell_count), show_progress("predict", shows_progress):
            if replicates is None:
                estimates: Iterable[Estimate] = self._estimate_chunks(table, level)
            else:
                inputs = extract_numbers(table, self.sensors + self.conditions)
                self._check_conditions(inputs[:, len(self.sensors) :], table)
                samples = pd.factorize(require_filled(get_column(table, replicates), "sample"))[0]
                estimates = [
                    estimate_replicates(lambda x: self._estimate(x, level), inputs, samples)
                ]
            return build_prediction_frame(estimates, self.targets, table.index)

    def drift(self, table: Table, window: int | str | None = None) -> pd.DataFrame:
        """Test whether the readings still resemble the calibration's. It needs no reference.

        Args:
            table: The sensors and conditions.
            window: A number of rows, or a column whose values group them. By default, all rows.

        Returns:
            For each window, the median `misfit` relative to the calibration's, the fraction of
            `unusual` rows, and whether it has `drifted`.

        Raises:
            InputError: If the model has no more sensors than gases.
        """
        table = as_table(table, self.sensors + self.conditions)
        misfit = np.concatenate([chunk.misfit for chunk in self._estimate_chunks(table, 0.95)])
        return detect_drift(misfit, self.record.reference_misfit, table, window)

    @in_float64
    def recalibrate(self, references: Table, gain: bool = False) -> "Model":
        """Correct the model for drift, replacing any earlier correction.

        Args:
            references: A few rows with the targets, sensors and conditions.
            gain: Whether to correct the gain as well as the offset, which needs three rows.

        Returns:
            A new model that agrees with the references.

        Raises:
            InputError: If the references are too few, or give an implausible gain.
        """
        names = self.targets + self.sensors + self.conditions
        table = as_table(references, names)
        ends = np.cumsum([len(self.targets), len(self.sensors)])
        c, y, t = np.split(extract_numbers(table, names), ends, axis=1)
        check_values(c, self.targets, table)
        self._check_conditions(t, table)
        conditions = dict(zip(self.conditions, t.T, strict=True))
        samples = select_references(c, y, conditions, self.targets, gain)
        with use_device(None, y.size), np.errstate(all="ignore"):
            fitted = to_numpy(recalibrate(self.fitted, samples, gain))
        note = (
            f"{RECALIBRATION_NOTE}{' and gain' * gain}, from {len(samples.weights)} reference rows."
        )
        notes = (*(n for n in self.record.notes if not n.startswith(RECALIBRATION_NOTE)), note)
        return replace(self, fitted=fitted, record=replace(self.record, notes=notes))

    limits = analysis.limits
    cross_sensitivities = analysis.cross_sensitivities
    best_errors = analysis.best_errors
    best_sensors = analysis.best_sensors
    next_mixtures = analysis.next_mixtures

    def summary(self) -> Summary:
        """Summarize the calibration.

        Returns:
            The validation errors, the calibrated range, and the parameters with their errors.
        """
        parameters = self.fitted.report_parameters()
        return build_summary(self.record, parameters, self.targets, self.sensors, self.conditions)

    def save(self, path: str | os.PathLike[str], *, include_rows: bool = False) -> None:
        """Write the model to one file, atomically.

        By default the file has no row labels, and only the calibration data that the method
        predicts with. `svr` and `rbf` keep readings as their centres, and `local-linear` keeps
        its rows above three inputs; `auto` does so where it chose one of these. Inverted nonlinear
        models keep up to 16 mixtures for each gas, without readings, as starting points.

        Args:
            path: The file to write.
            include_rows: Also store the labels, reference concentrations and held-out estimates of
                up to 2,000 rows, which `worst_rows` and the report's held-out figures need.

        Raises:
            InputError: If the file cannot be written, or the model exceeds 2 GiB.
        """
        from gasjax.storage.archive import write_archive

        contents = {
            "kind": KIND,
            "fitted": self.fitted,
            "targets": self.targets,
            "sensors": self.sensors,
            "conditions": self.conditions,
            "record": self.record if include_rows else replace(self.record, row_details=None),
            "probes": self.probes,
            "probe_estimates": self._estimate_probes(),
        }
        write_archive(path, contents)

    def __repr__(self) -> str:
        return (summary := self.summary()).format_text(summary.select_overview())

    def _repr_html_(self) -> str:
        return (summary := self.summary()).format_html(summary.select_overview())

    def _check_conditions(
        self, values: Float[np.ndarray, "row condition"], table: pd.DataFrame
    ) -> None:
        if self.conditions:
            conditions = dict(zip(self.conditions, values.T, strict=True))
            check_temperatures(self.fitted, conditions, table, calibrating=False)

    def _estimate_chunks(self, table: pd.DataFrame, level: float) -> Iterator[Estimate]:
        names = self.sensors + self.conditions
        max_rows = max(CHUNK_CELLS // (len(names) + 4 * len(self.targets)), MIN_CHUNK_ROWS)
        chunk_count = max(-(-len(table) // max_rows), 1)
        edges = [len(table) * index // chunk_count for index in range(chunk_count + 1)]
        conditions = np.empty((len(table), len(self.conditions)))
        for index, (start, stop) in enumerate(itertools.pairwise(edges)):
            inputs = extract_numbers(table.iloc[start:stop] if chunk_count > 1 else table, names)
            conditions[start:stop] = inputs[:, len(self.sensors) :]
            if stop == len(table):
                self._check_conditions(conditions, table)
            with reserve_step(1 / (chunk_count - index)):
                estimate = self._estimate(inputs, level)
            yield estimate

    @in_float64
    def _estimate(self, inputs: Inputs, level: float) -> Estimate:
        responses, values = inputs[..., : len(self.sensors)], inputs[..., len(self.sensors) :]
        if inputs.ndim == 3:
            values = np.ma.masked_invalid(values).mean(axis=1).filled(np.nan)
        conditions = dict(zip(self.conditions, values.T, strict=True))
        return self.fitted.estimate_many(responses, conditions, level)

    def _estimate_probes(self) -> Float[np.ndarray, "3 probe gas"]:
        estimate = self._estimate(self.probes, 0.95)
        return np.stack([estimate.value, estimate.low, estimate.high])


def load(path: str | os.PathLike[str], types: Iterable[type] = ()) -> Model:
    """Read a model that any release has saved. Nothing in the file is run.

    Args:
        path: The model file.
        types: Your own classes in the model, such as a law.

    Returns:
        The model.

    Raises:
        InputError: If the file is damaged, needs a class that is not in `types`, is of a newer
            format, or no longer gives the estimates that it was saved with.
    """
    from gasjax.storage.archive import read_archive, translate_errors  # it imports every model

    types = tuple(types)
    with translate_errors(path), np.errstate(invalid="ignore"):
        contents = read_archive(path, types)
        if contents["kind"] != KIND:
            raise InputError(f"{path} holds a model of kind={contents['kind']!r}. Upgrade gasjax.")
        names = "fitted", "targets", "sensors", "conditions", "record", "probes"
        model, saved = Model(*(contents[name] for name in names)), contents["probe_estimates"]
        model.summary()  # a damaged record must fail here, not later
        spans = np.diff(model.record.ranges[: len(model.targets)]).T
        # Another device or JAX version may end a search a small part of the interval away.
        tolerance = 0.02 * (saved[2] - saved[1]) + 1e-6 * spans
        current = model._estimate_probes()
        differs = (np.abs(current - saved) > tolerance) | (np.isnan(current) != np.isnan(saved))
    if differs.any():
        changed = f"{', '.join(cls.__name__ for cls in types)} has changed since" if types else ""
        raise InputError(
            f"{path} no longer gives the estimates that it was saved with: "
            f"{changed or 'this gasjax or device computes others'}."
        )
    if contents.get("probes_are_rows"):  # as in format 1; a later save must not copy them
        return replace(model, probes=build_probes(model.probes))
    return model
