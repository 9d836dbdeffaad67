"""python -m experiments.benchmarks [NAME ...]"""

import fnmatch
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import jax
import typer

from experiments.benchmarks import (
    end_to_end,
    inversion,
    kernel_regression,
    method_cases,
    networks,
    numpy_predictions,
    searches,
    spectra,
    studies,
    svr_and_filters,
    table_reading,
)
from experiments.benchmarks.timing import BenchmarkRow

GROUPS: dict[str, Callable[[], Iterator[Any]]] = {
    "first-calls": end_to_end.benchmark_first_calls,
    "predictions": numpy_predictions.benchmark_predictions,
    "starts": end_to_end.benchmark_startup,
    "long-commands": end_to_end.benchmark_long_commands,
    "long-predictions": end_to_end.benchmark_long_predictions,
    "reading": table_reading.benchmark_reading,
    "studies": studies.benchmark_studies,
    "bandwidths": kernel_regression.benchmark_bandwidths,
    "inversions": inversion.benchmark_inversions,
    "tables": kernel_regression.benchmark_paper_tables,
    "long-tables": kernel_regression.benchmark_long_tables,
    "networks": networks.benchmark_networks,
    "long-networks": networks.benchmark_long_networks,
    "searches": searches.benchmark_searches,
    "svr": svr_and_filters.benchmark_svr,
    "filters": svr_and_filters.benchmark_filters,
    "spectra": spectra.benchmark_spectra,
}
BENCHMARKS = {
    name: functools.partial(method_cases.benchmark_case, name) for name in method_cases.CASES
} | GROUPS
NAMES_HELP = f"A case such as pls-1000, a pattern such as 'pls-*', or one of: {', '.join(GROUPS)}."


def main(names: Annotated[list[str] | None, typer.Argument(help=NAMES_HELP)] = None) -> None:
    """Print Markdown tables of seconds. Cold includes compilation; ratios are peer / gasjax."""
    matches_by_pattern = {
        pattern: fnmatch.filter(BENCHMARKS, pattern) for pattern in names or ["*"]
    }
    if unknown_patterns := [
        pattern for pattern, matches in matches_by_pattern.items() if not matches
    ]:
        raise typer.BadParameter(f"{unknown_patterns[0]!r} matches no benchmark. {NAMES_HELP}")
    jax.config.update("jax_enable_x64", True)
    os.environ["GASJAX_CACHE_DIR"] = ""  # a cold time includes compilation
    warnings.simplefilter("ignore", FutureWarning)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    headings: list[str] = []
    for name in dict.fromkeys(name for matches in matches_by_pattern.values() for name in matches):
        for result in BENCHMARKS[name]():
            cells = result.get_cells() if isinstance(result, BenchmarkRow) else result._asdict()
            if list(cells) != headings:
                headings = list(cells)
                titles = (heading.replace("_", " ").capitalize() for heading in headings)
                print(f"\n| {' | '.join(titles)} |\n{'|---' * len(headings)}|")
            print(f"| {' | '.join(map(_format_cell, cells, cells.values()))} |", flush=True)


def _format_cell(heading: str, value: str | float) -> str:
    if isinstance(value, str):
        return value
    unit = "×" * heading.endswith("ratio")
    return "" if value != value else f"{float(f'{value:.3g}'):,g}{unit}"


if __name__ == "__main__":
    typer.run(main)
