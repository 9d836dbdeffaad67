"""Measured spectra in JCAMP-DX files, as a wide table."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from gasjax.errors import InputError, check_choice
from gasjax.io.jcamp_blocks import parse_spectrum_blocks
from gasjax.io.jcamp_data import Values, decode_block
from gasjax.io.names import format_number_label

SUFFIXES = {".jdx", ".dx", ".jcamp", ".jcm"}
MAX_BYTES = 2**27
# DUP counts may expand a file to this many points, or to one point per character if that is more.
MAX_EXPANDED_POINTS = 2_000_000

# The unit patterns match lower-case text without blanks and brackets.
WAVENUMBER_UNIT = re.compile(r"wavenumbers?|(wavenumbers?[,/]?)?(1/cm|cm\^?-\^?1|cm⁻¹)")
# Each unit of wavelength, with its number per cm. U+FFFD is a micro sign that was not in UTF-8.
WAVELENGTH_UNITS = {
    re.compile(r"(wavelength[,/]?)?(nm|nanomet(er|re)s?)+"): 1e7,
    re.compile(r"(wavelength[,/]?)?([uμ\ufffd]m|micromet(er|re)s?|microns?)+"): 1e4,
}
ABSORBANCE_UNIT = re.compile(r"a|abs\.?|absorbance(units?|a\.?u\.?|abs|a)?")
TRANSMITTANCE_UNIT = re.compile(r".*transmi.*|(%|percent)?t|t%")
# A transmittance above this is noise, or in percent.
MAX_FRACTIONAL_TRANSMITTANCE = 2.0

type Quantity = Literal["transmittance", "absorbance", "stored"]


def read_jcamp(
    *paths: str | os.PathLike[str],
    quantity: Quantity = "transmittance",
    wavenumbers: Iterable[float | str] | None = None,
) -> pd.DataFrame:
    """Read JCAMP-DX files into a table with a row per spectrum and a column per wavenumber.

    Args:
        *paths: The files. Each may hold several spectra; peak tables are skipped.
        quantity: `"transmittance"` (a fraction), `"absorbance"` (−log10 of it), or `"stored"` for
            the file's own values.
        wavenumbers: A grid in cm⁻¹ onto which each spectrum is interpolated linearly. By default
            the spectra must share one grid.

    Returns:
        A table indexed by file, with wavenumbers in cm⁻¹ as column names. A point that is missing
        or outside its spectrum is NaN.

    Raises:
        InputError: A file is unreadable or damaged, its units cannot be converted, or the grids
            differ and `wavenumbers` is None.
    """
    check_choice("quantity", quantity, ("transmittance", "absorbance", "stored"))
    if not paths:
        raise InputError("paths must name at least one JCAMP-DX file.")
    spectra = []
    for path in paths:
        try:
            spectra += [(str(path), *xy) for xy in read_spectra(Path(path).expanduser(), quantity)]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return build_wide_table(spectra, wavenumbers)


def build_wide_table(
    spectra: list[tuple[str, Values, Values]], wavenumbers: Iterable[float | str] | None = None
) -> pd.DataFrame:
    """Build the table of `read_jcamp` from (file name, wavenumbers, values) tuples."""
    first_name, grid, _ = spectra[0]
    if wavenumbers is None:
        for name, x, _ in spectra:
            if len(x) != len(grid) or not np.allclose(x, grid, rtol=1e-7):
                other = "its first spectrum" if name == first_name else first_name
                raise InputError(
                    f"{name} has other wavenumbers than {other}: {_describe_grid(x)}, against "
                    f"{_describe_grid(grid)}. Interpolate with read_jcamp(wavenumbers=...)."
                )
        rows = [y for _, _, y in spectra]
    else:
        try:
            grid = np.array([float(wavenumber) for wavenumber in wavenumbers])
        except (TypeError, ValueError) as error:
            raise InputError(f"wavenumbers must be a list of numbers in cm⁻¹ ({error}).") from error
        rows = [np.interp(grid, x, y, left=np.nan, right=np.nan) for _, x, y in spectra]
    index = pd.Index([name for name, _, _ in spectra], name="file")
    return pd.DataFrame(np.array(rows), index, [format_number_label(x) for x in grid])


def read_spectra(path: Path, quantity: Quantity) -> list[tuple[Values, Values]]:
    """Return the increasing wavenumbers and the values of each spectrum in a file."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"The file is larger than the limit of {MAX_BYTES >> 20} MiB.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    remaining_point_count = max(MAX_EXPANDED_POINTS, len(text))
    spectra = []
    for block in parse_spectrum_blocks(text):
        with np.errstate(all="ignore"):  # overflow is reported below
            x, y = decode_block(block, remaining_point_count)
            x = _convert_to_wavenumbers(x, block.records.get("XUNITS", ""))
            if quantity != "stored":
                y = _convert_ordinates(y, block.records.get("YUNITS", ""), quantity)
        if not np.isfinite(x).all() or np.isinf(y).any():
            raise InputError(
                f"The block at line {block.line_number} has a wavenumber or a value that is not "
                f"finite with quantity={quantity!r}."
            )
        remaining_point_count = max(remaining_point_count - len(x), 0)
        order = np.argsort(x, kind="stable")
        spectra.append((x[order], y[order]))
    return spectra


