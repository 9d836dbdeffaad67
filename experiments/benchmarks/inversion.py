"""Inversion against optimistix, with the same fitted model, weights and precision."""

import math
from collections.abc import Iterator

import jax

import gasjax as gj
from experiments.benchmarks import simulated_data
from experiments.benchmarks.peers import build_optimistix_inverter
from experiments.benchmarks.timing import BenchmarkRow, compare_timings, time_calls


def benchmark_inversions() -> Iterator[BenchmarkRow]:
    yield from _benchmark_method("power-law")
    yield from _benchmark_method("local-linear")


def _benchmark_method(method: str) -> Iterator[BenchmarkRow]:
    train = simulated_data.to_dataframe(simulated_data.simulate_samples(600, 0))
    test = simulated_data.simulate_samples(100_000, 1)
    table = simulated_data.to_dataframe(test)
    model = gj.calibrate(train, simulated_data.GASES, simulated_data.SENSORS, method=method)
    fitted = jax.device_put(model.fitted)
    peer_invert = build_optimistix_inverter(fitted)
    peer_timing = time_calls(lambda: peer_invert(test.responses))
    estimate_with_vmap = jax.jit(lambda fitted, y: jax.vmap(fitted.estimate)(y))
    interfaces = {
        "estimate_many": lambda: fitted.estimate_many(test.responses).value,
        "jit and vmap": lambda: estimate_with_vmap(fitted, test.responses).value,
        "DataFrame": lambda: model.predict(table)[simulated_data.GASES].to_numpy(),
    }
    for interface, function in interfaces.items():
        timing = time_calls(function)
        if interface == "DataFrame":  # no cold time: estimate_many already compiled its code
            timing = timing._replace(cold=math.nan)
        rmse = simulated_data.format_rmse(timing.result, test)
        peer_rmse = simulated_data.format_rmse(peer_timing.result, test)
        note = f"RMSE {rmse} against {peer_rmse}"
        yield compare_timings(
            f"100,000 {method} inversions: {interface}", timing, "optimistix", peer_timing, note
        )
