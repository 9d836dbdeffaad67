"""The base classes of gasjax's Equinox modules."""

import equinox as eqx


class HashableModule(eqx.Module):
    def __hash__(self) -> int:
        # `jax.jit(fitted.estimate)` hashes `fitted`, and arrays have no hash.
        return id(self)


class PlainModule(eqx.Module):
    """A module whose bound methods are ordinary functions.

    Equinox wraps each in a pytree, which costs more than a NumPy operation on a small table.
    """

    __getattribute__ = object.__getattribute__
