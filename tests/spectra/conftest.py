import contextlib
import io

import numpy as np
import pytest

import gasjax as gj


def format_record(
    code=" 21",
    position=5000.0,
    strength="1.000E-21",
    air_width=0.07,
    self_width=0.09,
    energy=100.0,
    shift=-0.005,
):
    def format_without_leading_zero(value, decimals):
        return f"{value:.{decimals}f}".replace("0.", ".", 1)

    fields = (
        f"{code}{position:12.6f}{strength:>10} 1.000E+00"
        f"{format_without_leading_zero(air_width, 4)}{self_width:5.3f}{energy:10.4f}0.72"
        f"{format_without_leading_zero(shift, 6):>8}"
    )
    return fields + " " * 60 + "000000" + " 0" * 6 + "    49.0   47.0"


@pytest.fixture(scope="session")
def make_record():
    return format_record


@pytest.fixture(scope="session")
def line_directory(tmp_path_factory):
    """A directory of random lines, whose widths and shifts span the range of real lines."""
    directory, rng = tmp_path_factory.mktemp("lines"), np.random.default_rng(0)
    for gas, codes, min_width in (
        ("CO2", [" 21", " 22", " 20"], 0.05),
        ("H2O", [" 11", " 14"], 0.005),
    ):
        lines = [
            format_record(
                rng.choice(codes),
                position,
                f"{10 ** rng.uniform(-24, -21):.3E}",
                rng.uniform(min_width, 0.11),
                rng.uniform(0.07, 0.6 if gas == "H2O" else 0.12),
                rng.uniform(0, 1500),
                rng.uniform(-0.03, 0.02),
            )
            for position in np.sort(rng.uniform(4950, 5050, 60))
        ]
        (directory / f"{gas}.par").write_text("\n".join(lines) + "\n")
    return directory


@pytest.fixture(scope="session")
def gases(line_directory):
    lines = gj.spectra.read_hitran(line_directory)
    return [lines["CO2"], lines["H2O"]]


@pytest.fixture(scope="session")
def hapi():
    with contextlib.redirect_stdout(io.StringIO()):
        import hapi
    return hapi
