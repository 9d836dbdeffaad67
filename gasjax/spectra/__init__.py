"""Line-by-line infrared absorption. Wavenumbers are in cm⁻¹, pressures in atm and paths in cm."""

from gasjax.spectra.absorption import Absorption
from gasjax.spectra.cells import Measured
from gasjax.spectra.direct import cross_section
from gasjax.spectra.hitran import read_hitran
from gasjax.spectra.lines import Lines
from gasjax.spectra.spectrometer import Spectrometer
from gasjax.spectra.voigt import voigt

__all__ = [
    "Absorption",
    "Lines",
    "Measured",
    "Spectrometer",
    "cross_section",
    "read_hitran",
    "voigt",
]
