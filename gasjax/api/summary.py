"""The results of a calibration, as tables, text and HTML."""

import dataclasses
import html
from typing import Any

import numpy as np
import pandas as pd

from gasjax.api.predictions import build_prediction_frame
from gasjax.api.provenance import WORST_ROW_COUNT
from gasjax.core.estimate import Estimate
from gasjax.core.interfaces import Reported
from gasjax.storage.record import Record, RowDetails
from gasjax.validation.scores import Scores

TABLE_FORMAT: dict[str, Any] = {"float_format": "{:.4g}".format, "na_rep": "-", "max_rows": 40}
# A row dominates if its squared error exceeds both this multiple of the mean squared error (3.5
# standard deviations) and this fraction of the total.
DOMINANT_ERROR_RATIO = 12
DOMINANT_ERROR_FRACTION = 0.05


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The validation results and parameters of a model, as `Model.summary` returns them.

    It prints as a report, in a terminal or a notebook. A table that does not apply is empty. After
    `load`, so are `worst_rows`, `known` and `held_out`, unless the model was saved with
    `include_rows=True`.

    Attributes:
        title: The method, the targets, and the numbers of sensors and rows.
        folds: How rows were held out for validation.
        validation: The held-out scores of each target.
        candidates: The held-out `error` and ensemble `weight` of each method that `auto` compared.
        worst_rows: Each target's ten largest held-out errors. `share` is the row's fraction of the
            total squared error.
        known: The reference concentrations of the validated rows; of a table above 2,000 rows, a
            subsample.
        held_out: The held-out estimates for the rows of `known`, with the columns of
            `Model.predict`.
        ranges: The `lowest` and `highest` calibrated value of each target and condition.
        parameters: The `value` and standard `error` of each parameter, by column and name.
        components: The variance contribution of each principal component, and whether it was kept.
        loadings: The correlation of each sensor with each principal component that was kept.
        notes: The warnings and assumptions of the calibration.
    """

    title: str
    folds: str
    validation: pd.DataFrame
    candidates: pd.DataFrame
    worst_rows: pd.DataFrame
    known: pd.DataFrame
    held_out: pd.DataFrame
    ranges: pd.DataFrame
    parameters: pd.DataFrame
    components: pd.DataFrame
    loadings: pd.DataFrame
    notes: tuple[str, ...]

    def select_overview(self) -> dict[str, pd.DataFrame]:
        """The validation and range entries of `sections`."""
        return {
            heading: frame
            for heading, frame in self.sections().items()
            if frame is self.validation or frame is self.ranges
        }

    def sections(self) -> dict[str, pd.DataFrame]:
        """Format the tables of the printed report.

        Returns:
            The tables that have rows, by heading.
        """
        cells = [_format_with_error(value, error) for value, error in self.parameters.to_numpy()]
        parameter_grid = pd.Series(cells, self.parameters.index, dtype=str).unstack(sort=False)
        if parameter_grid.shape[1] > 2 * len(parameter_grid) + 4:
            parameter_grid = parameter_grid.T
        sections = {
            f"Validation ({self.folds}; coverage of the 95% intervals)": self.validation,
            "Candidates (held-out error, and weight in the model)": self.candidates,
            "Rows that dominate the error": self.dominating,
            "Calibrated range": self.ranges,
            "Principal components": self.components,
            "Parameters (± standard error)": parameter_grid.rename_axis(index=None, columns=None),
        }
        return {heading: frame for heading, frame in sections.items() if not frame.empty}

    @property
    def dominating(self) -> pd.DataFrame:
        """The `worst_rows` with over 5% of the total squared error and 12 times its mean."""
        row_counts = self.validation["rows"].reindex(self.worst_rows["target"]).to_numpy()
        threshold = np.maximum(DOMINANT_ERROR_RATIO / row_counts, DOMINANT_ERROR_FRACTION)
        return self.worst_rows[self.worst_rows["share"] > threshold]

    def __repr__(self) -> str:
        return self.format_text(self.sections())

    def _repr_html_(self) -> str:
        return self.format_html(self.sections())

    def format_text(self, sections: dict[str, pd.DataFrame]) -> str:
        tables = [
            f"{heading}\n{frame.to_string(line_width=100, **TABLE_FORMAT)}"
            for heading, frame in sections.items()
        ]
        return "\n\n".join([self.title, *tables, *(f"Note: {note}" for note in self.notes)])

    def format_html(self, sections: dict[str, pd.DataFrame]) -> str:
        tables = [
            f"<p>{html.escape(heading)}</p>{format_html_table(frame)}"
            for heading, frame in sections.items()
        ]
        notes = [f"<p>Note: {html.escape(note)}</p>" for note in self.notes]
        body = "\n".join([f"<p><b>{html.escape(self.title)}</b></p>", *tables, *notes])
        # These classes disable MathJax, which would parse text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def format_html_table(frame: pd.DataFrame) -> str:
    return frame.to_html(border=0, **TABLE_FORMAT)


def build_summary(
    record: Record,
    report: dict[str, dict[str, Reported]],
    targets: tuple[str, ...],
    sensors: tuple[str, ...],
    conditions: tuple[str, ...],
) -> Summary:
    """Build the summary from a model's record and its calibrator's `report_parameters`."""
    details = record.row_details or _build_empty_details(len(targets))
    components, loadings = _build_component_tables(report.get("component", {}), sensors)
    validation = pd.DataFrame(record.scores, list(targets), list(Scores._fields))
    return Summary(
        f"{record.method}: {', '.join(targets)} from {len(sensors)} "
        f"sensor{'s' * (len(sensors) > 1)}, "
        + (
            f"calibrated on {record.row_count} rows"
            if record.row_count
            else "without a calibration"
        ),
        record.fold_description,
        validation.astype({"rows": int, "failed": int})[: len(targets) if record.row_count else 0],
        _build_candidate_table(record, targets),
        *_build_row_tables(details, targets),
        pd.DataFrame(record.ranges, [*targets, *conditions], ["lowest", "highest"]),
        _build_parameter_table(report, targets, sensors, conditions, components),
        components,
        loadings,
        record.notes + details.notes,
    )


def _build_parameter_table(
    report: dict[str, dict[str, Reported]],
    targets: tuple[str, ...],
    sensors: tuple[str, ...],
    conditions: tuple[str, ...],
    components: pd.DataFrame,
) -> pd.DataFrame:
    """A row for each scalar in `report`, except those of discarded principal components."""
    conditions, entries = tuple(sorted(conditions)), {}
    discarded = set() if components.empty else set(components.index[~components["kept"]])
    for axis in (axis for axis in report if axis != "component"):
        outputs, inputs = (sensors, targets) if axis == "channel" else (targets, sensors)
        outputs = ("tuned",) if axis == "setting" else outputs
        axis_labels = {
            "gas": targets,
            "further gas": targets[1:],
            "condition": conditions,
            "input": inputs + conditions,
            "component": (*components.index, *conditions),
        }
        for row, output in enumerate(outputs):
            for name, (value, error, per) in report[axis].items():
                values = np.asarray(value, float)[row]
                errors = np.full(values.shape, np.nan) if error is None else np.asarray(error)[row]
                labels = per if isinstance(per, tuple) else axis_labels.get(per or "", ())
                for i, pair in enumerate(zip(values.flat, errors.flat, strict=True)):
                    label = labels[i] if len(labels) == values.size else i
                    if not (per == "component" and label in discarded):
                        entries[output, f"{name}[{label}]" if values.ndim else name] = pair
    index = pd.MultiIndex.from_tuples(list(entries), names=["column", "parameter"])
    return pd.DataFrame(list(entries.values()), index, ["value", "error"])


def _build_candidate_table(record: Record, targets: tuple[str, ...]) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([targets, ["error", "weight"]])
    cells = record.candidate_scores.transpose(1, 2, 0).reshape(-1, len(columns))
    return pd.DataFrame(cells, list(record.candidates), columns)


def _build_empty_details(gas_count: int) -> RowDetails:
    empty: Any = np.zeros((0, gas_count))
    held_out = Estimate(empty, empty, empty, empty, empty[:, 0].astype(int), empty[:, 0])
    return RowDetails("row", (), empty, held_out, empty, ())


def _build_row_tables(
    details: RowDetails, targets: tuple[str, ...]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The tables `worst_rows`, `known` and `held_out`."""
    index = pd.Index(details.labels, name=details.label_name)
    rows = np.argsort(-details.error_fractions, axis=0, kind="stable")[:WORST_ROW_COUNT].T.ravel()
    gas_indices = np.repeat(range(len(targets)), len(rows) // len(targets))
    worst_columns = {
        "target": np.array(targets)[gas_indices],
        "known": details.concentrations[rows, gas_indices],
        "held out": np.asarray(details.held_out.value)[rows, gas_indices],
        "share": details.error_fractions[rows, gas_indices],
    }
    return (
        pd.DataFrame(worst_columns, index[rows]),
        pd.DataFrame(details.concentrations, index, list(targets)),
        build_prediction_frame([details.held_out], targets, index),
    )


def _build_component_tables(
    report: dict[str, Reported], sensors: tuple[str, ...]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The contribution table, and the loadings of the components that were kept."""
    if not report:
        return pd.DataFrame(), pd.DataFrame()
    columns = {name: np.asarray(reported.value) for name, reported in report.items()}
    loadings = columns.pop("loading").T
    names = [f"PC{number}" for number in range(1, loadings.shape[1] + 1)]
    inputs = list(sensors) if len(sensors) == len(loadings) else None
    loading_table = pd.DataFrame(loadings, inputs, names).loc[:, columns["kept"]]
    return pd.DataFrame(columns, names), loading_table


def _format_with_error(value: float, error: float) -> str:
    return f"{value:.4g}" if np.isnan(error) else f"{value:.4g} ± {error:.2g}"
