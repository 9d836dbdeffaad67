"""Tables 5 and 6, on the UCI 322 recordings.

The paper gives its delays, but not its settling time, averaging, baseline or split. Here the
first 50 s of each mixture are discarded, the rest is averaged over 10 s, the baseline is the
previous clean-air segment, and the first 60% of the segments are the training set.
"""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

import gasjax as gj
from experiments.array_inversion.paper_laws import build_paper_models
from experiments.config import ExperimentConfig

SENSORS = [name for name in gj.datasets.SENSORS if name != gj.datasets.FAULTY_SENSOR]
GASES: tuple[Literal["CO", "methane"], ...] = ("CO", "methane")


def compute_results(config: ExperimentConfig, path: Path) -> pd.DataFrame:
    grid = {"recording": {gas: _load_recording(gas, path) for gas in GASES}}
    single_run = config._replace(repeats=1, precision="float64")
    return single_run.run_study(evaluate_recording, grid=grid, jit=False).drop(columns="repeat")


def _load_recording(gas: Literal["CO", "methane"], path: Path) -> tuple[list[str], dict]:
    recording, targets = gj.datasets.dynamic_mixtures(gas, path), ["ethylene", gas]
    delays = {name: gj.datasets.DELAYS[name] for name in targets}
    prepared = {
        response: gj.prepare_recording(
            recording,
            "time",
            targets,
            SENSORS,
            delays=delays,
            settle=50,
            window=10,
            relative=response == "relative",
        )
        for response in ("relative", "raw")
    }
    return targets, prepared


def evaluate_recording(key: PRNGKeyArray, recording: tuple[list[str], dict]) -> list[dict]:
    targets, prepared = recording
    # Both responses are scored on the same rows: those that have a baseline.
    has_baseline = prepared["relative"].notna().all(axis=1)
    paper_models = build_paper_models(2)
    runs = [(name, "relative", calibrator) for name, calibrator in paper_models.items()] + [
        ("nonparametric", "raw", paper_models["nonparametric"]),
        ("local-linear", "raw", gj.METHODS["local-linear"]()),
    ]
    rows = []
    for name, response, calibrator in runs:
        table = prepared[response][has_baseline]
        samples = gj.Samples(table[targets].to_numpy(), table[SENSORS].to_numpy())
        is_train = (table["segment"] <= 0.6 * table["segment"].max()).to_numpy()
        estimates = calibrator.fit(samples.take(is_train)).estimate_many(samples.responses)
        squared_errors = np.square(estimates.value - samples.concentrations)
        for split, mask in (("train", is_train), ("test", ~is_train)):
            labels = {"model": name, "response": response, "split": split, "gas": targets}
            rows.append(labels | {"rmse": np.sqrt(squared_errors[mask].mean(axis=0))})
    return rows
