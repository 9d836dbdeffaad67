import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from experiments.real_mixtures import load_train_test
from gasjax.runtime.compilation import clear_programs


def pytest_configure(config):
    """Lower XLA's optimization level and share a compilation cache: compiling dominates."""
    if hasattr(config, "workerinput"):  # an xdist worker inherits the environment
        return
    flags = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    os.environ.setdefault("XLA_FLAGS", flags)
    # The OpenBLAS thread pools of parallel workers would oversubscribe the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    cache_directory = tempfile.TemporaryDirectory()
    config.add_cleanup(cache_directory.cleanup)
    os.environ.setdefault("GASJAX_CACHE_DIR", cache_directory.name)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache_directory.name)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets, which is not part of the repository."""
    directory = Path(os.environ.get("GASJAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"public data not found in {directory}; set GASJAX_DATA")
    return directory


@pytest.fixture
def x64():
    """Enable float64 for tests of the array API. The table API must work without it."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _configure_xla_optimization(request, monkeypatch):
    """Disable most XLA optimizations, also in subprocesses, unless a test is marked `optimized`."""
    disable_optimizations = request.node.get_closest_marker("optimized") is None
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(disable_optimizations))
    jax.config.update("jax_disable_most_optimizations", disable_optimizations)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True, scope="module")
def _clear_compilation_caches():
    yield
    jax.clear_caches()
    clear_programs()


@pytest.fixture
def compilations():
    """A list that gets an entry for each program that XLA compiles during the test."""
    events = []

    def record_event(name, *_, **__):
        if name.endswith("backend_compile_duration"):
            events.append(name)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.fixture
def simulate():
    """A function from a seed to a table of two gases, four sensors and a temperature."""

    def simulate_table(seed):
        rng = np.random.default_rng(seed)
        c, t = rng.uniform(0, 100, (80, 2)), rng.uniform(15, 35, (80, 1))
        doses = c @ np.array([[0.10, 0.01, 0.05, 0.02], [0.01, 0.08, 0.05, 0.12]])
        y = (1 + doses) ** 0.7 + 0.02 * t + rng.normal(0, 0.03, (80, 4))
        return pd.DataFrame(np.hstack([c, y, t]), columns=["co", "no2", "a", "b", "c", "d", "T"])

    return simulate_table


@pytest.fixture
def mixtures(simulate):
    return simulate(0)


@pytest.fixture
def real_mixtures(data):
    """Training and test segments of UCI 322's methane recording that last at least 60 s."""
    path = data / "dynamic-mixtures" / "ethylene_methane_segments_normalised.txt"
    return load_train_test(path)
