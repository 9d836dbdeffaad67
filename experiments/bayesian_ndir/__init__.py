"""Zhao Jiuqiang and Wang Zhenzhou's Bayesian-regularized network for an infrared CO2 sensor."""

from experiments.bayesian_ndir import figures, study
from experiments.config import ExperimentConfig
from experiments.output import report_table, save_figure


def run_experiment(config: ExperimentConfig) -> None:
    results = study.compute_results(config)
    title = (
        f"Test errors on a simulated sensor, in ppm and percent: medians of {config.repeats} runs"
    )
    report_table(results, config.get_output_path("results.csv"), title)
    save_figure(figures.plot_test_rmse(results), config.get_output_path("errors.png"))
    save_figure(figures.plot_training_history(config.seed), config.get_output_path("training.png"))
