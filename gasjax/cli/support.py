"""Option parsing, process set-up and error reporting that all commands share."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gasjax.cli.output import check_output_paths
from gasjax.errors import InputError

if TYPE_CHECKING:
    from gasjax.laws.temperature import Temperature

GC_THRESHOLD = 200_000


def split_list(text: str) -> list[str]:
    """Split a comma-separated option, and drop empty entries."""
    return list(filter(None, (item.strip() for item in text.split(","))))


def parse_time(text: str | None) -> Any:
    """Return one column name as a string, and `DATE,TIME` as a list of two names."""
    if text is None:
        return None
    names = split_list(text)
    if len(names) not in (1, 2):
        raise InputError(f"--time takes one column, or two as DATE,TIME; not {text!r}.")
    return names[0] if len(names) == 1 else names


def parse_temperature(column: str | None, unit: Any) -> "Temperature | None":
    """Return None if both options have their default values."""
    from gasjax.laws.temperature import Temperature

    temperature = Temperature(column, unit)
    return None if temperature == Temperature() else temperature


@contextlib.contextmanager
def run_command(output_paths: list[Path | None], *input_paths: Path) -> Iterator[None]:
    """Validate the outputs first, and report an InputError."""
    # Imports and tracing create millions of long-lived objects, so frequent collection is wasted.
    original_thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        check_output_paths([path for path in output_paths if path is not None], input_paths)
        yield
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    finally:
        gc.set_threshold(*original_thresholds)
