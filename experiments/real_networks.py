"""The network methods, with default settings, on a real sensor array and on real spectra."""

from pathlib import Path

from jaxtyping import PRNGKeyArray

import gasjax as gj
from experiments import real_mixtures
from experiments.config import ExperimentConfig
from experiments.output import report_table, write_table

METHODS = ("mlp", "pca-mlp", "bayesian-mlp")
TECATOR_TRAIN_ROWS = 172


def evaluate_seed(key: PRNGKeyArray, job: tuple, method: str, repeat: int) -> list[dict]:
    train, test, targets, sensors, time_column = job
    model = gj.calibrate(train, targets, sensors, method=method, time=time_column, seed=repeat)
    predictions = model.predict(test)
    return [
        {"target": name, **real_mixtures.compute_metrics(predictions, test, name)}
        for name in targets
    ]


def run_experiment(config: ExperimentConfig, segments_path: Path, tecator_path: Path) -> None:
    spectra = gj.read_table(tecator_path)
    jobs = {
        "mixtures": (
            *real_mixtures.load_train_test(segments_path),
            real_mixtures.GASES,
            gj.datasets.SENSORS,
            "start",
        ),
        "tecator": (
            spectra[:TECATOR_TRAIN_ROWS],
            spectra[TECATOR_TRAIN_ROWS:],
            ["fat"],
            [name for name in spectra.columns if name != "fat"],
            None,
        ),
    }
    runs = config.run_study(evaluate_seed, grid={"job": jobs, "method": METHODS}, jit=False)
    write_table(runs, config.get_output_path("seeds.csv"))
    results = runs.groupby(["job", "target", "method"], sort=False, as_index=False).agg(
        rmse_median=("rmse", "median"),
        rmse_lowest=("rmse", "min"),
        rmse_highest=("rmse", "max"),
        coverage=("coverage", "median"),
        flagged=("flagged", "median"),
    )
    report_table(
        results, config.get_output_path("results.csv"), f"Test RMSE over {config.repeats} seeds"
    )
