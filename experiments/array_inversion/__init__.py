"""Wu Dong and Guo Xiao, "Inverse prediction of gas concentration based on nonparametric model"."""

from pathlib import Path

from experiments.array_inversion import (
    figures,
    published_results,
    recording_study,
    simulation_study,
)
from experiments.config import ExperimentConfig
from experiments.output import report_table, save_figure, write_table


def run_experiment(config: ExperimentConfig, recording: Path | None) -> None:
    """Write Tables 2 and 4, and Tables 5 and 6 if there is a `recording`."""
    if recording is not None:
        recording_results = recording_study.compute_results(config, recording).merge(
            published_results.RECORDING_RMSE, how="left"
        )
        report_table(
            recording_results,
            config.get_output_path("tables_5_6.csv"),
            "Tables 5 and 6: RMSE in ppm, on the recording",
        )

    results = simulation_study.compute_results(config)
    write_table(results[simulation_study.RESULT_COLUMNS], config.get_output_path("results.csv"))
    comparison = results.merge(published_results.SIMULATION_RMSE, how="left")
    comparison["ratio"] = comparison["rmse_mean"] / comparison["paper_rmse"].fillna(
        comparison["bayes_limit"]
    )
    title = f"Tables 2 and 4: RMSE in ppm, on simulated data, over {config.repeats} repeats"
    report_table(comparison, config.get_output_path("tables_2_4.csv"), title)
    save_figure(figures.plot_test_rmse(comparison), config.get_output_path("rmse.png"))
    save_figure(figures.plot_response_curves(config.seed), config.get_output_path("curves.png"))
