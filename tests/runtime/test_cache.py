"""Compiled programs are reused by later processes, and a bad cache costs only time."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import gasjax as gj
from gasjax.runtime import disk_cache
from gasjax.runtime.compilation import clear_programs
from gasjax.runtime.padding import get_padded_size

CALIBRATION = """
import sys, jax, numpy as np, gasjax as gj
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
settings = dict(jax.config.values)
c = np.linspace(1, 100, int(sys.argv[1]))
table = np.column_stack([c, np.sqrt(c) + 0.01 * np.sin(9 * c), np.log(c) + 0.01 * np.cos(7 * c)])
value = gj.calibrate(table, 0, [1, 2], method=sys.argv[2]).predict([[7.0, np.log(49)]]).iloc[0, 0]
assert abs(value - 49) < 10 and settings == jax.config.values
print(sum(name.endswith("backend_compile_duration") for name in events))
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GASJAX_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    clear_programs()
    return tmp_path / "programs"


def count_compilations(row_count, method):
    command = [sys.executable, "-c", CALIBRATION, str(row_count), method]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("method", ["linear", "pls", "polynomial", "rbf"])
def test_closed_form_methods_compile_nothing(method):
    assert count_compilations(40, method) == 0


@pytest.mark.parametrize("method", ["log-law", "bayesian-mlp"])  # the second calls LAPACK
def test_second_process_with_another_row_count_compiles_nothing(method):
    assert count_compilations(40, method) == 2  # the fit and the prediction
    assert count_compilations(37, method) == 0


def scale_items(table):
    return gj.batch_map(lambda x: x * table, np.ones(3))[0]


def test_programs_that_differ_in_a_constant_or_an_argument_are_distinct(x64):
    for table in (np.arange(5000.0), -np.arange(5000.0), np.ones(2), np.zeros(2)):
        np.testing.assert_array_equal(scale_items(table), table)
    first, second = np.float64(2), np.float64(3)
    assert gj.batch_map(lambda x, a, b: x * a, np.ones(1), first, second)[0] == 2
    assert gj.batch_map(lambda x, a, b: x * b, np.ones(1), first, second)[0] == 3


def test_program_that_calls_python_is_not_stored(cache_directory, x64):
    for offset in (1.0, 2.0):

        def add_offset(x, offset=offset):
            return jax.pure_callback(lambda x: x + offset, x, x)

        assert gj.batch_map(add_offset, np.zeros(1), heavy=True)[0] == offset
    assert not list(cache_directory.glob("*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:99] + b"x" + b[100:], lambda b: b""]
)
def test_damaged_entry_is_replaced(damage, cache_directory, x64):
    scale_items(np.arange(3.0))
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk_cache.read_entry(entry.name) is None
    clear_programs()
    np.testing.assert_array_equal(scale_items(np.arange(3.0)), np.arange(3.0))
    assert disk_cache.read_entry(entry.name) is not None


def test_unwritable_or_shared_directory_is_not_used(cache_directory, monkeypatch, tmp_path, x64):
    cache_directory.mkdir()
    cache_directory.chmod(0o777)
    assert scale_items(np.ones(1)) == 1
    assert not list(cache_directory.iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("GASJAX_CACHE_DIR", str(tmp_path / "file"))
    assert scale_items(np.full(1, 2.0)) == 2


def test_least_recently_used_entries_are_evicted(cache_directory, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        disk_cache.write_entry(key, bytes(1000))
        os.utime(cache_directory / key, (age, age))
    disk_cache.read_entry("a")
    disk_cache.write_entry("d", bytes(1000))
    assert sorted(entry.name for entry in cache_directory.iterdir()) == ["a", "c", "d"]


def test_padding_sizes_are_few_and_cross_no_threshold():
    row_counts = np.arange(64, 200_000, 7)
    sizes = np.array([get_padded_size(int(count)) for count in row_counts])
    assert np.all((row_counts <= sizes) & (sizes <= 1.5 * row_counts))
    assert len(set(sizes)) < 70
    assert get_padded_size(390, [400]) == 400 < get_padded_size(401, [400])
