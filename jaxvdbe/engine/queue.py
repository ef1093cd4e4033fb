"""Many runs on a fixed number of lanes. A lane whose run has finished takes the next one."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.core.results import Backend
from jaxvdbe.engine.backends import advance
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import FOREVER, Shapes, size_in_bytes
from jaxvdbe.engine.xla import turns as xla
from jaxvdbe.engine.xla.flat import in_any_lane
from jaxvdbe.training.program import Program

_IDLE = -1
_FINISHING_BYTES = 2**26


class Queue(NamedTuple):
    """Runs under way."""

    started: Array
    run: Array  # [lane], the number of the run in each lane, or `_IDLE`
    carry: Any  # [lane, ...]
    results: Any  # [run, ...]

    def is_busy(self, count: Any) -> Array:
        return (self.started < count) | (self.run != _IDLE).any()

    def runs_done(self, program: Program) -> Array:
        """With the finished share of those under way."""
        to_do = jnp.where(self.run == _IDLE, 0, 1 - jax.vmap(program.share_done)(self.carry))
        return self.started - to_do.sum()


def empty_queue(shapes: Shapes, lanes: int, runs: int) -> Queue:
    def stacked(tree: Any, count: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), tree)

    idle = jnp.full(lanes, _IDLE, jnp.int32)
    return Queue(jnp.int32(0), idle, stacked(shapes.carry, lanes), stacked(shapes.results, runs))


def work(
    program: Program, backend: Backend, queue: Queue, runs: Runs, count: Any, blocks: Any = FOREVER
) -> tuple[Queue, Array]:
    """Go on until the first `count` runs are done or `blocks` are spent.

    It also returns the blocks left. `count` lets pieces of any size share one compiled program.
    """
    # Lanes wait for a refill until their waiting has cost about as much as the refill will.
    refill_cost = len(queue.run) + size_in_bytes(queue.carry) // 1024
    patience = FOREVER if program.slow_to_finish else min(refill_cost, FOREVER)

    def one_round(loop: tuple[Queue, Array]) -> tuple[Queue, Array]:
        queue, lanes = _refill(program, loop[0], runs, count)
        busy, waits = queue.run != _IDLE, jnp.where(queue.started < count, patience, FOREVER)
        carry, blocks = advance(program, backend, lanes, queue.carry, busy, loop[1], waits)
        return _collect(program, queue._replace(carry=carry), lanes), blocks

    def is_unfinished(loop: tuple[Queue, Array]) -> Array:
        return in_any_lane(loop[0].is_busy(count) & (loop[1] > 0))

    return lax.while_loop(is_unfinished, one_round, (queue, jnp.int32(blocks)))


def finish(program: Program, lanes: Runs, carry: Any) -> Any:
    """The results [lane, ...] of the carry [lane, ...]."""
    if not program.slow_to_finish:
        return lanes.map(functools.partial(xla.finish, program), carry)

    def of_one(lane: tuple[dict[str, Array], Any]) -> Any:
        return xla.finish(program, lanes.setup.with_numbers(lane[0]), lane[1])

    # Each run then works on arrays as large as the task's tables, so few are done at once.
    at_once = _FINISHING_BYTES // max(1, size_in_bytes(jax.tree.map(jax.typeof, lanes.setup)))
    return lax.map(of_one, (lanes.numbers, carry), batch_size=min(max(1, at_once), lanes.size))


def _refill(program: Program, queue: Queue, runs: Runs, count: Any) -> tuple[Queue, Runs]:
    """Begin the next runs in the idle lanes. Also returns the run of each lane."""
    idle = queue.run == _IDLE
    offered = queue.started + jnp.cumsum(idle, dtype=jnp.int32) - 1
    fresh = idle & (offered < count)
    run = jnp.where(fresh, offered, queue.run)
    lanes = runs.take(jnp.maximum(run, 0))

    def in_fresh_lanes(new: Array, old: Array) -> Array:
        return jnp.where(lax.expand_dims(fresh, range(1, old.ndim)), new, old)

    carry = jax.tree.map(in_fresh_lanes, lanes.map(program.begin, lanes.words), queue.carry)
    return Queue(queue.started + fresh.sum(dtype=jnp.int32), run, carry, queue.results), lanes


def _collect(program: Program, queue: Queue, lanes: Runs) -> Queue:
    """Put the results of the runs that have finished in their places, and free their lanes."""
    done = jnp.where(jax.vmap(program.running)(queue.carry), _IDLE, queue.run)

    def put(old: Array, new: Array) -> Array:
        return old.at[done].set(new, mode="drop", wrap_negative_indices=False)

    def with_new(results: Any) -> Any:
        return jax.tree.map(put, results, finish(program, lanes, queue.carry))

    if program.slow_to_finish:
        results = lax.cond((done != _IDLE).any(), with_new, lambda same: same, queue.results)
    else:
        results = with_new(queue.results)
    return queue._replace(run=jnp.where(done == _IDLE, queue.run, _IDLE), results=results)
