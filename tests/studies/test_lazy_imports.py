"""Functions that use `lazy import`. Their source is text, so that Python 3.12 parses this file."""

import sys

import distributed
import pytest

import gasjax as gj

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")

SOURCE = """
lazy import jax.numpy as jnp
lazy import lazy_package.constants
lazy import missing_optional_module
lazy import wsgiref.util
lazy from statistics import mean

def add_offset(key, repeat):
    if repeat > 100:
        return missing_optional_module.value
    is_hop_by_hop = wsgiref.util.is_hop_by_hop("connection")
    return jnp.asarray(mean([repeat]) + lazy_package.constants.OFFSET * is_hop_by_hop)
"""


def unload_package():
    for name in [name for name in sys.modules if name.startswith("lazy_package")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "lazy_package"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "constants.py").write_text("OFFSET = 10")
    (directory / "functions.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield directory
    unload_package()


def define_function():
    namespace = {"__name__": "__main__"}
    exec(SOURCE, namespace)
    return namespace["add_offset"]


def test_study_resumes_before_and_after_the_imports_are_resolved(tmp_path, package_directory):
    options = {"jit": False, "folder": tmp_path / "study"}
    function = define_function()
    assert gj.study(function, 1, **options)["value"].tolist() == [10]
    assert gj.study(function, 2, **options)["value"].tolist() == [10, 11]
    unload_package()
    assert gj.study(define_function(), 3, **options)["value"].tolist() == [10, 11, 12]
    unload_package()
    (package_directory / "constants.py").write_text("OFFSET = 200")
    with pytest.raises(gj.InputError, match="other code or data"):
        gj.study(define_function(), 3, **options)


def test_study_runs_twice_on_dask_and_checks_inputs_on_the_worker(tmp_path):
    from lazy_package.functions import add_offset

    options = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        for function in [define_function(), add_offset] * 2:  # pickled by value, and by reference
            actual = gj.study(function, 2, jit=False, scheduler=cluster)
            assert actual["value"].tolist() == [10, 11]

        def read_number(key):
            return int((tmp_path / "input.txt").read_text())

        options = {"scheduler": cluster, "folder": tmp_path / "study"}
        (tmp_path / "input.txt").write_text("1")
        assert gj.study(read_number, **options)["value"].item() == 1
        (tmp_path / "input.txt").write_text("2")
        with pytest.raises(gj.InputError, match=r"input\.txt, which has changed"):
            gj.study(read_number, **options)
