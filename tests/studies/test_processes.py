"""Studies that are interrupted, killed_pids, sharded or spread over a cluster."""

import os
import signal
import subprocess
import sys
import threading
import time
import types

import distributed
import pandas as pd
import pytest

import gasjax as gj

# Tables are compared bit for bit with a module's fixture, which is compiled as users' code is.
pytestmark = pytest.mark.optimized

# A notebook's law and function. Each run records its process ID and sleeps for DELAY_SECONDS.
NOTEBOOK_SOURCE = """
import os, pathlib, time
import jax, jax.numpy as jnp, numpy as np, gasjax as gj

class Langmuir(gj.AbstractLaw):
    affinity: float = gj.param(0.01, lower=0)
    def response(self, c, conditions):
        return self.affinity * c[0] / (1 + self.affinity * c[0])

def fit_affinity(key, noise, law, levels, pid_directory):
    def record_process_id():
        pathlib.Path(pid_directory, str(os.getpid())).touch()
        time.sleep(float(os.environ.get("DELAY_SECONDS", 0)))
    jax.debug.callback(record_process_id)
    y = jax.vmap(law.response, (0, None))(levels[:, None], {})
    y += noise * jax.random.normal(key, y.shape)
    fit = gj.least_squares(lambda p: p[0] * levels / (1 + p[0] * levels) - y, [Langmuir().affinity])
    return {"affinity": fit.x}

def run_study(pid_directory, **options):
    with jax.enable_x64(True):
        fixed = {"law": Langmuir(0.03), "levels": jnp.linspace(0.1, 100, 7)}
    fixed["pid_directory"] = str(pid_directory)
    return gj.study(fit_affinity, 30, {"noise": [0.01, 0.02]}, fixed=fixed, **options)
"""


@pytest.fixture(scope="module")
def run_study():
    namespace = {"__name__": "__main__"}
    exec(NOTEBOOK_SOURCE, namespace)
    return namespace["run_study"]


@pytest.fixture(scope="module")
def expected(run_study, tmp_path_factory):
    actual = run_study(tmp_path_factory.mktemp("pid_directory"))
    assert actual["affinity"].mean() == pytest.approx(0.03, rel=0.05)
    return actual


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_study_process(tmp_path, **environment):
    program = f"{NOTEBOOK_SOURCE}\nrun_study({str(tmp_path)!r}, folder={str(tmp_path / 'study')!r})"
    return subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | environment, stderr=subprocess.PIPE
    )


def test_a_killed_study_resumes_on_several_devices(tmp_path, expected):
    with start_study_process(tmp_path, DELAY_SECONDS="0.2") as process:
        wait_until(lambda: any(tmp_path.glob("study/chunks/*.npz")))
        process.kill()
    modification_times = {
        path: path.stat().st_mtime_ns for path in tmp_path.glob("study/chunks/*.npz")
    }
    assert 0 < len(gj.load_study(tmp_path / "study", partial=True)) < len(expected)
    with start_study_process(tmp_path, JAX_NUM_CPU_DEVICES="3") as process:
        assert process.wait() == 0, process.stderr.read()
    actual = gj.load_study(tmp_path / "study")
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    assert [each["devices"] for each in actual.attrs["environments"]] == [1, 3]
    assert all(
        path.stat().st_mtime_ns == modification_time
        for path, modification_time in modification_times.items()
    )


def test_ctrl_c_does_not_wait_for_compiled_code(tmp_path):
    program = f"""
import pathlib, signal, jax, gasjax as gj
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
def loop_forever(key):
    jax.debug.callback(pathlib.Path({str(tmp_path / "started")!r}).touch)
    return jax.lax.while_loop(lambda x: x < 2, jax.numpy.sin, jax.random.uniform(key))
gj.study(loop_forever, 4)
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            wait_until((tmp_path / "started").exists)
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
            assert process.returncode == -signal.SIGINT
        finally:
            process.kill()


def test_predictions_are_sharded_across_devices():
    program = """
import jax, numpy as np, gasjax as gj
jax.config.update("jax_enable_x64", True)
outputs = gj.batch_map(lambda x: (2 * x, jax.lax.axis_index("device")), np.arange(5001))
assert np.array_equal(outputs[0], 2 * np.arange(5001)) and set(outputs[1]) == {0, 1, 2}
laws = [gj.LinearLaw(slope=slope) for slope in (1.0, 2.0)]
fitted = gj.Invert(gj.LawModel.known(laws)).with_known_noise(0.1, gj.Box([0], [9]))
c = np.linspace(0, 9, 3000)[:, None]
np.testing.assert_allclose(fitted.estimate_many(c * [1, 2]).value, c, atol=1e-3)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_a_cluster_that_loses_a_worker_gives_the_same_table(
    run_study, expected, tmp_path, monkeypatch
):
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"DELAY_SECONDS": "0.1"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        killed_pids = []

        def kill_worker():
            wait_until(lambda: any(tmp_path.glob("study/chunks/*.npz")))
            killed_pids.append(int(next(tmp_path.glob("[0-9]*")).name))
            os.kill(killed_pids[0], signal.SIGKILL)

        kill_thread = threading.Thread(target=kill_worker)
        kill_thread.start()
        actual = run_study(tmp_path, scheduler=cluster.scheduler_address, folder=tmp_path / "study")
        assert killed_pids
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
        worker_pids = {int(path.name) for path in tmp_path.glob("[0-9]*")}
        assert len(worker_pids) >= 2
        assert os.getpid() not in worker_pids

        with distributed.Client(cluster) as client:
            client_module = types.ModuleType("only_on_the_client")
            exec("def return_zero(key): return 0", vars(client_module))
            monkeypatch.setitem(sys.modules, client_module.__name__, client_module)
            with pytest.raises(gj.InputError, match="lacks the study's code"):
                gj.study(client_module.return_zero, scheduler=client)
            assert gj.study(lambda key: 1, 2, scheduler=client, jit=False)["value"].sum() == 2
