"""Wu Guangpu's GA-RBF network for the infrared spectra of CO2 and H2O."""

from pathlib import Path

import gasjax as gj
from experiments.config import ExperimentConfig
from experiments.ga_rbf_spectra import figures, study
from experiments.output import report_table, save_figure, write_table


def run_experiment(config: ExperimentConfig, lines: Path | None) -> None:
    lines_by_gas = gj.simulate.synthetic_lines() if lines is None else gj.spectra.read_hitran(lines)
    source = "synthetic lines" if lines is None else "HITRAN lines"
    if missing_gases := [name for name in study.GASES if name not in lines_by_gas]:
        raise gj.InputError(f"--lines={lines} has no spectral lines of {missing_gases[0]}.")
    spectrometer = study.build_spectrometer(lines_by_gas)
    results, retrieval, estimates, curves = study.compute_results(config, spectrometer)
    title = f"Simulated spectra from {source}"
    report_table(
        results.assign(lines=source),
        config.get_output_path("results.csv"),
        f"{title}: medians over {config.repeats} seeds",
        4,
    )
    report_table(
        retrieval.assign(lines=source),
        config.get_output_path("retrieval.csv"),
        "Direct retrieval, all seeds",
        5,
    )
    write_table(estimates, config.get_output_path("estimates.csv"))
    write_table(curves, config.get_output_path("fitness.csv"))
    save_figure(
        figures.plot_spectra_and_fitness(spectrometer, curves, title),
        config.get_output_path("fitness.png"),
    )
    save_figure(figures.plot_parity(estimates, title), config.get_output_path("parity.png"))
