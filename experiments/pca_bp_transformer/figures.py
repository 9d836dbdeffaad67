"""A figure of each component's explained variance and each model's test RMSE."""

import pandas as pd
from matplotlib.figure import Figure

from experiments.pca_bp_transformer import study


def plot_variance_and_rmse(contributions: pd.DataFrame, estimates: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    variance_axes, rmse_axes = figure.subplots(1, 2, width_ratios=(2, 3))
    variance_axes.bar(contributions["component"], contributions["contribution"], color="#9ec5e8")
    variance_axes.plot(
        contributions["component"], contributions["cumulative"], "o-", label="cumulative"
    )
    variance_axes.axhline(0.85, color="0.3", linestyle="--", linewidth=1, label="85%")
    variance_axes.set(ylabel="explained variance ratio")
    variance_axes.legend(frameon=False, loc="center right")
    overall_rmse = study.compute_rmse(estimates, ["repeat", "model"]).unstack(sort=False)
    rmse_axes.boxplot(
        overall_rmse,
        tick_labels=list(overall_rmse),
        orientation="horizontal",
        whis=(5, 95),
        sym=".",
    )
    rmse_axes.set(xscale="log", xlabel="test RMSE of a repeat, over all gases (ppm)")
    rmse_axes.invert_yaxis()
    figure.suptitle("A simulated array in transformer oil")
    return figure
