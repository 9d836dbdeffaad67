"""SVR searches with equal evaluation budgets, and baseline models, on 270 standards."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

import gasjax as gj
from experiments.config import ExperimentConfig, compute_median_fitness_curves, select_records
from experiments.estimation import Calibrator, estimate_concentrations
from experiments.mpso_svr_ammonia.measurements import (
    STANDARDS,
    TEST_SOLUTIONS,
    sample_solutions,
    simulate_readings,
)

TRUE_LAW, POPULATION_SIZE, RANDOM_SOLUTION_COUNT = "true law", 20, 300


def build_searches(generations: int) -> dict[str, gj.search.AbstractSearch]:
    return {
        "MPSO, mutating": gj.search.Swarm.mutating(POPULATION_SIZE, generations),
        "MPSO, cooling": gj.search.Swarm.cooling(POPULATION_SIZE, generations),
        "GA": gj.search.Genetic(POPULATION_SIZE, generations),
        "grid": gj.search.Grid(POPULATION_SIZE, generations),
    }


def build_baselines() -> dict[str, Calibrator]:
    limits, conditions = gj.Box(jnp.array([0.5]), jnp.array([50.0])), {"T": (10, 35), "pH": (8, 11)}
    # With one sensor, the estimate does not depend on the noise level.
    true_law = gj.Invert(gj.simulate.ammonia_electrode()).with_known_noise(
        jnp.ones(1), limits, conditions
    )
    return {
        "polynomial of c": gj.Regress(gj.Polynomial(4)),
        "polynomial of log c": gj.LogScale(gj.Regress(gj.Polynomial(4))),
        "svr, with log=False": gj.METHODS["svr"](),
        "svr": gj.LogScale(gj.METHODS["svr"]()),
        "electrode": gj.METHODS["electrode"](),
        TRUE_LAW: true_law,
    }


@jax.jit
def simulate_train_test(key: PRNGKeyArray) -> tuple[gj.Samples, gj.Samples]:
    """Simulate the standards and the test set: six fixed solutions, then random ones.

    The random solutions reduce the sampling variance of the test RMSE.
    """
    keys = jax.random.split(key, 4)
    test_solutions = jnp.vstack([TEST_SOLUTIONS, sample_solutions(keys[0], RANDOM_SOLUTION_COUNT)])
    folds = gj.Folds(jax.random.permutation(keys[1], len(STANDARDS)) % 3, blocks=3)
    train = simulate_readings(keys[2], STANDARDS)
    train = gj.Samples(train.concentrations, train.responses, train.conditions, folds=folds)
    return train, simulate_readings(keys[3], test_solutions)


def evaluate_search(key: PRNGKeyArray, search: gj.search.AbstractSearch) -> list[dict]:
    """Tune an SVR on log10 c. On a linear scale the lowest standards would be smaller than ε."""
    train, test = simulate_train_test(key)
    train = gj.Samples(
        jnp.log10(train.concentrations), train.responses, train.conditions, folds=train.folds
    )
    tuned = gj.Tuned(gj.Regress(gj.SVR()), gj.SVR.space(), search)
    search_result = tuned.tune(train, key=key)
    log_estimates = tuned.with_settings(search_result.point).fit_and_estimate(train, test)
    curves = {
        "generation": range(search.generations),
        "best": search_result.best,
        "mean": search_result.mean,
    }
    return [_build_record(10**log_estimates, test), curves]


def evaluate_baselines(key: PRNGKeyArray) -> list[dict]:
    train, test = simulate_train_test(key)
    return [
        {"model": name} | _build_record(estimate_concentrations(model, train, test, key), test)
        for name, model in build_baselines().items()
    ]


def _build_record(estimates: Array, test: gj.Samples) -> dict:
    return {
        "solution": range(len(estimates)),
        "truth": test.concentrations[:, 0],
        "estimate": estimates[:, 0],
    }


def compute_results(config: ExperimentConfig, generations: int) -> tuple[pd.DataFrame, ...]:
    """Return the error metrics, the first repeat's six solutions and the median fitness curves."""
    search_runs = config.run_study(evaluate_search, grid={"search": build_searches(generations)})
    tuned_runs = select_records(search_runs, "solution").rename(columns={"search": "model"})
    runs = pd.concat([tuned_runs, config.run_study(evaluate_baselines)], ignore_index=True)
    is_fixed_solution = runs["solution"] < len(TEST_SOLUTIONS)
    group_keys = [runs["repeat"], runs["model"]]
    # Clip estimates at 0.05 mg/L, a tenth of the lowest standard, so that the logarithm is finite.
    squared_errors = (runs["estimate"].clip(lower=0.05) / runs["truth"]).map(np.log10) ** 2
    rmse = (
        squared_errors.groupby(group_keys, sort=False).mean(skipna=False).unstack(sort=False) ** 0.5
    )
    percent_errors = 100 * abs(runs["estimate"] / runs["truth"] - 1).where(is_fixed_solution)
    ratios = rmse.div(rmse[TRUE_LAW], axis=0)
    metrics = {
        "rmse_millidecades": 1000 * rmse.median(skipna=False),
        "over_floor": ratios.median(skipna=False),
        "highest_over_floor": ratios.max(skipna=False),
        "worst_percent_of_six": percent_errors.groupby(group_keys).max().groupby("model").median(),
    }
    first_repeat = runs[is_fixed_solution & (runs["repeat"] == 0)].groupby("model", sort=False)[
        "estimate"
    ]
    solutions = pd.DataFrame(TEST_SOLUTIONS, columns=["truth", "T", "pH"])
    return (
        pd.DataFrame(metrics).loc[runs["model"].unique()].reset_index(names="model"),
        solutions.assign(**{str(name): estimates.to_numpy() for name, estimates in first_repeat}),
        compute_median_fitness_curves(search_runs, "search"),
    )
