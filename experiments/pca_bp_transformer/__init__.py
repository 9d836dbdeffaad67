"""Xu Jiawei's PCA and BP network for a sensor array in transformer oil."""

from experiments.config import ExperimentConfig
from experiments.output import report_table, save_figure, write_table
from experiments.pca_bp_transformer import figures, study


def run_experiment(config: ExperimentConfig) -> None:
    estimates = config.run_study(study.evaluate_repeat)
    contributions, loadings = study.compute_pca_tables(config.seed)
    report_table(
        contributions,
        config.get_output_path("contributions.csv"),
        "Components of the first simulated repeat",
    )
    report_table(loadings, config.get_output_path("loadings.csv"), "Their loadings")
    write_table(estimates, config.get_output_path("mixtures.csv"))
    results = study.compute_results(estimates)
    title = f"Test RMSE in ppm, on a simulated array: medians over {config.repeats} repeats"
    report_table(results, config.get_output_path("results.csv"), title)
    save_figure(
        figures.plot_variance_and_rmse(contributions, estimates),
        config.get_output_path("errors.png"),
    )
