"""Figures for the simulated tables."""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.array_inversion import simulation_study


def plot_test_rmse(comparison: pd.DataFrame) -> Figure:
    """Plot each model's test RMSE with the paper's value and the Bayes limit."""
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    panels = comparison[comparison["split"] == "test"].groupby(["snr", "gases", "gas"])
    for axes, (_, panel) in zip(figure.subplots(2, 3, sharey=True).flat, panels, strict=True):
        first_row, model_names = panel.iloc[0], panel["model"]
        bars = axes.barh(model_names, panel["rmse_mean"], xerr=panel["rmse_sd"], color="#9ec5e8")
        bars.set_label("gasjax (mean ± SD)")
        axes.plot(panel["paper_rmse"], model_names, "D", color="C3", markersize=5, label="paper")
        axes.axvline(panel["bayes_limit"].max(), color="0.3", linestyle="--", label="Bayes limit")
        axes.set_title(
            f"gas {first_row['gas']} of {first_row['gases']}, SNR {first_row['snr']}", fontsize=10
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.supxlabel("test RMSE (ppm)", fontsize=10)
    figure.suptitle("Tables 2 and 4, on simulated data")
    return figure


def plot_response_curves(seed: int) -> Figure:
    """Plot each model's fitted response of two sensors, for one gas at SNR 8."""
    train = simulation_study.simulate_samples(jax.random.key(seed), 1, 8.0).take(
        simulation_study.SPLITS["train"]
    )
    grid = np.linspace(1, 500, 200)[:, None]
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = dict(zip((0, 4), figure.subplots(1, 2), strict=True))
    for sensor, axes in panels.items():
        axes.plot(train.concentrations, train.responses[:, sensor], ".", color="0.8", markersize=3)
        axes.set(
            title=f"simulated sensor {sensor + 1}", xlabel="ppm", ylabel="relative conductance"
        )
    for name, style in (("log", "-"), ("power", "-"), ("nonparametric", "--")):
        model = simulation_study.build_models(1)[name].fit(train).model
        responses = jax.jit(jax.vmap(lambda c, model: model.response(c, {}), (0, None)))(
            grid, model
        )
        for sensor, axes in panels.items():
            axes.plot(grid, responses[:, sensor], style, label=name)
    panels[0].legend(frameon=False)
    return figure
