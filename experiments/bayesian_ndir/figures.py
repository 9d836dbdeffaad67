"""Figures of the test RMSE by model and split, and of the training history."""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gasjax as gj
from experiments.bayesian_ndir import study


def plot_test_rmse(results: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = results.groupby("split", sort=False)
    for axes, (split, panel) in zip(
        figure.subplots(1, 3, sharex=True, sharey=True), panels, strict=True
    ):
        axes.hlines(panel["model"], panel["rmse"], panel["rmse_90"], color="#9ec5e8", linewidth=3)
        axes.plot(panel["rmse"], panel["model"], "o")
        axes.axvline(panel["rmse"].iloc[-1], color="0.3", linestyle="--", linewidth=1)
        axes.set(xscale="log", title=f"{split} split")
    axes.invert_yaxis()
    figure.supxlabel("test RMSE (ppm): median, and up to the 90th percentile", fontsize=10)
    figure.suptitle("A simulated NDIR sensor")
    return figure


def plot_training_history(seed: int) -> Figure:
    """Plot a 2-9-1 network's training RMSE for each trainer, and the Bayesian α, β and γ."""
    key = jax.random.key(seed)
    samples = gj.simulate.simulate_ndir(key)
    train = samples.reweight(~study.build_test_mask(samples, 0))
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    error_axes, *hyperparameter_axes = figure.subplots(1, 4)
    trainers = study.build_paper_trainers(history=True)
    for name in ("BP", "LM", "Bayesian LM"):
        fitted = study.build_paper_network(trainers[name]).fit_pipeline(train, key=key).regressor
        assert isinstance(fitted, gj.FittedMLP)
        history = {curve: values[0, 0] for curve, values in fitted.training.history.items()}
        error_axes.semilogy(np.sqrt(history["mean_square"]) * fitted.outputs.scale[0], label=name)
    error_axes.set(title="training RMSE (ppm)", xlabel="step")
    error_axes.legend(frameon=False)
    titles = {"alpha": "α", "beta": "β", "gamma": "γ, of 37 weights"}
    for axes, (curve, title) in zip(hyperparameter_axes, titles.items(), strict=True):
        axes.plot(history[curve], color="C2")
        axes.set(title=title, xlabel="step", yscale="linear" if curve == "gamma" else "log")
    figure.suptitle("Training on a simulated NDIR sensor")
    return figure
