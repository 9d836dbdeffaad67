"""The exception for invalid input, and validators of common parameters."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TypeGuard

MAX_LISTED_NAMES = 20
MAX_NAME_LENGTH = 40


class InputError(ValueError):
    """A table, file or parameter is invalid. The message names the cause."""


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `InputError` unless the parameter `name` is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


def is_count(value: object, minimum: int = 1) -> TypeGuard[int]:
    """Whether `value` is an integer of at least `minimum`. A bool is not."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def check_count(name: str, value: object, minimum: int = 1, auto: bool = False) -> None:
    """Raise `InputError` unless `value` is an integer ≥ `minimum` or, with `auto`, "auto"."""
    if not (is_count(value, minimum) or (auto and value == "auto")):
        alternative = '"auto" or ' if auto else ""
        raise InputError(
            f"{name} must be {alternative}an integer of at least {minimum}, not {value!r}."
        )


def check_positive(**values: object) -> None:
    """Raise `InputError` unless each keyword argument is finite and positive."""
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a number above 0, not {value!r}.")


def check_level(level: object) -> None:
    """Raise `InputError` unless `level` is a coverage probability, in (0, 1)."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def check_seed(seed: object) -> None:
    """Raise `InputError` unless `seed` is an unsigned 32-bit integer."""
    if not (is_count(seed, 0) and seed < 2**32):
        raise InputError(f"seed must be an integer from 0 to {2**32 - 1}, not {seed!r}.")


def format_names(names: Sequence[object]) -> str:
    """A comma-separated list for a message, with long names and long lists truncated."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    truncated_names = (
        name if isinstance(name, int) else str(name)[:MAX_NAME_LENGTH]
        for name in names[:MAX_LISTED_NAMES]
    )
    return ", ".join(map(repr, truncated_names)) + suffix
