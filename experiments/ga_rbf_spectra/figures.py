"""Figures of the spectra, the GA's fitness history and each model's estimates."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gasjax as gj
from experiments.ga_rbf_spectra.study import GASES, MAX_FRACTIONS, WAVENUMBERS

PLOTTED_SEED_COUNT = 5


def plot_spectra_and_fitness(
    spectrometer: gj.spectra.Spectrometer, curves: pd.DataFrame, title: str
) -> Figure:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    spectra_axes, fitness_axes = figure.subplots(1, 2, width_ratios=[2, 1])
    for i, gas in enumerate(GASES):
        single_gas_fractions = np.diag(MAX_FRACTIONS)[i]
        label, curve = f"{MAX_FRACTIONS[i]:.0%} {gas}", curves[curves["gas"] == gas]
        spectra_axes.plot(
            WAVENUMBERS, spectrometer.transmittance(single_gas_fractions), linewidth=1, label=label
        )
        for name, style in (("best", "-"), ("mean", ":")):
            fitness_axes.semilogy(
                curve["generation"], curve[name], f"C{i}{style}", label=f"{gas}, {name}"
            )
    spectra_axes.set(xlabel="cm⁻¹", ylabel="transmittance")
    fitness_axes.set(xlabel="generation", ylabel="Σ |error| / spread, before training")
    for axes in (spectra_axes, fitness_axes):
        axes.legend(frameon=False)
    figure.suptitle(title)
    return figure


def plot_parity(estimates: pd.DataFrame, title: str) -> Figure:
    plotted = estimates[estimates["seed"] < PLOTTED_SEED_COUNT]
    model_names = list(plotted["model"].unique())
    figure = Figure(figsize=(2.5 * len(model_names), 5.4), layout="constrained")
    for gas, axes_row in zip(
        GASES, figure.subplots(2, len(model_names), sharex=True, sharey=True), strict=True
    ):
        for name, axes in zip(model_names, axes_row, strict=True):
            panel = plotted[(plotted["model"] == name) & (plotted["gas"] == gas)]
            axes.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
            axes.plot(panel["truth"], panel["estimate"].clip(-0.1, 0.6), ".", markersize=4)
            axes.set_title(name, fontsize=9)
            axes.set_xlabel(f"true {gas}")
        axes_row[0].set_ylabel(f"estimated {gas}")
    figure.suptitle(f"{title}: test mole fractions, clipped to [−0.1, 0.6]")
    return figure
