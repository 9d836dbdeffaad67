"""Public data sets, from a local copy or a download, and a simulated one."""

from gasjax.datasets.simulated import simulated_array
from gasjax.datasets.uci_270 import sensor_drift
from gasjax.datasets.uci_322 import DELAYS, FAULTY_SENSOR, SENSORS, dynamic_mixtures
from gasjax.datasets.uci_360 import AIR_SENSORS, air_quality

__all__ = [
    "AIR_SENSORS",
    "DELAYS",
    "FAULTY_SENSOR",
    "SENSORS",
    "air_quality",
    "dynamic_mixtures",
    "sensor_drift",
    "simulated_array",
]
