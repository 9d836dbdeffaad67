"""Every method on the steady segments of UCI 322's methane and ethylene recording."""

from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig
from experiments.output import report_table

GASES = ["methane", "ethylene"]


def load_train_test(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load the segments that last at least 60 s, in ppm, as training and test tables."""
    table = gj.read_table(path, names=["start", *GASES, *gj.datasets.SENSORS])
    table[GASES] *= [296.67, 20]
    table = table[-table["start"].diff(-1) >= 60]
    return table.loc[:208], table.loc[209:]


def compute_metrics(predictions: pd.DataFrame, test: pd.DataFrame, gas: str) -> dict[str, float]:
    """Compute RMSE (negative estimates clipped to 0), interval coverage and the flag rate."""
    return {
        "rmse": np.sqrt(np.mean((predictions[gas].clip(lower=0) - test[gas]).to_numpy() ** 2)),
        "coverage": test[gas].between(predictions[f"{gas}_low"], predictions[f"{gas}_high"]).mean(),
        "flagged": (predictions["status"] != "ok").mean(),
    }


def evaluate_method(
    key: PRNGKeyArray, method: str | gj.AbstractCalibrator, train: pd.DataFrame, test: pd.DataFrame
) -> list[dict]:
    predictions = gj.calibrate(
        train, GASES, gj.datasets.SENSORS, method=method, time="start", progress=False
    ).predict(test)
    return [{"gas": gas, **compute_metrics(predictions, test, gas)} for gas in GASES]


def run_experiment(config: ExperimentConfig, path: Path) -> None:
    splits = dict(zip(("train", "test"), load_train_test(path), strict=True))
    methods: dict[str, str | gj.AbstractCalibrator] = {name: name for name in gj.METHODS}
    methods["Wu and Guo's procedure"] = gj.Invert.gauss_newton(gj.LocalLinear())
    results = config.run_study(evaluate_method, grid={"method": methods}, fixed=splits, jit=False)
    title = "Test RMSE in ppm, with negative estimates scored as 0"
    report_table(results.drop(columns="repeat"), config.get_output_path("results.csv"), title)