def _describe_grid(wavenumbers: Values) -> str:
    return f"{len(wavenumbers)} points from {wavenumbers[0]:.8g} to {wavenumbers[-1]:.8g} cm⁻¹"


def _normalize_unit(unit: str) -> str:
    return re.sub(r"[\s()\[\]]", "", unit[:80].casefold())


def _convert_to_wavenumbers(x: Values, unit: str) -> Values:
    if WAVENUMBER_UNIT.fullmatch(_normalize_unit(unit)):
        return x
    for pattern, units_per_cm in WAVELENGTH_UNITS.items():
        if pattern.fullmatch(_normalize_unit(unit)):
            return units_per_cm / x
    raise InputError(f"XUNITS={unit[:40]!r} is not a unit of wavenumber or wavelength.")


def _convert_ordinates(y: Values, unit: str, quantity: Quantity) -> Values:
    name = _normalize_unit(unit)
    if ABSORBANCE_UNIT.fullmatch(name):
        return y if quantity == "absorbance" else 10.0**-y
    if not TRANSMITTANCE_UNIT.fullmatch(name):
        raise InputError(
            f"YUNITS={unit[:40]!r} is neither transmittance nor absorbance. "
            'Use read_jcamp(quantity="stored") to keep the values as they are.'
        )
    if "%" in name or "percent" in name or _has_percent_scale(y[~np.isnan(y)]):
        y = y / 100
    return y if quantity == "transmittance" else -np.log10(np.where(y > 0, y, np.nan))


def _has_percent_scale(transmittance: Values) -> bool:
    """Detect percent, which many instruments label as plain TRANSMITTANCE.

    A fraction exceeds 2 only in noise spikes, where the background is opaque. A percentage does so
    in each window of the sample, however opaque the rest of the spectrum is.
    """
    is_high = transmittance > MAX_FRACTIONAL_TRANSMITTANCE
    if not is_high.any() or is_high.mean() > 0.25:
        return bool(is_high.any())
    starts, stops = np.flatnonzero(np.diff(is_high, prepend=False, append=False)).reshape(-1, 2).T
    widest = np.argmax(stops - starts)
    window = transmittance[starts[widest] : stops[widest]]
    min_width = len(transmittance) / 100
    if 0.5 < np.median(transmittance) < 1.2:  # the baseline of a fraction, so require more evidence
        return bool(len(window) >= max(min_width, 3) and np.median(window) > 10)
    return len(window) >= min(min_width, 10)
