"""Public data sets, each split into training and test rows in file order."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import gasjax as gj
from experiments import real_mixtures


class Job(NamedTuple):
    """A data set's split and column roles. With `log`, errors are measured in log10 units."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    targets: list[str]
    sensors: list[str]
    conditions: tuple[str, ...] = ()
    time: str | None = None
    log: bool = False

    def calibrate(self, method: str = "auto") -> gj.Model:
        columns = self.targets, self.sensors, self.conditions
        return gj.calibrate(self.train, *columns, method=method, time=self.time, progress=False)


def load_mixtures(data_directory: Path) -> Job:
    splits = real_mixtures.load_train_test(
        data_directory / "dynamic-mixtures/ethylene_methane_segments_normalised.txt"
    )
    return Job("mixtures", *splits, real_mixtures.GASES, list(gj.datasets.SENSORS), time="start")


def load_air_quality(data_directory: Path, target: str) -> Job:
    sensors, conditions = list(gj.datasets.AIR_SENSORS), ("T", "RH", "AH")
    table = gj.datasets.air_quality(data_directory / "air-quality")[
        ["time", target, *sensors, *conditions]
    ]
    return Job(
        "air quality",
        *_split_train_test(table.dropna(), 0.6),
        [target],
        sensors,
        conditions,
        "time",
    )


def load_alphasense(data_directory: Path) -> Job:
    table = gj.read_table(data_directory / "alphasense/october.csv").query("Valid == 1")
    table["Time"] = pd.to_datetime(table["Time"], format="%d-%m-%Y %H:%M")
    sensors = [name for name in table.columns if name.endswith("(mV)")]
    return Job(
        "alphasense",
        *_split_train_test(table, 0.6),
        ["Ref. O3(ppb)"],
        sensors,
        ("Temp(C)", "RH(%)"),
        "Time",
    )


def load_ndir(data_directory: Path, train_fraction: float = 0.7) -> Job:
    table = gj.read_table(data_directory / "ndir/sensor_E.csv").query("time >= '2025-01-01'")
    return Job(
        "ndir", *_split_train_test(table, train_fraction), ["Y_C"], ["X_C"], ("X_T", "X_H"), "time"
    )


def load_tecator(data_directory: Path) -> Job:
    table = gj.read_table(data_directory / "nir/tecator.csv")
    return Job("tecator", table[:172], table[172:], ["fat"], list(table.columns[:100]))


def load_lead(data_directory: Path) -> Job:
    def read_wide_table(file_name: str, index: str) -> pd.DataFrame:
        long_table = gj.read_table(data_directory / "electrodes" / file_name)
        return long_table.pivot(index=index, columns="ISEID", values="emf").rename(columns=str)

    standards = read_wide_table("Lead_calibration.txt", "log10x")
    soils = read_wide_table("Lead_experimentalBasic.txt", "SampleID")
    reference = gj.read_table(data_directory / "electrodes/aas.txt").set_index("Sample")["AAS"]
    train = standards.assign(pb=10 ** standards.index.to_numpy())
    return Job("lead", train, soils.assign(pb=reference), ["pb"], ["1", "2", "3"], log=True)


def load_all_jobs(data_directory: Path) -> Iterator[Job]:
    yield load_mixtures(data_directory)
    yield load_air_quality(data_directory, "CO(GT)")
    yield load_air_quality(data_directory, "NO2(GT)")
    yield from (
        load_job(data_directory)
        for load_job in (load_alphasense, load_ndir, load_tecator, load_lead)
    )


def _split_train_test(
    table: pd.DataFrame, train_fraction: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    return table[: int(train_fraction * len(table))], table[int(train_fraction * len(table)) :]
