"""The default method: validate a shortlist that suits the table, and keep the best."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
from jaxtyping import PRNGKeyArray

from gasjax.calibrators.invert import Invert
from gasjax.calibrators.log_scale import LogScale
from gasjax.core.calibrator import AbstractCalibrator, LogWrapper
from gasjax.core.cross_fitting import CrossFit, FitContext
from gasjax.core.fitted import AbstractFittedCalibrator
from gasjax.core.fitting import Key, build_raw_key
from gasjax.core.log_axis import LogAxis
from gasjax.core.samples import Samples
from gasjax.errors import InputError, check_choice
from gasjax.laws.electrode import ElectrodeLaw
from gasjax.laws.ndir import NDIRLaw
from gasjax.laws.temperature import Temperature
from gasjax.runtime.devices import use_device
from gasjax.runtime.hardware import count_cores
from gasjax.runtime.precision import precision, require_precision
from gasjax.runtime.pytrees import is_tracing, to_numpy
from gasjax.runtime.threads import map_parallel
from gasjax.selection.methods import NAMED_METHODS
from gasjax.selection.stacking import select_candidates
from gasjax.validation.cross_validation import ValidationResult, cross_validate

# One candidate can compile while another runs. Each holds its own compiler memory.
MAX_WORKERS = 4


class Auto(AbstractCalibrator):
    """Validate several methods, and fit an ensemble of the best for each gas.

    It selects on the host, so it cannot be compiled, mapped or wrapped.

    Args:
        methods: The names of the candidates, simplest first. By default, `shortlist`.
        log: Whether the candidates are on a `LogScale`, and their errors count in decades.
        temperature: The condition that `ndir` and `electrode` take as the temperature.

    Raises:
        InputError: If a name is not in `METHODS`.
    """

    methods: tuple[str, ...] = eqx.field(static=True, default=(), converter=tuple)
    log: bool | None = eqx.field(static=True, default=None)
    temperature: Temperature | None = None

    def __check_init__(self) -> None:
        for name in self.methods:
            check_choice("Each of Auto's methods", name, tuple(NAMED_METHODS))

    def rows_needed(self, samples: Samples) -> int:
        return 3

    def describe(self) -> str:
        return "auto"

    @property
    def log_scale(self) -> bool | None:
        return self.log

    def with_log_scale(self, log: bool, wrap: LogWrapper) -> Self:
        return replace(self, log=log)

    def with_temperature(self, temperature: Any) -> Self:
        return replace(self, temperature=temperature)

    def shortlist(self, samples: Samples) -> list[str]:
        """List the default candidates.

        Args:
            samples: The calibration data. Only its shape matters.

        Returns:
            The names of the methods that suit that shape, simplest first.
        """
        row_count, gas_count = samples.concentrations.shape
        channel_count = samples.responses.shape[1]
        forward_inputs = gas_count + len(samples.conditions)
        direct_inputs = channel_count + len(samples.conditions)
        is_array = channel_count <= 64 and gas_count <= 6
        suitability = {
            "linear": True,
            "pls": direct_inputs > 1 and row_count >= 12,
            "electrode": is_array and bool(self.log),
            "log-law": is_array,
            "power-law": is_array,
            "ndir": channel_count <= 2 * gas_count or self.temperature is not None,
            "polynomial": direct_inputs <= 18 and row_count >= 3 * direct_inputs + 6,
            "local-linear": is_array and forward_inputs <= 2 and row_count >= 15 * forward_inputs,
            "rbf": row_count >= 20,
            "bayesian-mlp": direct_inputs <= 32 and row_count >= 20,
            "pca-mlp": direct_inputs > 32 and row_count >= 20,
        }
        return [name for name, is_suitable in suitability.items() if is_suitable]

    def fit(self, samples: Samples, *, key: PRNGKeyArray | None = None) -> AbstractFittedCalibrator:
        require_precision()
        seed = build_raw_key(0) if key is None else key
        if is_tracing():
            return self.fit_samples(samples, seed)
        targets = tuple(f"gas {index}" for index in range(samples.concentrations.shape[1]))
        with precision("float64"), use_device(None, samples.responses.size):
            return cross_validate(self, to_numpy(samples), FitContext(seed, "auto", targets)).fitted

    def fit_samples(self, samples: Samples, key: Key) -> AbstractFittedCalibrator:
        raise InputError("auto cannot be compiled, mapped or wrapped. Name a method instead.")

    def cross_fit(self, samples: Samples, context: FitContext) -> CrossFit:
        names = self.methods or self.shortlist(samples)

        def validate_candidate(name: str) -> ValidationResult | InputError:
            try:
                candidate = self._build_candidate(name)
                return cross_validate(candidate, samples, context._replace(method=name))
            except InputError as refusal:
                return refusal

        # The slowest candidates come last in `names`, and must start first.
        workers = min(count_cores(), MAX_WORKERS)
        outcomes = map_parallel(validate_candidate, names[::-1], workers, are_uneven=True)[::-1]
        results = {
            name: outcome
            for name, outcome in zip(names, outcomes, strict=True)
            if not isinstance(outcome, InputError)
        }
        if not results:
            raise next(outcome for outcome in outcomes if isinstance(outcome, InputError))
        axis = LogAxis.from_samples(samples, assume_blanks=True) if self.log else None
        return select_candidates(results, samples, axis)

    def _build_candidate(self, name: str) -> AbstractCalibrator:
        """No condition is taken to be a temperature unless the caller says so."""
        laws = {"ndir": NDIRLaw, "electrode": ElectrodeLaw}
        calibrator = Invert(laws[name](self.temperature)) if name in laws else NAMED_METHODS[name]()
        return LogScale(calibrator) if self.log or name == "electrode" else calibrator
