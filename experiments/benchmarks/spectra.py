"""Line-by-line spectra against RADIS and HAPI, retrieval against SciPy, the GA against PyGAD."""

import contextlib
import functools
import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.optimize

import gasjax as gj
from experiments.benchmarks.searches import search_rbf_with_pygad
from experiments.benchmarks.timing import (
    BenchmarkRow,
    Timing,
    compare_timings,
    run_in_new_process,
    time_calls,
)
from experiments.ga_rbf_spectra import study

SPECTRUM_COUNT, HAPI_SPECTRUM_COUNT = 100, 2
WINDOWS = ((4950.0, 5050.0), (4000.0, 5000.0))
# Columns: temperature in kelvin, and the mole fractions of CO2 and H2O.
STATES = np.random.default_rng(0).uniform([250, 0, 0], [600, 0.5, 0.4], (SPECTRUM_COUNT, 3))


def _get_lines_directory(window: tuple[float, float]) -> Path:
    data_directory = Path(os.environ.get("GASJAX_DATA", "../shared/data"))
    return data_directory / "hitran" / "{:.0f}-{:.0f}".format(*window)


def _time_gasjax(window: tuple[float, float]) -> Timing:
    """Time the optical depths. The cold time includes reading lines and building `Absorption`."""

    @functools.cache
    def load_absorption() -> gj.spectra.Absorption:
        lines = gj.spectra.read_hitran(_get_lines_directory(window))
        return gj.spectra.Absorption([lines[gas] for gas in study.GASES], *window)

    return time_calls(lambda: load_absorption().optical_depths(STATES[:, 1:], STATES[:, 0])[0])


def benchmark_spectra() -> Iterator[BenchmarkRow]:
    for window in WINDOWS:
        case = "{} spectra, {:.0f}–{:.0f} cm⁻¹".format(SPECTRUM_COUNT, *window)
        if not _get_lines_directory(window).is_dir():
            yield BenchmarkRow(f"{case}: skipped; set GASJAX_DATA", np.nan, np.nan)
            continue
        gasjax_timing, peak_gb = run_in_new_process(functools.partial(_time_gasjax, window))
        with tempfile.TemporaryDirectory() as directory:
            for gas in study.GASES:
                shutil.copyfile(
                    _get_lines_directory(window) / f"{gas}.data", Path(directory, f"{gas}.par")
                )
            hapi_timing = _time_hapi(directory, window)
            radis_timing = _time_radis(directory, window)

        def format_max_error(timing: Timing, reference: np.ndarray = hapi_timing.result) -> str:
            return (
                f"{np.max(abs(timing.result[: len(reference)] - reference)) / reference.max():.3%}"
            )

        yield compare_timings(
            f"{case}; peak {peak_gb:.2f} GB",
            gasjax_timing,
            "HAPI",
            hapi_timing,
            f"{format_max_error(gasjax_timing)} of the peak",
        )
        if radis_timing is not None:
            yield compare_timings(
                case,
                gasjax_timing,
                "RADIS",
                radis_timing,
                f"RADIS is {format_max_error(radis_timing)} from HAPI",
            )
    yield from _benchmark_retrieval()
    yield _benchmark_genetic_rbf()


def _time_hapi(directory: str, window: tuple[float, float]) -> Timing:
    """Time the first HAPI_SPECTRUM_COUNT spectra, and extrapolate to SPECTRUM_COUNT."""
    grid = np.linspace(*window, round((window[1] - window[0]) / 0.01) + 1)

    def compute_optical_depth(kelvin: float, *fractions: float) -> Any:
        return sum(
            x
            * hapi.absorptionCoefficient_Voigt(
                SourceTables=gas,
                Environment={"T": kelvin, "p": 1.0},
                Diluent={"air": 1 - x, "self": x},
                WavenumberGrid=grid,
                WavenumberWing=25,
                WavenumberWingHW=0,
                HITRAN_units=False,
            )[1]
            for gas, x in zip(study.GASES, fractions, strict=True)
        )

    with contextlib.redirect_stdout(io.StringIO()):
        import hapi

        hapi.db_begin(directory)
        timing = time_calls(
            lambda: [compute_optical_depth(*state) for state in STATES[:HAPI_SPECTRUM_COUNT]],
            warm_runs=0,
        )
    seconds = timing.cold * SPECTRUM_COUNT / HAPI_SPECTRUM_COUNT
    return Timing(seconds, seconds, timing.result[0])


def _time_radis(directory: str, window: tuple[float, float]) -> Timing | None:
    if not (python := os.environ.get("RADIS_PYTHON")):
        return None
    states_path, result_path = Path(directory, "states.npy"), Path(directory, "result.npz")
    np.save(states_path, STATES)
    script = Path(__file__).with_name("radis_peer.py")
    # RADIS writes its settings into HOME. -P keeps the script's directory off sys.path.
    command = [
        python,
        "-P",
        str(script),
        directory,
        *map(str, window),
        str(states_path),
        str(result_path),
    ]
    subprocess.run(command, env=os.environ | {"HOME": directory}, capture_output=True, check=True)
    with np.load(result_path) as arrays:
        cold, warm = arrays["seconds"]
        return Timing(cold, warm, arrays["first"])


def _benchmark_retrieval() -> Iterator[BenchmarkRow]:
    """Compare only the solvers: SciPy calls gasjax's compiled forward model."""
    spectrometer = study.build_spectrometer(gj.simulate.synthetic_lines())
    rng = np.random.default_rng(0)
    noiseless = np.array([spectrometer.transmittance(x) for x in STATES[:, 1:]])
    y = noiseless + rng.normal(0, study.NOISE_SD, noiseless.shape)
    fitted = gj.Invert(spectrometer).with_known_noise(
        study.NOISE_SD, gj.Box(*np.array([[0, 0], [0.5, 0.4]]))
    )
    compute_response = jax.jit(lambda c: spectrometer.response(c, {}))

    def compute_residuals(c: np.ndarray, reading: np.ndarray) -> np.ndarray:
        return np.asarray(compute_response(c)) - reading

    def retrieve_with_scipy(reading: Any) -> Any:
        initial_guess = [0.25, 0.2, 0, 0]
        return scipy.optimize.least_squares(
            compute_residuals, initial_guess, method="lm", args=(reading,)
        ).x[:2]

    timing = time_calls(lambda: fitted.estimate_many(y).value)
    peer_timing = time_calls(lambda: np.apply_along_axis(retrieve_with_scipy, 1, y), 1)
    note = f"estimates differ by {np.max(abs(timing.result - peer_timing.result)):.0e}"
    yield compare_timings(
        f"{SPECTRUM_COUNT} retrievals, synthetic lines", timing, "SciPy", peer_timing, note
    )


def _benchmark_genetic_rbf() -> BenchmarkRow:
    x = np.random.default_rng(0).normal(0, 0.5**0.5, (80, 2))
    y = np.tanh(x[:, :1]) + 0.3 * x[:, 1:] ** 2
    y = (y - y.mean()) / y.std()
    regressor, rows = gj.GeneticRBF(trainer=None), gj.Rows(x, y)
    timing = time_calls(lambda: regressor.fit(rows), 10)
    peer_timing = time_calls(lambda: search_rbf_with_pygad(x, y[:, 0])[2], 1)
    note = f"fitness {timing.result.best[0, -1]:.1f} against {peer_timing.result:.1f}"  # type: ignore[attr-defined]
    return compare_timings("GA, 80 × 400, 2-7-1 RBF, 80 rows", timing, "PyGAD", peer_timing, note)
