"""Taking the turns of many runs, in blocks."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core.settings import is_key
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import Structure, structure_of
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import BLOCK, FOREVER
from jaxvdbe.engine.tracing import graph_of
from jaxvdbe.engine.xla.barriers import as_before, as_stored
from jaxvdbe.engine.xla.compiling import as_one_kernel
from jaxvdbe.engine.xla.flat import in_any_lane
from jaxvdbe.engine.xla.rewriting import for_lanes
from jaxvdbe.training.program import Program


@functools.lru_cache(256)
def read_at_the_end(program: Program, setup_and_carry: Structure) -> Any:
    """For each leaf of the carry, whether it is kept as it is once its run has finished.

    The others are scalars that nothing looks at again. It is cheaper to let them hold anything.
    """

    def ending(carry: Any, setup: Setup) -> Any:
        return program.finish(setup, carry), program.running(carry), program.share_done(carry)

    setup, carry = setup_and_carry.shapes()
    graph, _ = graph_of(ending, carry, setup, keep_maps=True)
    read, leaves = graph.used(), graph.parameters[: len(jax.tree.leaves(carry))]
    flags = [var in read or var.aval.ndim > 0 or is_key(var.aval) for var in leaves]
    return jax.tree.unflatten(jax.tree.structure(carry), flags)


def one_block(program: Program, setup: Setup, carry: Any, busy: Any = True) -> Any:
    """The carry of one run after `BLOCK` more turns, or after as many as it has left."""
    never, start = program.share_done(carry) < 0, (carry, busy & program.running(carry))

    matters = read_at_the_end(program, structure_of((setup, carry)))

    def left_alone(carry: Any) -> Any:
        return jax.tree.map(lambda x, kept: x if kept else lax.empty((), x.dtype), carry, matters)

    def turn_if_due(setup: Setup, stored: Any) -> Any:
        carry, due = jax.tree.map(as_before, stored, start)
        carry = lax.cond(due, lambda: program.turn(setup, carry), lambda: left_alone(carry))
        return jax.tree.map(as_stored, (carry, due & program.running(carry)))

    def one_turn(_: Array, stored: Any) -> Any:
        return for_lanes(turn_if_due, setup, stored, never=never)

    end = lax.fori_loop(0, BLOCK, one_turn, jax.tree.map(as_stored, start))
    return jax.tree.map(as_before, end[0], carry)


def to_the_end(program: Program, setup: Setup, carry: Any) -> Any:
    """The last carry of one run."""

    def loop(carry: Any) -> Any:
        return lax.while_loop(
            lambda carry: in_any_lane(program.running(carry)),
            lambda carry: one_block(program, setup, carry),
            carry,
        )

    return as_one_kernel(loop)(carry)


def advance(
    program: Program, lanes: Runs, carry: Any, busy: Array, blocks: Array, patience: Array
) -> tuple[Any, Array]:
    """The carry [lane, ...] after at most `blocks` blocks of the busy lanes, and the blocks left.

    It stops early when the lanes that have nothing to do have waited `patience` blocks in all.
    """

    def running(carry: Any) -> Array:
        return busy & jax.vmap(program.running)(carry)

    def worth_going_on(loop: tuple[Any, Array, Array]) -> Array:
        carry, blocks, patience = loop
        return in_any_lane(running(carry).any() & (patience > 0)) & (blocks > 0)

    def more(loop: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        carry, blocks, patience = loop
        waiting = jnp.where(patience < FOREVER, (~running(carry)).sum(dtype=jnp.int32), 0)
        carry = lanes.map(lambda *arguments: one_block(program, *arguments), carry, busy)
        return carry, blocks - 1, patience - waiting

    fused = as_one_kernel(lambda loop: lax.while_loop(worth_going_on, more, loop))
    carry, blocks, _ = fused((carry, blocks, patience))
    return carry, blocks


def finish(program: Program, setup: Setup, carry: Any) -> Any:
    """The results of one run, with the same bits in any number of lanes."""
    never = program.share_done(carry) < 0
    return for_lanes(program.finish, setup, carry, never=never, keep_maps=True)
