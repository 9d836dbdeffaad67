"""The commands. Each imports JAX and pandas itself, so that --help does not load them."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from gasjax.cli.options import (
    Conditions,
    Device,
    Groups,
    IncludeRows,
    ModelOutput,
    ModelPath,
    Seed,
    Sensors,
    TablePath,
    Targets,
    TemperatureColumn,
    TemperatureUnit,
    Time,
)
from gasjax.cli.output import OutputCheckingGroup, write_csv
from gasjax.cli.reading import Reader, with_reader
from gasjax.cli.support import parse_temperature, parse_time, run_command, split_list

app = typer.Typer(
    cls=OutputCheckingGroup,
    help="Turn gas and chemical sensor readings into concentrations. Lists are comma-separated.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
@with_reader
def fit(
    reader: Reader,
    table: TablePath,
    targets: Targets,
    sensors: Sensors,
    output: ModelOutput,
    conditions: Conditions = "",
    method: Annotated[str, typer.Option(help="One of the methods above.")] = "auto",
    time: Time = None,
    groups: Groups = None,
    temperature: TemperatureColumn = None,
    temperature_unit: TemperatureUnit = "celsius",
    log: Annotated[
        bool | None, typer.Option(help="Work in log concentration, for targets that span decades.")
    ] = None,
    robust: Annotated[
        bool, typer.Option(help="Exclude outliers, such as failed exposures.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(help="An HTML page to write, with figures.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    include_rows: IncludeRows = False,
) -> None:
    """Calibrate on a table of known mixtures, print a summary and save the model.

    Methods: auto, linear, polynomial, pls, power-law, log-law, local-linear,
    local-linear-posterior, ndir, electrode, mlp, pca-mlp, bayesian-mlp, rbf, ga-rbf, svr.
    """
    with run_command([output, report], table):
        import gasjax as gj

        roles = split_list(targets), split_list(sensors), split_list(conditions)
        time_columns = parse_time(time)
        data = reader.read_standards(table, roles, time, groups)
        # The printed summary includes the warnings.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = gj.calibrate(
                data,
                *roles,
                method=method,
                time=time_columns,
                groups=groups,
                temperature=parse_temperature(temperature, temperature_unit),
                log=log,
                robust=robust,
                seed=seed,
                device=device,
            )
        model.save(output, include_rows=include_rows)
        print(f"{model.summary()}\n\nWrote {output}")
        if report is not None:
            gj.write_report(model, report)
            print(f"Wrote {report}")


@app.command()
@with_reader
def compare(
    reader: Reader,
    table: TablePath,
    targets: Targets,
    sensors: Sensors,
    conditions: Conditions = "",
    methods: Annotated[str, typer.Option(help="By default, all that apply to the table.")] = "",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A CSV to write.")] = None,
    time: Time = None,
    groups: Groups = None,
    temperature: TemperatureColumn = None,
    temperature_unit: TemperatureUnit = "celsius",
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Cross-validate methods on the same folds, and test whether their errors differ."""
    with run_command([output], table):
        import gasjax as gj
        from gasjax.api.comparison import format_comparison

        roles = split_list(targets), split_list(sensors), split_list(conditions)
        time_columns = parse_time(time)
        data = reader.read_standards(table, roles, time, groups)
        # The printed comparison includes the warnings.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results = gj.compare(
                data,
                *roles,
                methods=split_list(methods) or None,
                time=time_columns,
                groups=groups,
                temperature=parse_temperature(temperature, temperature_unit),
                seed=seed,
                device=device,
            )
        print(format_comparison(results))
        if output is not None:
            write_csv(results, output)


@app.command()
@with_reader
def recalibrate(
    reader: Reader,
    model: ModelPath,
    table: TablePath,
    output: ModelOutput,
    gain: Annotated[bool, typer.Option(help="Correct the gain as well as the offset.")] = False,
    include_rows: IncludeRows = False,
) -> None:
    """Correct a model for drift, from a few rows of known concentrations."""
    with run_command([output], model, table):
        import gasjax as gj

        loaded_model = gj.load(model)
        required_columns = [*loaded_model.targets, *loaded_model.sensors, *loaded_model.conditions]
        corrected_model = loaded_model.recalibrate(reader.read(table, required_columns), gain)
        corrected_model.save(output, include_rows=include_rows)
        print(f"{corrected_model.summary()}\n\nWrote {output}")


@app.command()
@with_reader
def predict(
    reader: Reader,
    model: ModelPath,
    table: TablePath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV to write. By default, print it.")
    ] = None,
    level: Annotated[
        float, typer.Option(help="The coverage probability of the intervals, in (0, 1).")
    ] = 0.95,
    keep: Annotated[str, typer.Option(help="Columns to copy to the output, such as an id.")] = "",
    replicates: Annotated[
        str | None, typer.Option(help="Pool the rows that have the same value in this column.")
    ] = None,
    device: Device = None,
) -> None:
    """Estimate concentrations for each row of a table, with intervals and a status."""
    with run_command([output], model, table):
        import gasjax as gj
        from gasjax.api.predictions import get_output_columns

        loaded_model = gj.load(model)
        kept_columns = [*dict.fromkeys(split_list(keep) + split_list(replicates or ""))]
        input_columns = [*loaded_model.sensors, *loaded_model.conditions]
        text_columns = [name for name in kept_columns if name not in input_columns]
        data = reader.read(table, input_columns + kept_columns, text_columns)
        predictions = loaded_model.predict(data, level, replicates=replicates, device=device)
        renamed_columns = {
            name: f"{name}_given" for name in get_output_columns(loaded_model.targets)
        }
        write_csv(data[kept_columns].rename(columns=renamed_columns).join(predictions), output)
        status_counts = [
            f"{count} {status}" for status, count in predictions["status"].value_counts().items()
        ]
        print("; ".join([f"{len(predictions)} rows", *status_counts]), file=sys.stderr)


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The PNG to write.")] = Path(
        "gasjax-demo.png"
    ),
) -> None:
    """Calibrate a simulated array and draw the result. Needs no files and no network."""
    with run_command([output]):
        from gasjax.cli.demo import run_demo

        run_demo(output)
