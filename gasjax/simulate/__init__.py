"""Simulated instruments, with known parameters and noise."""

from gasjax.simulate.bands import synthetic_lines
from gasjax.simulate.electrode import TRACE_HERTZ, ammonia_electrode, electrode_traces
from gasjax.simulate.ndir import NDIR_CELSIUS, NDIR_NOISE, NDIR_PPM, ndir_sensor, simulate_ndir
from gasjax.simulate.sensor_array import (
    EXPONENTS,
    SENSITIVITIES,
    noisy_samples,
    power_law_array,
    simulate_array,
)
from gasjax.simulate.transformer import (
    FAULT_PATTERNS,
    OIL_GASES,
    OIL_NOISE,
    simulate_transformer,
    transformer_array,
)

__all__ = [
    "EXPONENTS",
    "FAULT_PATTERNS",
    "NDIR_CELSIUS",
    "NDIR_NOISE",
    "NDIR_PPM",
    "OIL_GASES",
    "OIL_NOISE",
    "SENSITIVITIES",
    "TRACE_HERTZ",
    "ammonia_electrode",
    "electrode_traces",
    "ndir_sensor",
    "noisy_samples",
    "power_law_array",
    "simulate_array",
    "simulate_ndir",
    "simulate_transformer",
    "synthetic_lines",
    "transformer_array",
]
