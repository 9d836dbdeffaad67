"""Searches against PyGAD, pyswarms and evosax."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import gasjax as gj
from experiments.benchmarks.timing import BenchmarkRow, compare_timings, time_calls

DIMENSION_COUNT, POPULATION_SIZE, GENERATION_COUNT, SEED_COUNT = 10, 40, 250, 30


def sphere(x: Any, xp: Any = jnp) -> Any:
    return xp.sum(x**2, axis=-1)


def rosenbrock(x: Any, xp: Any = jnp) -> Any:
    return xp.sum(100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2, axis=-1)


def rastrigin(x: Any, xp: Any = jnp) -> Any:
    return xp.sum(x**2 + 10 - 10 * xp.cos(2 * np.pi * x), axis=-1)


def ackley(x: Any, xp: Any = jnp) -> Any:
    root_mean_square = xp.sqrt(xp.mean(x**2, axis=-1))
    mean_cosine = xp.mean(xp.cos(2 * np.pi * x), axis=-1)
    return 20 + np.exp(1) - 20 * xp.exp(-0.2 * root_mean_square) - xp.exp(mean_cosine)


# The standard domain of each function is [−limit, limit]. The names label the benchmark cases.
LIMITS = {sphere: 5.12, rosenbrock: 2.048, rastrigin: 5.12, ackley: 32.768}


def minimize_over_seeds(
    search: gj.search.AbstractSearch, function: Callable, limit: float
) -> Array:
    space = gj.search.Range(np.full(DIMENSION_COUNT, -limit), limit)
    keys = jax.random.split(jax.random.key(0), SEED_COUNT)
    return jax.vmap(lambda key: search.minimize(function, space, key=key).fitness)(keys)


def benchmark_searches() -> Iterator[BenchmarkRow]:
    comparisons: list[tuple[gj.search.AbstractSearch, str, Callable]] = [
        (gj.search.Genetic(POPULATION_SIZE, GENERATION_COUNT), "PyGAD", _run_pygad),
        (gj.search.Swarm(POPULATION_SIZE, GENERATION_COUNT), "pyswarms", _run_pyswarms),
    ]
    for search, name, run_peer in comparisons:
        for function, limit in LIMITS.items():
            timing = time_calls(functools.partial(minimize_over_seeds, search, function, limit))
            peer_timing = time_calls(functools.partial(run_peer, function, limit), warm_runs=0)
            case = (
                f"{type(search).__name__}, {function.__name__}: {SEED_COUNT} × 10,000 evaluations"
            )
            note = (
                f"median {np.median(timing.result):.2g} against {np.median(peer_timing.result):.2g}"
            )
            yield compare_timings(case, timing, name, peer_timing, note)
    yield from _benchmark_overhead()


def _run_pygad(function: Callable, limit: float) -> list[float]:
    """Run PyGAD's defaults. It does not rescore its elite, so it gets extra generations."""
    import pygad

    def run_seed(seed: int) -> float:
        search = pygad.GA(
            num_generations=-(-POPULATION_SIZE * (GENERATION_COUNT - 1) // (POPULATION_SIZE - 1)),
            num_parents_mating=POPULATION_SIZE // 4,
            fitness_func=lambda search, x, indices: -function(np.asarray(x), np),
            fitness_batch_size=POPULATION_SIZE,
            sol_per_pop=POPULATION_SIZE,
            num_genes=DIMENSION_COUNT,
            init_range_low=-limit,
            init_range_high=limit,
            random_seed=seed,
            suppress_warnings=True,
        )
        search.run()
        return -max(search.best_solutions_fitness)

    return [run_seed(seed) for seed in range(SEED_COUNT)]


def _run_pyswarms(function: Callable, limit: float) -> list[float]:
    """Run pyswarms with Clerc and Kennedy's coefficients, because it has no defaults."""
    # pyswarms writes a log file into the working directory.
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        from pyswarms.single import GlobalBestPSO

        def run_seed(seed: int) -> float:
            np.random.seed(seed)  # noqa: NPY002  (pyswarms uses the global generator)
            options = {"w": 0.7298, "c1": 1.4962, "c2": 1.4962}
            upper = np.full(DIMENSION_COUNT, limit)
            swarm = GlobalBestPSO(POPULATION_SIZE, DIMENSION_COUNT, options, (-upper, upper))
            return swarm.optimize(lambda x: function(x, np), GENERATION_COUNT, verbose=False)[0]

        return [run_seed(seed) for seed in range(SEED_COUNT)]


def _compute_rbf_error(genes: Array, x: Array, y: Array) -> Array:
    """Compute the sum of absolute errors of a 2-7-1 radial basis network."""
    squared_distances = jnp.sum((x[:, None] - genes[:14].reshape(1, 7, 2)) ** 2, axis=2)
    predictions = (
        jnp.exp(-squared_distances / (0.01 + genes[None, 14:21] ** 2)) @ genes[21:28] + genes[28]
    )
    return jnp.sum(abs(predictions - y))


def _benchmark_overhead() -> Iterator[BenchmarkRow]:
    from evosax.algorithms import PSO, SimpleGA

    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.uniform(-1, 1, (80, 2)))
    populations = jnp.asarray(rng.uniform(-1, 1, (400, 80, 29)))
    y, space = jnp.sin(2 * x[:, 0]) * x[:, 1], gj.search.Range(np.full(29, -1.0), 1.0)
    evaluate_population = jax.vmap(lambda genes: _compute_rbf_error(genes, x, y))
    evaluate_all = jax.jit(lambda populations: jax.lax.map(evaluate_population, populations))
    evaluation_timing = time_calls(lambda: evaluate_all(populations), warm_runs=10)

    @functools.partial(jax.jit, static_argnums=0)
    def run_evosax(algorithm: type, key: PRNGKeyArray) -> Array:
        strategy = algorithm(population_size=80, solution=jnp.zeros(29))
        settings = strategy.default_params

        def run_generation(state: Any, key: PRNGKeyArray) -> tuple[Any, None]:
            members, state = strategy.ask(key, state, settings)
            return strategy.tell(key, members, evaluate_population(members), state, settings)[
                0
            ], None

        initial_state = strategy.init(
            key, populations[0], evaluate_population(populations[0]), settings
        )
        return jax.lax.scan(run_generation, initial_state, jax.random.split(key, 399))[
            0
        ].best_fitness

    comparisons: dict[str, tuple[gj.search.AbstractSearch, type]] = {
        "Genetic": (gj.search.Genetic(80, 400), SimpleGA),
        "Genetic.textbook": (gj.search.Genetic.textbook(), SimpleGA),
        "Swarm": (gj.search.Swarm(80, 400), PSO),
    }
    for name, (search, algorithm) in comparisons.items():
        timing = time_calls(
            functools.partial(search.minimize, _compute_rbf_error, space, x, y), warm_runs=10
        )
        peer_timing = time_calls(
            functools.partial(run_evosax, algorithm, jax.random.key(0)), warm_runs=10
        )
        note = f"{timing.warm / evaluation_timing.warm:.2f} × the evaluations alone"
        yield compare_timings(
            f"{name}, 80 × 400 on a 2-7-1 RBF network", timing, "evosax", peer_timing, note
        )


