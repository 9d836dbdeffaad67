"""Plots of the search history, training history and principal components of a fit."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from gasjax.api.model import Model
from gasjax.errors import InputError
from gasjax.io.names import parse_number
from gasjax.optimize.search.driver import Found
from gasjax.optimize.training import Training
from gasjax.plot.panels import create_panels, escape_mathtext
from gasjax.regressors.rbf.network import FittedRBF

MAX_COMPONENTS = 4
MAX_BARS = 32


def history(fit: Any) -> Figure:
    """Plot the fitness of each search and the curves of each training in a fit.

    Args:
        fit: A `Model`, a fitted calibrator or regressor, or the result of a search. Trainers record
            their curves only with `history=True`.

    Returns:
        A figure with one panel for each search and each recorded training quantity.

    Raises:
        InputError: If `fit` contains neither a search nor a recorded training.
    """
    histories = list(_collect_histories(fit))
    if not histories:
        raise InputError("There is no search in this fit, and no training with history=True.")
    figure, all_axes = create_panels(len(histories), 3, 4.5, 3.2)
    for axes, (x_label, y_label, curves) in zip(all_axes, histories, strict=True):
        for color_index, (label, rows) in enumerate(curves.items()):
            lines = axes.plot(
                np.reshape(rows, (-1, rows.shape[-1])).T, f"C{color_index}", linewidth=1
            )
            lines[0].set_label(label)
        axes.set(
            xlabel=x_label,
            ylabel=y_label,
            yscale="log" if np.nanmin([*curves.values()]) > 0 else "linear",
        )
        if len(curves) > 1:
            axes.legend(frameon=False)
    return figure


def _collect_histories(fit: Any) -> Iterator[tuple[str, str, dict[str, np.ndarray]]]:
    """The x label, y label and named curves of each panel."""
    for part in jax.tree.leaves(fit, lambda node: isinstance(node, Found | FittedRBF | Training)):
        if isinstance(part, Found | FittedRBF) and part.best.size:
            yield (
                "generation",
                "fitness",
                {"best": np.asarray(part.best), "mean": np.asarray(part.mean)},
            )
        if isinstance(part, Training):
            for name, rows in part.history.items():
                yield (
                    "step",
                    name.replace("_", " "),
                    {name: np.moveaxis(np.asarray(rows), part.steps.ndim, -1)},
                )


def loadings(model: Model) -> Figure:
    """Plot the loadings of up to four principal components, and the explained variances.

    A loading is the correlation of a sensor with a component.

    Args:
        model: A model whose preprocessing includes a `PCA`.

    Returns:
        A figure with one panel for the loadings and one for the fractions of the variance.

    Raises:
        InputError: If `model` has no principal components.
    """
    summary = model.summary()
    if summary.loadings.empty:
        raise InputError(f"method={model.record.method!r} has no principal components.")
    table = summary.loadings.iloc[:, :MAX_COMPONENTS]
    figure, (loading_axes, variance_axes) = create_panels(2, 2, 5.5, 3.6)
    names, positions = [str(name) for name in table.index], np.arange(len(table))
    wavenumbers = [number for number in map(parse_number, names) if number is not None]
    for index, (component, values) in enumerate(table.items()):
        if len(table) > MAX_BARS:
            loading_axes.plot(
                wavenumbers if len(wavenumbers) == len(names) else positions,
                values,
                linewidth=1,
                label=component,
            )
        else:
            width = 0.8 / table.shape[1]
            loading_axes.bar(
                positions - 0.4 + (index + 0.5) * width, values, width, label=component
            )
            loading_axes.set_xticks(positions, map(escape_mathtext, names), rotation=90)
    loading_axes.set(xlabel="sensor", ylabel="loading")
    loading_axes.legend(
        frameon=False, ncols=MAX_COMPONENTS, loc="lower left", bbox_to_anchor=(0, 1)
    )
    components = summary.components
    variance_axes.bar(
        np.arange(len(components)) + 1,
        components["contribution"],
        color=np.where(components["kept"], "C0", "0.75"),
        log=True,
    )
    variance_axes.set(xlabel="component (blue: kept)", ylabel="share of the variance")
    variance_axes.locator_params("x", integer=True)
    return figure
