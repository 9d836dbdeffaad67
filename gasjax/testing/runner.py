"""Run the checks of a law in order, and report the first failure."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gasjax.api.known import Ranges, parse_ranges
from gasjax.errors import InputError, check_seed
from gasjax.laws.law import AbstractLaw
from gasjax.runtime.precision import in_float64
from gasjax.testing.equation import check_compilation, check_declarations, check_derivatives
from gasjax.testing.evaluation import evaluate_law
from gasjax.testing.simulation import (
    check_recovery,
    check_round_trip,
    check_saving,
    simulate_calibration,
)


class LawError(AssertionError):
    """A law fails a check of `check_law`. The message says what to change."""


@in_float64
def check_law(
    law: AbstractLaw,
    targets: Ranges | None = None,
    conditions: Ranges | None = None,
    *,
    seed: int = 0,
) -> pd.Series:
    """Check that a law can be compiled, differentiated, fitted, inverted and saved.

    Args:
        law: The law. Sensors are simulated near its parameter values, so these should be typical.
        targets: The (lowest, highest) concentration of each gas, by name. By default, one gas from
            0 to 100.
        conditions: The (lowest, highest) value of each condition, by name.
        seed: The seed of the simulated parameters and noise.

    Returns:
        The result of each check as text, indexed by the name of the check.

    Raises:
        LawError: At the first check that fails, or if `law` is not an instance of `AbstractLaw`.
        InputError: If a range or `seed` is invalid.
    """
    if not isinstance(law, AbstractLaw):
        raise LawError(f"law must be an instance of a subclass of gasjax.AbstractLaw, not {law!r}.")
    check_seed(seed)
    targets, conditions = targets or {"c": (0, 100)}, conditions or {}
    ranges = [*parse_ranges("targets", targets), *parse_ranges("conditions", conditions)]
    rng, results = np.random.default_rng(seed), {}

    @contextlib.contextmanager
    def report_failure(check_name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            message = f"{type(law).__name__} fails the check of {check_name}. {error}"
            raise LawError(message) from error.__cause__

    with report_failure("its response"):
        evaluation = evaluate_law(law, tuple(targets), tuple(conditions), np.array(ranges), rng)
        results["shapes"] = "one number for one sample"
        results["jit and vmap"] = check_compilation(evaluation)
    with report_failure("its derivatives"):
        results["derivatives"] = check_derivatives(evaluation)
    with report_failure("its declarations"):
        results["declarations"] = check_declarations(evaluation, rng)
    with report_failure("parameter recovery"):
        calibration = simulate_calibration(evaluation, law, rng)
        results["recovery"] = check_recovery(evaluation, calibration)
    with report_failure("the round trip"):
        results["round trip"] = check_round_trip(evaluation, calibration)
    with report_failure("saving"):
        results["saving"] = check_saving(evaluation, calibration)
    return pd.Series(results, name=type(law).__name__)
