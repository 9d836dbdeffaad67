"""Time RADIS in its own Python environment, because it needs an older pandas.

Arguments: LINES_DIRECTORY START STOP STATES.npy RESULT.npz
"""

import sys
import time
from pathlib import Path

import numpy as np
from radis import SpectrumFactory

GASES = ("CO2", "H2O")


def main(
    lines_directory: Path, start: float, stop: float, states: np.ndarray, result_path: str
) -> None:
    factories = []
    for gas in GASES:
        factory = SpectrumFactory(
            start,
            stop,
            molecule=gas,
            isotope="1",
            wstep=0.01,
            truncation=25,
            neighbour_lines=25,
            verbose=0,
            warnings=False,
        )
        factory.load_databank(
            path=str(lines_directory / f"{gas}.par"), format="hitran", db_use_cached=False
        )
        factories.append(factory)
    seconds = []
    for _ in range(2):
        start_time = time.perf_counter()
        optical_depths = [
            sum(
                factory.eq_spectrum(kelvin, mole_fraction=fraction).get("absorbance", copy=False)[1]
                for factory, fraction in zip(factories, fractions, strict=True)
            )
            for kelvin, *fractions in states
        ]
        seconds.append(time.perf_counter() - start_time)
    np.savez(result_path, seconds=seconds, first=optical_depths[0])


if __name__ == "__main__":
    lines_directory, start, stop, states_path, result_path = sys.argv[1:]
    main(Path(lines_directory), float(start), float(stop), np.load(states_path), result_path)
