"""The base class of laws. A law is the equation of one channel for one sample."""

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from gasjax.core.parameters import get_declarations
from gasjax.core.printing import format_call
from gasjax.errors import InputError, check_choice
from gasjax.laws.validation import check_response
from gasjax.numerics.arrays import Conditions, Scalar
from gasjax.numerics.backend import get_namespace, is_float64


def get_zero_substitute() -> float:
    """A tiny concentration that replaces 0, where c**b has no finite derivatives."""
    return 1e-100 if is_float64() else 1e-18


class AbstractLaw(eqx.Module):
    """The base class of sensor equations: declare parameters with `param`, and define `response`.

    A subclass may set two class variables. `signed = True` states that `response` is smooth at
    zero and negative concentrations. `restarts` is the number of starting points that a fit tries
    after the first.

    Args:
        fixed: The names of the parameters to exclude from the fit.

    Raises:
        InputError: If `fixed` names an unknown parameter, a field that is not static is not
            numeric, or a field is a module that holds arrays.
    """

    fixed: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True, converter=tuple)
    signed: ClassVar[bool] = False
    restarts: ClassVar[int] = 11

    @abc.abstractmethod
    def response(self, c: Float[Array, " gas"], conditions: Conditions) -> Scalar:
        """The reading of one channel for one sample.

        Args:
            c: The concentration of each gas, in the order of the targets.
            conditions: The scalar value of each condition, by name.

        Returns:
            A scalar in the unit of the reading.
        """

    def guesses(
        self,
        c: Float[Array, "row gas"],
        conditions: dict[str, Float[Array, " row"]],
        y: Float[Array, " row"],
    ) -> dict[str, Float[Array, "guess ..."]]:
        """Candidate starting values for the fit of one channel.

        The fit starts from the best candidate, and restarts from others. It restricts a scale
        parameter to a few decades around the range of its candidates.

        Args:
            c: The concentrations, of shape (row, gas).
            conditions: The values of each condition by name, of shape (row,).
            y: The channel's readings, of shape (row,).

        Returns:
            The candidates of each parameter by name, stacked on the first axis. An omitted
            parameter starts at its current value.
        """
        return {}

    def penalty(self) -> Float[Array, " term"]:
        """Regularization residuals, whose squares are added to the cost of the fit.

        Returns:
            A vector in the unit of the reading, empty by default. It must be linear in the
            parameters that are declared `linear`.
        """
        return jnp.zeros(0)

    def for_conditions(self, names: tuple[str, ...]) -> Self:
        """Resolve the law's column names before a fit.

        Args:
            names: The names of the table's conditions.

        Returns:
            The law to fit; by default, this one.
        """
        return self

    @property
    def own_axes(self) -> dict[str, tuple[str, ...]]:
        """Additional axes that `param` accepts as `per`: each axis name with its labels."""
        return {}

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The assumptions that `for_conditions` made, as sentences for the summary."""
        return ()

    def fix(self, **values: Any) -> Self:
        """Exclude parameters from the fit.

        Args:
            **values: The value of each parameter to fix, by name.

        Returns:
            A copy of the law with these values.

        Raises:
            InputError: If the law has no parameter of one of these names.
        """
        # `fixed` is set first, so that an unknown name raises InputError and not TypeError.
        return replace(replace(self, fixed=tuple(sorted({*self.fixed, *values}))), **values)

    def __check_init__(self) -> None:
        if unknown_names := sorted(set(self.fixed) - set(get_declarations(self))):
            raise InputError(
                f"{type(self).__name__} has no parameter {unknown_names[0]!r} to fix. "
                f"Its parameters are {list(get_declarations(self))}."
            )
        for path, leaf in jax.tree.leaves_with_path(self):
            if not eqx.is_array_like(leaf):
                raise InputError(
                    f"{type(self).__name__}{jax.tree_util.keystr(path)} is not a number, so "
                    "declare it with equinox.field(static=True)."
                )
            if len(path) > 1 and isinstance(getattr(self, path[0].name), eqx.Module):
                raise InputError(
                    f"{type(self).__name__}.{path[0].name} is a module, whose arrays would not "
                    "be fitted. Declare each of its arrays in the law itself, with gasjax.param."
                )

    def __repr__(self) -> str:
        return format_call(self)

    def bind_inputs(self, gas_count: int, condition_names: tuple[str, ...]) -> Self:
        """Resolve column names, broadcast the parameters and validate `response` for a fit."""
        law = self.for_conditions(condition_names)
        law = law.broadcast_parameters(gas_count, len(condition_names))
        check_response(law, gas_count, condition_names)
        return law

    def compute_signed_response(self, c: Float[Array, " gas"], conditions: Conditions) -> Scalar:
        """`response`, extended to c < 0 by point reflection: f(c) = 2 f(max(c, 0)) − f(|c|).

        Noise makes half of the estimates of blanks negative, and clipping would bias them.
        """
        if self.signed:
            return self.response(c, conditions)
        positive = jnp.where(c < 0, 0.0, c) + get_zero_substitute()
        magnitude = jnp.where(c < 0, -c, c) + get_zero_substitute()
        return 2 * self.response(positive, conditions) - self.response(magnitude, conditions)

    def get_free_parameters(self) -> dict[str, Array]:
        """The values of the parameters that a fit optimizes, by name."""
        return {
            name: getattr(self, name)
            for name, declaration in get_declarations(self).items()
            if not declaration.fixed and name not in self.fixed
        }

    def with_parameters(self, values: dict[str, Array]) -> Self:
        """A copy with these parameter values, which are neither converted nor validated."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **values)
        return copy

    def broadcast_parameters(self, gas_count: int, condition_count: int) -> Self:
        """A copy in which each parameter with a `per` axis is a vector of that axis's length."""
        sizes = {"gas": gas_count, "further gas": gas_count - 1, "condition": condition_count}
        sizes |= {axis: len(labels) for axis, labels in self.own_axes.items()}
        vectors = {}
        for name, declaration in get_declarations(self).items():
            if declaration.per:
                check_choice(f"The `per` of {name}", declaration.per, tuple(sizes))
                value, size = getattr(self, name), sizes[declaration.per]
                if value.shape not in ((), (size,)):
                    raise InputError(
                        f"{name} has the shape {value.shape}. It must be a scalar or have {size} "
                        f"values, one for each {declaration.per}."
                    )
                vectors[name] = get_namespace(value).broadcast_to(value, (size,))
        return self.with_parameters(vectors)


