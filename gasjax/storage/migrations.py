"""Convert the contents of an older model file, one format version at a time."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gasjax.storage.nodes import USER_PREFIX, Node, map_nodes

type Contents = dict[str, Any]

# Format 1 named the Python classes. The tag of any other is its name in kebab case.
_V1_TAGS = {
    "Corrected": "drift-corrected",
    "Familiar": "applicability-domain",
    "FittedAverage": "fitted-ensemble",
    "Growth": "variance-function",
    "Procedure": "inversion-settings",
}
_V1_FIELDS = {
    "Corrected": {
        "readings": "reading_drift",
        "estimates": "estimate_drift",
        "scatter": "variance_factor",
    },
    "Covariance": {"estimated": "estimated_fraction"},
    "FittedAverage": {"inverted": "forward_member"},
    "FittedInvert": {"growth": "variance_function", "procedure": "settings"},
    "FittedRBF": {"freedom": "mean_leverage"},
    "FittedRegress": {"familiar": "domain"},
    "FittedSVR": {"freedom": "mean_leverage"},
    "HeldOutErrors": {
        "growth": "variance_function",
        "sizes": "magnitudes",
        "ranks": "cumulative_weights",
    },
    "LogModel": {"backwards": "inverse"},
    "Record": {
        "rows": "row_count",
        "folds": "fold_description",
        "usual_misfit": "reference_misfit",
        "known": "concentrations",
        "shares": "error_fractions",
    },
}


def migrate_contents(contents: Contents, version: int) -> Contents:
    """The contents of a file of format `version`, as the current format has them."""
    for migrate in _MIGRATIONS[version - 1 :]:
        contents = migrate(contents)
    return contents


def _migrate_v1(contents: Contents) -> Contents:
    model = map_nodes(_migrate_v1_node, contents["model"]).fields
    return model | {
        "kind": "calibration",
        "probe_estimates": contents["probed"],
        "probes_are_rows": model["record"].fields["row_count"] > 0,
    }


def _migrate_v1_node(node: Node) -> Node:
    if (name := node.tag.removeprefix("gasjax.")) == node.tag:
        return Node(USER_PREFIX + name, node.fields)
    renamed = _V1_FIELDS.get(name, {})
    fields = {renamed.get(field, field): value for field, value in node.fields.items()}
    if name == "Record":
        _extract_v1_row_details(fields)
    if name == "Familiar":  # the factor was never used, and could hold calibration rows
        fields["covariance"].fields["factor"] = np.zeros((0, 0))
    kebab_case = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name).lower()
    return Node(_V1_TAGS.get(name, kebab_case), fields)


def _extract_v1_row_details(record: dict[str, Any]) -> None:
    """Move all that describes individual rows into a node that `save` can leave out."""
    names = "label_name", "labels", "concentrations", "held_out", "error_fractions"
    details = {name: record.pop(name) for name in names} | {"notes": ()}
    notes = list(record["notes"])
    for index, note in enumerate(notes):
        if note.startswith("The robust fit set "):
            sentence, _, labels = note.partition(": ")
            notes[index], details["notes"] = f"{sentence}.", (f"Rows set aside: {labels}",)
    record.update(notes=tuple(notes), row_details=Node("row-details", details))


# Entry i converts format i + 1 to format i + 2.
_MIGRATIONS: tuple[Callable[[Contents], Contents], ...] = (_migrate_v1,)
VERSION = len(_MIGRATIONS) + 1
