"""A figure of one filtered trace and of each search's fitness history."""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.mpso_svr_ammonia import measurements


def plot_trace_and_fitness(curves: pd.DataFrame, seed: int) -> Figure:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    trace_axes, best_axes, mean_axes = figure.subplots(1, 3)
    raw_trace = measurements.simulate_traces(jax.random.key(seed), measurements.TEST_SOLUTIONS)[
        :, 2
    ]
    seconds = np.arange(len(raw_trace)) / measurements.SAMPLE_RATE
    trace_axes.plot(seconds, raw_trace, ".", color="0.75", markersize=3)
    for name, apply_filter in measurements.FILTERS.items():
        trace_axes.plot(seconds, apply_filter(raw_trace), label=name, linewidth=1)
    trace_axes.set(title="one immersion", xlabel="s", ylabel="mV")
    trace_axes.legend(frameon=False)
    for search, curve in curves.groupby("search", sort=False):
        best_axes.semilogy(curve["generation"], curve["best"], label=str(search))
        mean_axes.semilogy(curve["generation"], curve["mean"])
    best_axes.set(title="best fitness", xlabel="generation", ylabel="tuning RMSE / spread")
    mean_axes.set(title="mean fitness", xlabel="generation")
    best_axes.legend(frameon=False)
    figure.suptitle("A simulated ammonia electrode")
    return figure
