"""Han Jian, Mo Deqing and Wang Nan's swarm-tuned SVR for an ammonia-nitrogen sensor."""

from experiments.config import ExperimentConfig
from experiments.mpso_svr_ammonia import figures, measurements, study
from experiments.output import report_table, save_figure, write_table


def run_experiment(config: ExperimentConfig, generations: int) -> None:
    results, solutions, curves = study.compute_results(config, generations)
    filters = measurements.evaluate_filters(config.seed)
    report_table(filters, config.get_output_path("filters.csv"), "Filters on simulated traces")
    title = f"Test errors on a simulated electrode: medians over {config.repeats} repeats"
    report_table(results, config.get_output_path("results.csv"), title)
    report_table(
        solutions,
        config.get_output_path("solutions.csv"),
        "The six test solutions of the first repeat, in mg/L",
    )
    write_table(curves, config.get_output_path("fitness.csv"))
    save_figure(
        figures.plot_trace_and_fitness(curves, config.seed), config.get_output_path("search.png")
    )