class SearchSpace:
    """Converts between a law's free parameters and the solver's flat vector.

    The vector holds the logarithms of scale parameters. `logarithmic`, `linear`, `lower` and
    `upper` have an entry for each entry of the vector.
    """

    def __init__(self, law: AbstractLaw):
        self._law = law
        parameters, declarations = law.get_free_parameters(), get_declarations(law)
        self._unflatten: Callable[[Array], dict[str, Array]] = ravel_pytree(parameters)[1]
        entries = [
            declarations[name] for name in sorted(parameters) for _ in range(parameters[name].size)
        ]
        self.logarithmic = np.array([entry.logarithmic for entry in entries], bool)
        self.linear = np.array([entry.linear for entry in entries], bool)
        self.lower = np.array([-np.inf if entry.logarithmic else entry.lower for entry in entries])
        self.upper = np.array(
            [np.log(entry.upper) if entry.logarithmic else entry.upper for entry in entries]
        )

    def to_vector(self, law: AbstractLaw) -> Float[Array, " parameter"]:
        values = ravel_pytree(law.get_free_parameters())[0]
        return jnp.where(
            self.logarithmic, jnp.log(jnp.where(self.logarithmic, values, 1.0)), values
        )

    def to_law(self, vector: Float[Array, " parameter"]) -> AbstractLaw:
        scales = jnp.exp(jnp.where(self.logarithmic, vector, 0.0))
        return self._law.with_parameters(
            self._unflatten(jnp.where(self.logarithmic, scales, vector))
        )
