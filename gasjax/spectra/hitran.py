"""HITRAN line lists, with masses and partition sums from HAPI, HITRAN's Python library."""

import contextlib
import functools
import io
import itertools
import os
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gasjax.errors import InputError
from gasjax.numerics import chebyshev
from gasjax.spectra.hitran_table import FIELDS, Columns, read_columns, read_layout
from gasjax.spectra.lines import Lines

SUFFIXES = (".par", ".data")
MIN_KELVIN = 70.0
MAX_KELVIN = 3000.0
PARTITION_TERM_COUNT = 16

type LineTable = tuple[Path, Columns]


def read_hitran(*paths: str | os.PathLike[str]) -> dict[str, Lines]:
    """Read the lines of each molecule from HITRAN `.par` files or HAPI `.data` files.

    Args:
        *paths: Files, or directories of them. In a directory, hidden files, empty tables, tables
            that are not line lists, and copies or subsets of another table are skipped.

    Returns:
        The `Lines` of each molecule by its formula, such as `"CO2"`, sorted by position.

    Raises:
        InputError: A path is unreadable or has no lines, a record is invalid, or two files cover
            one isotopologue over the same range.
    """
    if not paths:
        raise InputError("paths must name at least one line list, or a directory of them.")
    tables = []
    for path in (Path(path).expanduser() for path in paths):
        tables += _read_directory(path) if path.is_dir() else [_read_file(path)]
    for table in tables:
        _check_species(*table)
    _check_no_overlap(tables)
    columns = {name: np.concatenate([table[name] for _, table in tables]) for name in FIELDS}
    gases = {}
    for molecule in np.unique(columns["molecule"]).astype(int).tolist():
        indices = np.flatnonzero(columns["molecule"] == molecule)
        indices = indices[np.argsort(columns["position"][indices], kind="stable")]
        lines = build_lines(molecule, {name: column[indices] for name, column in columns.items()})
        gases[lines.name] = lines
    return gases


def build_lines(molecule: int, columns: Columns) -> Lines:
    """Build `Lines` from HITRAN's molecule number and a column for each of the other `FIELDS`."""
    numbers, indices = np.unique(columns["isotopologue"].astype(int), return_inverse=True)
    hapi, species = _import_hapi(), [(molecule, number) for number in numbers.tolist()]
    max_kelvin = min(MAX_KELVIN, *(float(max(hapi.TIPS_2025_ISOT_HASH[key])) for key in species))
    values: dict[str, Any] = {name: columns[name] for name in FIELDS if name != "molecule"}
    with np.errstate(divide="ignore"):
        values["log_strength"] = np.log(values.pop("strength"))
    values["isotopologue"] = indices
    values["mass"] = [hapi.molecularMass(*key) for key in species]
    values["partition"] = [_fit_partition_series(*key, max_kelvin) for key in species]
    return Lines(hapi.moleculeName(molecule), kelvin_range=(MIN_KELVIN, max_kelvin), **values)


@functools.cache
def _import_hapi() -> ModuleType:
    # The import prints a banner and changes the warning filters.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        import hapi
    return hapi


def _fit_partition_series(molecule: int, isotopologue: int, max_kelvin: float) -> np.ndarray:
    def compute_log_sums(kelvins: np.ndarray) -> np.ndarray:
        sums = _import_hapi().partitionSum(molecule, isotopologue, kelvins.tolist())
        return np.log(np.maximum(sums, 1e-300))  # TIPS lists Q = 0 for atomic oxygen

    return chebyshev.fit_series(compute_log_sums, (MIN_KELVIN, max_kelvin), PARTITION_TERM_COUNT)


def _read_file(path: Path) -> LineTable:
    columns = read_columns(path, read_layout(path))
    if not len(columns["position"]):
        raise InputError(f"{path} has no lines.")
    return path, columns


def _read_directory(directory: Path) -> list[LineTable]:
    """Read the line lists among the tables that HAPI keeps in one directory."""
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from error
    tables = []
    for path in paths:
        if path.suffix.lower() not in SUFFIXES or path.name.startswith(".") or path.is_dir():
            continue
        layout = read_layout(path)
        if not (missing := layout.missing_parameters):
            columns = read_columns(path, layout)
            if len(columns["position"]):
                tables.append((path, columns))
        elif "nu" in layout.spans:
            message = f"{path} was skipped: it lacks the line parameters {', '.join(missing)}."
            warnings.warn(message, stacklevel=3)
    if not tables:
        raise InputError(
            f"The directory {directory} has no {' or '.join(SUFFIXES)} file with lines."
        )
    return _remove_copies(tables)


def _remove_copies(tables: list[LineTable]) -> list[LineTable]:
    """Drop each table whose lines are all in another one.

    HAPI saves a `.par` file again as `.data`, and the result of `select` as a table of its own.
    """
    kept: list[tuple[LineTable, np.ndarray]] = []
    for path, columns in sorted(tables, key=lambda table: -len(table[1]["position"])):
        values = np.column_stack([columns[name] for name in FIELDS]) + 0.0  # −0.0 becomes 0.0
        rows = values.view(f"V{values.strides[0]}").ravel()
        if not any((rows[0] == other).any() and np.isin(rows, other).all() for _, other in kept):
            kept.append(((path, columns), rows))
    return sorted((table for table, _ in kept), key=lambda table: table[0])


def _check_species(path: Path, columns: Columns) -> None:
    species = np.column_stack([columns["molecule"], columns["isotopologue"]])
    for key, index in zip(*np.unique(species, axis=0, return_index=True), strict=True):
        if tuple(key) not in _import_hapi().ISO:
            raise InputError(
                f"{path}, line {columns['line_number'][index]:.0f}: HAPI has no data for "
                f"molecule={key[0]:g}, isotopologue={key[1]:g}."
            )


def _check_no_overlap(tables: list[LineTable]) -> None:
    """Two lists of one isotopologue over the same range would count its absorption twice."""
    ranges: dict[tuple[float, float], list[tuple[float, float, Path]]] = {}
    for path, columns in tables:
        molecules, isotopologues = columns["molecule"], columns["isotopologue"]
        for key in set(zip(molecules.tolist(), isotopologues.tolist(), strict=True)):
            positions = columns["position"][(molecules == key[0]) & (isotopologues == key[1])]
            ranges.setdefault(key, []).append((positions.min(), positions.max(), path))
    for species_ranges in ranges.values():
        for first, second in itertools.pairwise(sorted(species_ranges)):
            (_, stop, path), (next_start, next_stop, next_path) = first, second
            if next_start <= stop:
                raise InputError(
                    f"{path} and {next_path} both list the same gas from {next_start:g} to "
                    f"{min(stop, next_stop):g} cm⁻¹, which would count it twice. Use one of them."
                )