def search_rbf_with_pygad(x: np.ndarray, y: np.ndarray) -> tuple[Callable, np.ndarray, float]:
    """Return a batched 2-7-1 RBF network function, PyGAD's best genes and their Σ |error|."""
    import pygad

    lower = np.repeat([x.min(), 0.05, -8], [14, 7, 8])
    upper = np.repeat([x.max(), 0.7, 8], [14, 7, 8])

    def apply_network(unit_genes: np.ndarray, x: np.ndarray) -> np.ndarray:
        genes = lower + np.asarray(unit_genes) * (upper - lower)
        squared_distances = (genes[:, :7, None] - x[:, 0]) ** 2 + (
            genes[:, 7:14, None] - x[:, 1]
        ) ** 2
        hidden = np.exp(-np.log(2) * genes[:, 14:21, None] ** 2 * squared_distances)
        return (genes[:, None, 21:28] @ hidden)[:, 0] + genes[:, 28:]

    def compute_fitness(search: object, unit_genes: np.ndarray, indices: object) -> np.ndarray:
        return 1 / abs(apply_network(unit_genes, x) - y).sum(axis=1)

    search = pygad.GA(
        num_generations=400,
        num_parents_mating=40,
        fitness_func=compute_fitness,
        fitness_batch_size=80,
        sol_per_pop=80,
        num_genes=29,
        init_range_low=0,
        init_range_high=1,
        parent_selection_type="rws",
        crossover_probability=0.3,
        mutation_num_genes=1,
        random_mutation_min_val=-0.1,
        random_mutation_max_val=0.1,
        random_seed=0,
        suppress_warnings=True,
    )
    search.run()
    best_genes = search.best_solution(search.last_generation_fitness)[0]
    return apply_network, best_genes, 1 / max(search.best_solutions_fitness)
