"""The contents of `study.json`, and the rules for resuming and extending a stored study.

Extending a study renumbers its runs, but chunk files are never rewritten. Each names the layout
in which it was computed: the number of repeats and, for each axis, the current index of each value
of that time, or −1 for a value that was removed. The last layout is the current grid.
"""

import json
import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gasjax.studies.fingerprint import compute_fingerprint
from gasjax.studies.grid import GridAxis, RunIndices, are_continuous
from gasjax.studies.inputs import InputFiles
from gasjax.studies.task import StudyTask

REMOVED = -1
SETTING_DIFFERENCES = {
    "function": "another function",
    "code": "other code or data in its function",
    "fixed": "other fixed arguments",
}


class SettingsMismatchError(Exception):
    """The stored results do not belong to the requested study. The message says what differs."""


class StudyManifest(NamedTuple):
    """`axes` has each axis's label dtype and value fingerprints. It is None for format 1."""

    settings: dict[str, Any]
    environments: list[dict[str, Any]]
    axes: list[dict[str, Any]] | None
    layouts: list[dict[str, Any]]
    inputs: InputFiles

    @classmethod
    def from_task(cls, task: StudyTask) -> Self:
        settings = task.describe_settings()
        axes = list(map(_describe_axis, task.grid.axes.values()))
        return cls(settings, [], axes, [create_identity_layout(settings)], InputFiles())

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        fields = {name: document[name] for name in cls._fields}
        fields["inputs"] = InputFiles(**document["inputs"])
        manifest = cls(**fields)
        if manifest.run_count != document["runs"]:
            raise ValueError(f"runs={document['runs']} does not match the grid.")
        return manifest

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"runs": self.run_count, "inputs": self.inputs.to_json()}

    @property
    def shape(self) -> tuple[int, ...]:
        return _get_layout_shape(self.layouts[-1])

    @property
    def run_count(self) -> int:
        return math.prod(self.shape)

    def renumber_chunk(
        self, layout_index: int, runs: RunIndices, table: pd.DataFrame
    ) -> tuple[RunIndices, pd.DataFrame]:
        """Convert a chunk from an earlier layout to the current run indices and labels."""
        layout = self.layouts[layout_index]
        if layout is self.layouts[-1] or self.axes is None:
            return runs, table

        def convert_indices(old_runs: RunIndices) -> list[np.ndarray]:
            *old_indices, repeats = np.unravel_index(old_runs, _get_layout_shape(layout))
            pairs = zip(layout["indices"], old_indices, strict=True)
            return [*(np.array(mapping)[indices] for mapping, indices in pairs), repeats]

        row_indices = convert_indices(table.index.to_numpy())
        table = table.set_axis(pd.Index(np.ravel_multi_index(row_indices, self.shape)))
        for setting, axis, indices in zip(
            self.settings["grid"], self.axes, row_indices[:-1], strict=True
        ):
            # A new label can change the dtype of its column, as None does among integers.
            labels = pd.Series(setting["labels"], dtype=axis["dtype"])
            table[setting["name"]] = labels.array[indices]
        return np.asarray(np.ravel_multi_index(convert_indices(runs), self.shape)), table


def create_identity_layout(settings: dict[str, Any]) -> dict[str, Any]:
    indices = [list(range(len(axis["labels"]))) for axis in settings["grid"]]
    return {"repeats": settings["repeats"], "indices": indices}


