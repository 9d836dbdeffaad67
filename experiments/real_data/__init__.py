"""`auto` with default settings against scikit-learn on public data, with flag and drift checks."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig, select_records
from experiments.output import report_table, write_table
from experiments.real_data import jobs, peers

COVERAGE_LEVEL = 0.9
CYCLE_DAYS, REFERENCE_DAYS = 28, 3


def run_experiment(config: ExperimentConfig, data_directory: Path, with_peers: bool) -> None:
    warnings.simplefilter("ignore", UserWarning)
    jobs_by_name = {
        f"{job.name}: {', '.join(job.targets)}": job for job in jobs.load_all_jobs(data_directory)
    }
    runs = config.run_study(
        evaluate_job, grid={"job": jobs_by_name}, fixed={"with_peers": with_peers}, jit=False
    )
    runs = runs.drop(columns="repeat").assign(job=runs["job"].str.partition(":")[0])
    title = "Test RMSE, with negative estimates scored as 0"
    report_table(select_records(runs, "chose"), config.get_output_path("results.csv"), title)
    if with_peers:
        write_table(select_records(runs, "peer"), config.get_output_path("peers.csv"))
    extrapolation_check = config.run_study(
        evaluate_extrapolation, fixed={"job": jobs.load_ndir(data_directory, 0.6)}, jit=False
    )
    checks = pd.concat([select_records(runs, "check"), extrapolation_check])[["check", "value"]]
    report_table(checks, config.get_output_path("checks.csv"), "Checks")


def evaluate_job(key: PRNGKeyArray, job: jobs.Job, with_peers: bool) -> list[dict]:
    start = time.perf_counter()
    model = job.calibrate()
    seconds, predictions = time.perf_counter() - start, model.predict(job.test, COVERAGE_LEVEL)
    rows: list[dict] = []
    for target in job.targets:
        peer_estimates = peers.fit_and_predict(job, target) if with_peers else {}
        peer_rmse = pd.Series(
            {peer: compute_rmse(job, target, value) for peer, value in peer_estimates.items()},
            dtype=float,
        )
        low, high = predictions[f"{target}_low"], predictions[f"{target}_high"]
        weights = model.summary().candidates[target, "weight"]
        row = {
            "target": target,
            "chose": " + ".join(weights.index[weights > 0]),
            "rmse": compute_rmse(job, target, predictions[target].to_numpy()),
            "best_peer": peer_rmse.idxmin() if with_peers else None,
            "peer_rmse": peer_rmse.min(),
            "coverage_of_90": job.test[target].between(low, high).mean(),
            "median_width": (high - low).median(),
            "flagged": (predictions["status"] != "ok").mean(),
            "seconds": seconds,
        }
        rows += [
            row,
            *({"target": target, "peer": peer, "rmse": error} for peer, error in peer_rmse.items()),
        ]
    if job.targets == ["NO2(GT)"]:
        for method, calibrated_model in (("auto", model), ("linear", job.calibrate("linear"))):
            checks = evaluate_recalibration(job, calibrated_model).items()
            rows += [{"check": f"NO2, {method}: {name}", "value": value} for name, value in checks]
    return rows


def evaluate_extrapolation(key: PRNGKeyArray, job: jobs.Job) -> dict:
    return {
        "check": "NDIR: share flagged above 550 ppm",
        "value": compute_extrapolation_flag_rate(job),
    }


def compute_rmse(job: jobs.Job, target: str, estimates: Float[np.ndarray, " row"]) -> float:
    truth = job.test[target].to_numpy()
    errors = (
        np.log10(np.maximum(estimates, 1e-300) / truth) if job.log else estimates.clip(0) - truth
    )
    return float(np.sqrt(np.mean(errors**2)))


def evaluate_recalibration(job: jobs.Job, model: gj.Model) -> dict[str, float]:
    """Recalibrate the offset on the first 3 days of each 28-day cycle, and score the other 25."""
    (target,), times = job.targets, job.test["time"]
    cycle, day = np.divmod((times - times.iloc[0]).dt.days, CYCLE_DAYS)
    corrected, cycle_predictions = model, []
    for _, rows in job.test.groupby(cycle):
        is_reference = day[rows.index] < REFERENCE_DAYS
        if is_reference.any():
            corrected = model.recalibrate(rows[is_reference])
        cycle_predictions.append(corrected.predict(rows[~is_reference], COVERAGE_LEVEL))
    predictions = pd.concat(cycle_predictions)
    scored_job = job._replace(test=job.test.loc[predictions.index])
    covered = scored_job.test[target].between(
        predictions[f"{target}_low"], predictions[f"{target}_high"]
    )
    return {
        "RMSE without recalibration": compute_rmse(
            scored_job, target, model.predict(scored_job.test)[target].to_numpy()
        ),
        "RMSE with it": compute_rmse(scored_job, target, predictions[target].to_numpy()),
        "coverage of 90% intervals with it": covered.mean(),
    }


def compute_extrapolation_flag_rate(job: jobs.Job, method: str = "auto") -> float:
    """Compute the fraction of test rows above 550 ppm that are flagged as extrapolated."""
    above_range = job.test[job.test["Y_C"] > 550]
    return job.calibrate(method).predict(above_range)["status"].str.contains("extrapolated").mean()
