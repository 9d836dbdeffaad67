"""A while loop whose batching rule, for large batches on a CPU, skips the finished elements."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from gasjax.numerics.backend import is_cpu

# From MIN_COMPACTED_BATCH_SIZE elements, each round gathers 1 / COMPACTION_FACTOR of the batch
# from the unfinished elements, and advances those by up to STEPS_PER_ROUND steps.
MIN_COMPACTED_BATCH_SIZE = 1024
COMPACTION_FACTOR = 16
STEPS_PER_ROUND = 3


def run_while_loop[State](
    should_continue: Callable[[State], Bool[Array, ""]],
    take_step: Callable[[State, PyTree], State],
    initial_state: State,
    constants: PyTree,
) -> State:
    """Apply `take_step(state, constants)` while `should_continue(state)` holds.

    Neither function may close over arrays. The result is not differentiable.
    """

    @jax.custom_batching.custom_vmap
    def run_loop(state: State, constants: PyTree) -> State:
        return run_unbatched(state, constants)

    def run_unbatched(state: State, constants: PyTree) -> State:
        return jax.lax.while_loop(should_continue, lambda state: take_step(state, constants), state)

    @run_loop.def_vmap
    def run_batched(
        batch_size: int, in_batched: list, state: State, constants: PyTree
    ) -> tuple[State, PyTree]:
        state = jax.tree.map(
            lambda x, is_batched: x if is_batched else jnp.broadcast_to(x, (batch_size, *x.shape)),
            state,
            in_batched[0],
        )
        constant_axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, in_batched[1])
        out_batched = jax.tree.map(lambda _: True, state)
        if batch_size < MIN_COMPACTED_BATCH_SIZE or not is_cpu():
            return jax.vmap(run_unbatched, (0, constant_axes))(state, constants), out_batched

        def take_round_steps(state: State, constants: PyTree) -> State:
            return jax.lax.while_loop(
                lambda carry: (carry[0] < STEPS_PER_ROUND) & should_continue(carry[1]),
                lambda carry: (carry[0] + 1, take_step(carry[1], constants)),
                (0, state),
            )[1]

        def run_round(state: State) -> State:
            # `nonzero` pads with index 0. The duplicates all scatter the same value back.
            unfinished = jax.vmap(should_continue)(state)
            (indices,) = jnp.nonzero(unfinished, size=batch_size // COMPACTION_FACTOR)
            round_constants = jax.tree.map(
                lambda x, is_batched: x[indices] if is_batched else x, constants, in_batched[1]
            )
            round_state = jax.tree.map(lambda x: x[indices], state)
            updated = jax.vmap(take_round_steps, (0, constant_axes))(round_state, round_constants)
            return jax.tree.map(lambda old, new: old.at[indices].set(new), state, updated)

        final_state = jax.lax.while_loop(
            lambda state: jax.vmap(should_continue)(state).any(), run_round, state
        )
        return final_state, out_batched

    return run_loop(*jax.lax.stop_gradient((initial_state, constants)))
