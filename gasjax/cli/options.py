"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TablePath = Annotated[Path, typer.Argument(help="A CSV or other text table, or a workbook.")]

Targets = Annotated[str, typer.Option(help="Columns of known concentrations.")]
Sensors = Annotated[
    str,
    typer.Option(
        help="Columns of readings: names, a range such as s1:s16, or a pattern such as s*."
    ),
]
Conditions = Annotated[str, typer.Option(help="Columns also known when predicting.")]
Time = Annotated[
    str | None, typer.Option(help="Validate forward in time: a column, or two as DATE,TIME.")
]
Groups = Annotated[str | None, typer.Option(help="Hold out whole groups of this column.")]
TemperatureColumn = Annotated[str | None, typer.Option(help="Which condition is the temperature.")]
TemperatureUnit = Annotated[str, typer.Option(help="celsius, kelvin or fahrenheit.")]
Seed = Annotated[int, typer.Option(help="The random seed for restarts.", min=0, max=2**32 - 1)]
Device = Annotated[
    str | None, typer.Option(help="cpu or gpu. By default, only large tables use a GPU.")
]
IncludeRows = Annotated[
    bool,
    typer.Option(help="Store the labels, references and held-out estimates of calibration rows."),
]
ModelPath = Annotated[Path, typer.Argument(help="A model file from `gasjax fit`.")]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")]
