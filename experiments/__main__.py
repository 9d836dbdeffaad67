"""python -m experiments NAME --out DIR [--repeats N] [--quick] [--scheduler ADDRESS]"""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import jax
import typer

import gasjax as gj
from experiments import (
    array_inversion,
    bayesian_ndir,
    coverage,
    float32,
    ga_rbf_spectra,
    mpso_svr_ammonia,
    pca_bp_transformer,
    real_data,
    real_mixtures,
    real_networks,
)
from experiments.config import ExperimentConfig

INTERRUPTED_EXIT_CODE = 130

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

OutputDirectory = Annotated[
    Path, typer.Option(help="Output directory. Rerun the same command to resume.")
]
Quick = Annotated[bool, typer.Option("--quick", help="Use fewer repeats.")]
RepeatsDefault100 = Annotated[
    int | None, typer.Option(min=2, help="Default: 100, or 3 with --quick.")
]
RepeatsDefault200 = Annotated[
    int | None, typer.Option(min=2, help="Default: 200, or 5 with --quick.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Address of a Dask scheduler.")
]
Precision = Annotated[
    Literal["float64", "float32"], typer.Option(help="Floating-point precision of the repeats.")
]
Methods = Annotated[list[str] | None, typer.Argument(help="Method names. Default: all.")]
SegmentsPath = Annotated[Path, typer.Argument(help="ethylene_methane_segments_normalised.txt")]


@app.callback()
def enable_float64() -> None:
    """Each experiment writes results.csv, and any figures, into --out."""
    jax.config.update("jax_enable_x64", True)


@app.command("array_inversion")
def run_array_inversion(
    out: OutputDirectory = Path("results/array_inversion"),
    repeats: RepeatsDefault200 = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
    precision: Precision = "float64",
    recording: Annotated[
        Path | None, typer.Option(help="Zip file or directory of UCI 322, for Tables 5 and 6.")
    ] = None,
) -> None:
    """Wu and Guo: inverse prediction of gas concentration based on a nonparametric model."""
    array_inversion.run_experiment(
        ExperimentConfig(out, repeats or (5 if quick else 200), seed, scheduler, precision),
        recording,
    )


@app.command("ga_rbf_spectra")
def run_ga_rbf_spectra(
    out: OutputDirectory = Path("results/ga_rbf_spectra"),
    repeats: RepeatsDefault100 = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
    lines: Annotated[
        Path | None,
        typer.Option(help="HITRAN lines of CO2 and H2O, 4950–5050 cm⁻¹. Default: synthetic lines."),
    ] = None,
) -> None:
    """Wu: a GA-RBF network for the infrared spectra of gas mixtures."""
    ga_rbf_spectra.run_experiment(
        ExperimentConfig(out, repeats or (3 if quick else 100), seed, scheduler), lines
    )


@app.command("bayesian_ndir")
def run_bayesian_ndir(
    out: OutputDirectory = Path("results/bayesian_ndir"),
    repeats: RepeatsDefault100 = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
    precision: Precision = "float64",
) -> None:
    """Zhao and Wang: a Bayesian-regularized network for an infrared CO2 sensor."""
    bayesian_ndir.run_experiment(
        ExperimentConfig(out, repeats or (3 if quick else 100), seed, scheduler, precision)
    )


@app.command("pca_bp_transformer")
def run_pca_bp_transformer(
    out: OutputDirectory = Path("results/pca_bp_transformer"),
    repeats: RepeatsDefault100 = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
    precision: Precision = "float64",
) -> None:
    """Xu: PCA and a BP network for the gases in transformer oil."""
    pca_bp_transformer.run_experiment(
        ExperimentConfig(out, repeats or (3 if quick else 100), seed, scheduler, precision)
    )


@app.command("mpso_svr_ammonia")
def run_mpso_svr_ammonia(
    out: OutputDirectory = Path("results/mpso_svr_ammonia"),
    repeats: Annotated[
        int | None, typer.Option(min=2, help="Default: 10, or 2 with --quick.")
    ] = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> None:
    """Han, Mo and Wang: a swarm-tuned SVR for an ammonia electrode."""
    config = ExperimentConfig(out, repeats or (2 if quick else 10), seed, scheduler)
    mpso_svr_ammonia.run_experiment(config, generations=5 if quick else 100)


@app.command("coverage")
def run_coverage(
    methods: Methods = None,
    out: OutputDirectory = Path("results/coverage"),
    repeats: RepeatsDefault200 = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> None:
    """Measure each method's interval coverage and false flag rate on a simulated array."""
    config = ExperimentConfig(out, repeats or (5 if quick else 200), seed, scheduler)
    coverage.run_experiment(config, methods or list(gj.METHODS))


@app.command("float32")
def run_float32(
    methods: Methods = None,
    out: OutputDirectory = Path("results/float32"),
    repeats: Annotated[
        int | None, typer.Option(min=2, help="Default: 10, or 2 with --quick.")
    ] = None,
    quick: Quick = False,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> None:
    """Compare each method's accuracy in float32 and float64 on the same simulated data."""
    float32.run_experiment(
        ExperimentConfig(out, repeats or (2 if quick else 10), seed, scheduler), methods
    )


@app.command("real_data")
def run_real_data(
    data: Annotated[
        Path, typer.Option(envvar="GASJAX_DATA", help="Directory of the public data sets.")
    ] = Path("../shared/data"),
    out: OutputDirectory = Path("results/real_data"),
    quick: Annotated[bool, typer.Option("--quick", help="Skip scikit-learn.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Compare `auto` with scikit-learn on six public data sets."""
    real_data.run_experiment(
        ExperimentConfig(out, 1, scheduler=scheduler), data, with_peers=not quick
    )


@app.command("real_networks")
def run_real_networks(
    segments: SegmentsPath,
    tecator: Annotated[Path, typer.Argument(help="A table of Tecator's 100 channels and `fat`.")],
    out: OutputDirectory = Path("results/real_networks"),
    repeats: Annotated[int, typer.Option(min=1, help="Number of seeds.")] = 10,
    scheduler: Scheduler = None,
) -> None:
    """Evaluate the network methods on a real array and on real spectra, over several seeds."""
    real_networks.run_experiment(
        ExperimentConfig(out, repeats, scheduler=scheduler), segments, tecator
    )


@app.command("real_mixtures")
def run_real_mixtures(
    segments: SegmentsPath,
    out: OutputDirectory = Path("results/real_mixtures"),
    scheduler: Scheduler = None,
) -> None:
    """Evaluate every method on a real 16-sensor array."""
    real_mixtures.run_experiment(ExperimentConfig(out, 1, scheduler=scheduler), segments)


if __name__ == "__main__":
    try:
        app()
    except gj.InputError as error:
        sys.exit(f"Error: {error}")
    except SystemExit as system_exit:
        if system_exit.code != INTERRUPTED_EXIT_CODE:
            raise
        sys.stdout.flush()
        print("\nInterrupted. Rerun the same command to resume.", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED_EXIT_CODE)  # sys.exit would wait for running fits
