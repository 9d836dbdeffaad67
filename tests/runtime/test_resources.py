"""Memory limits, the choice of device, and the progress bar."""

import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

import gasjax as gj
from gasjax.runtime import hardware, memory, progress
from gasjax.runtime.devices import MIN_ACCELERATOR_CELLS, select_device
from gasjax.runtime.threads import map_parallel


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    def write_files(membership, limits):
        (tmp_path / "membership").write_text(membership)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")
        memory.read_system_limit.cache_clear()

    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    yield write_files
    memory.read_system_limit.cache_clear()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 10**9}),
        ("0::/job/step\n", {"job/memory.max": 10**9, "job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/job\n", {"memory/job/memory.limit_in_bytes": 10**9}),
    ],
)
def test_budget_respects_the_cgroup_limit(write_cgroup, membership, limits):
    write_cgroup(membership, limits)
    with jax.default_device("cpu"):
        assert hardware.get_memory_budget() == 10**9 // 2


def test_budget_respects_the_limit_of_a_dask_worker():
    distributed = pytest.importorskip("distributed")

    def get_budgets():
        with jax.default_device("cpu"):
            return map_parallel(lambda _: hardware.get_memory_budget(), range(2), 2)

    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with distributed.Client(memory_limit="1.5GB", protocol="inproc://", **options) as client:
        client.run(
            lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", False)
        )
        assert client.submit(get_budgets).result() == [750_000_000] * 2


def test_oversized_fit_is_refused_before_it_compiles(write_cgroup, mixtures, compilations, x64):
    write_cgroup("0::/\n", {"memory.max": 10_000})
    with pytest.raises(gj.InputError, match="memory limit"):
        gj.calibrate(mixtures, "co", "a:d", method="bayesian-mlp")
    with pytest.raises(gj.InputError, match="memory limit"):
        gj.Invert(gj.PowerLaw()).fit(gj.Samples(mixtures[["co"]], mixtures[["a", "b", "c"]]))
    assert compilations == []


def test_small_work_uses_the_cpu_unless_a_device_is_given():
    assert select_device(None, MIN_ACCELERATOR_CELLS - 1) == "cpu"
    assert select_device(None, MIN_ACCELERATOR_CELLS) is None
    assert select_device("cpu", MIN_ACCELERATOR_CELLS) == jax.devices("cpu")[0]
    with jax.default_device(jax.devices()[0]):
        assert select_device(None, 1) is None
    with pytest.raises(gj.InputError, match="device='abacus'"):
        select_device("abacus", 1)


def test_programs_run_on_the_requested_device():
    program = """
import jax, numpy as np, gasjax as gj
from gasjax.runtime.compilation import Executable
used, run = set(), Executable.run
def record_device(self, *arguments):
    used.update(self.code.call(*arguments)[0].devices())
    return run(self, *arguments)
Executable.run = record_device
jax.config.update("jax_num_cpu_devices", 2)
c, device = np.linspace(1, 9, 20), jax.devices("cpu")[1]
table = np.column_stack([c, np.log(c) + 0.01 * np.sin(9 * c)])
gj.calibrate(table, 0, 1, method="log-law", device=device).predict(table, device=device)
assert used == {device}, used
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_bar_follows_nested_steps_and_appears_only_after_the_delay(monkeypatch, capsys):
    with progress.show_progress("quick", True):
        pass
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    create_bar, is_drawn = progress.create_bar, threading.Event()

    def create_observed_bar(*arguments, **options):
        bar = create_bar(*arguments, **options)
        bar.refresh = lambda **_: (bar.display(), bar.n == 0.25 and is_drawn.set())
        return bar

    monkeypatch.setattr(progress, "create_bar", create_observed_bar)
    with progress.show_progress("slow", True), progress.reserve_step(0.5):
        map_parallel(lambda item: item and is_drawn.wait(60), [False, True], 1)
    output = capsys.readouterr().err
    assert "slow:  25%" in output
    assert "slow: 100%" in output


def test_threads_inherit_the_precision(x64):
    dtypes = map_parallel(lambda _: jax.numpy.zeros(1).dtype, range(2), 2)
    assert dtypes == [np.float64] * 2