def extend_manifest(
    stored: StudyManifest, completed_runs: RunIndices, task: StudyTask
) -> StudyManifest:
    """Return the manifest for continuing `stored` as `task`, or raise SettingsMismatchError.

    Each completed run must also be a run of `task`. Values without results may be removed.
    """
    requested = StudyManifest.from_task(task)
    for name, value in requested.settings.items():
        stored_value = stored.settings.get(name)
        is_equal = json.dumps(stored_value, sort_keys=True) == json.dumps(value, sort_keys=True)
        if not is_equal and name not in ("repeats", "grid"):
            difference = f"{name} = {stored_value}, not {value}"
            raise SettingsMismatchError(SETTING_DIFFERENCES.get(name, difference))
    stored_names = [axis["name"] for axis in stored.settings["grid"]]
    if stored_names != list(task.grid.axes):
        raise SettingsMismatchError(
            f"another grid: its parameters are {stored_names}, not {list(task.grid.axes)}"
        )
    *completed_indices, completed_repeats = np.unravel_index(completed_runs, stored.shape)
    if completed_repeats.max() >= requested.settings["repeats"]:
        raise SettingsMismatchError(
            f"repeats = {stored.settings['repeats']}, not {requested.settings['repeats']}"
        )
    mappings = [
        _match_axis(stored, axis_index, np.unique(completed_indices[axis_index]), axis)
        for axis_index, axis in enumerate(task.grid.axes.values())
    ]
    layouts = [_remap_layout(layout, mappings) for layout in stored.layouts]
    are_labels_equal = _format_labels(stored.settings) == _format_labels(requested.settings)
    if layouts[-1] != requested.layouts[-1] or not are_labels_equal:
        layouts += requested.layouts
    return requested._replace(
        environments=stored.environments, layouts=layouts, inputs=stored.inputs
    )


def _match_axis(
    stored: StudyManifest, axis_index: int, completed_indices: np.ndarray, axis: GridAxis
) -> list[int]:
    """Return the index in `axis` of each stored value, or REMOVED."""
    setting = stored.settings["grid"][axis_index]
    name, stored_labels = setting["name"], setting["labels"]
    # Labels become text when one of them is not a number, so both forms are looked up.
    index_of_label = {
        form: index
        for index, label in enumerate(axis.labels.tolist())
        for form in (str(label), label)
    }
    mapping = [
        index_of_label.get(label, index_of_label.get(str(label), REMOVED))
        for label in stored_labels
    ]
    # Format 1 has one fingerprint for the whole axis, so it needs all of the values.
    required_indices = range(len(mapping)) if stored.axes is None else completed_indices
    for index in required_indices:
        if mapping[index] == REMOVED:
            raise SettingsMismatchError(
                f"another grid: it has {name} = {stored_labels[index]}, which grid lacks"
            )
    values = [axis.values[mapping[index]] for index in required_indices]
    if stored.axes is None:
        was_continuous = are_continuous(values)
        are_values_equal = compute_fingerprint(values) == setting["values"]
    else:
        was_continuous = stored.axes[axis_index]["continuous"]
        fingerprints = [stored.axes[axis_index]["fingerprints"][i] for i in required_indices]
        are_values_equal = _fingerprint_values(values, axis.is_continuous) == fingerprints
    if was_continuous != axis.is_continuous:
        raise SettingsMismatchError(
            f"another grid: the function got {name} as "
            f"{'floats' if was_continuous else 'static values'}, and would now get it as "
            f"{'floats' if axis.is_continuous else 'static values'}"
        )
    if not are_values_equal:
        raise SettingsMismatchError(f"another grid: the labels of {name} stand for other values")
    return mapping


def _remap_layout(layout: dict[str, Any], mappings: list[list[int]]) -> dict[str, Any]:
    indices = [
        [REMOVED if index == REMOVED else mapping[index] for index in axis_indices]
        for axis_indices, mapping in zip(layout["indices"], mappings, strict=True)
    ]
    return layout | {"indices": indices}


def _format_labels(settings: dict[str, Any]) -> str:
    return json.dumps([axis["labels"] for axis in settings["grid"]])


def _get_layout_shape(layout: dict[str, Any]) -> tuple[int, ...]:
    return (*map(len, layout["indices"]), layout["repeats"])


def _describe_axis(axis: GridAxis) -> dict[str, Any]:
    return {
        "dtype": str(axis.labels.dtype),
        "continuous": axis.is_continuous,
        "fingerprints": _fingerprint_values(axis.values, axis.is_continuous),
    }


def _fingerprint_values(values: list[Any], is_continuous: bool) -> list[str]:
    return [repr(float(v)) if is_continuous else compute_fingerprint([v]) for v in values]
