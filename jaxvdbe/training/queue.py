"""Many runs on a fixed number of lanes. A lane whose run has finished takes the next one."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.envs.base import Environment
from jaxvdbe.lanes import as_one_kernel, fuses_loops, in_any_lane
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.loop import Loop, Progress

FOREVER = 2**31 - 1
_IDLE = -1
_CPU_CACHE_BYTES = 2**20
_CPU_TILE_BYTES = 2**25


class Jobs(NamedTuple):
    """Runs to be done. Only the first `count` of them are, so that shapes can stay fixed."""

    values: dict[str, Any]  # each hyper-parameter that differs between them, [run]
    words: tuple[Array, Array]  # their keys, [run]
    count: Any


class Queue(NamedTuple):
    """Jobs under way."""

    started: Array
    job: Array  # [lane], the number of the run in each lane, or `_IDLE`
    progress: Progress  # [lane, ...]
    results: Any  # [run, ...]

    def is_busy(self, jobs: Jobs) -> Array:
        return (self.started < jobs.count) | (self.job != _IDLE).any()

    def runs_done(self, loop: Loop) -> Array:
        """With the finished share of those under way."""
        to_do = jnp.where(self.job == _IDLE, 0, 1 - self.progress.state.episode / loop.episodes)
        return self.started - to_do.sum()


def run_shapes(loop: Loop, env: Environment, agent: Agent) -> tuple[Progress, Any]:
    """The shapes and types of one run's carry and of its results."""
    return _carry_and_results.eval_shape(loop, env, agent)


@functools.partial(jax.jit, static_argnums=0)
def _carry_and_results(loop: Loop, env: Environment, agent: Agent) -> tuple[Progress, Any]:
    progress = loop.begin((jnp.uint32(0), jnp.uint32(0)), env, agent)
    return progress, loop.finish(progress, env, agent)


def size_in_bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def cpu_lanes(runs: int, shapes: tuple[Progress, Any]) -> int:
    """How many lanes suit one core. A few runs go faster one by one than as a short vector."""
    # Lanes idle while the last runs finish, so the widest tile needs many runs to pay.
    in_cache = min(
        max(_CPU_CACHE_BYTES // size_in_bytes(shapes[0].state), 16), 128 if runs >= 1200 else 64
    )
    most = min(in_cache if fuses_loops() else 512, _CPU_TILE_BYTES // size_in_bytes(shapes))
    if min(runs, most) <= 2:
        return 1
    return min(max(8, 1 << (runs - 1).bit_length()), 1 << most.bit_length() - 1)


def empty_queue(shapes: tuple[Progress, Any], lanes: int, runs: int) -> Queue:
    def stacked(tree: Any, count: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), tree)

    job = jnp.full(lanes, _IDLE, jnp.int32)
    return Queue(jnp.int32(0), job, stacked(shapes[0], lanes), stacked(shapes[1], runs))


def work(
    queue: Queue, jobs: Jobs, loop: Loop, env: Environment, agent: Agent, blocks: Any = FOREVER
) -> tuple[Queue, Array]:
    """Go on until the jobs are done or `blocks` are spent. Also returns the blocks left."""
    lanes = len(queue.job)
    # Lanes wait for a refill until their waiting has cost about as much as the refill will.
    refill_cost = lanes + size_in_bytes(queue.progress) // 1024
    patience = FOREVER if loop.slow_to_finish else min(refill_cost, FOREVER)

    def one_round(carry: tuple[Queue, Array]) -> tuple[Queue, Array]:
        queue, blocks = carry
        job, fresh = _assign(queue, jobs.count)
        values, words = jax.tree.map(lambda x: x[jnp.maximum(job, 0)], (jobs.values, jobs.words))

        def in_lanes(method: Any, batch: Any) -> Any:
            return jax.vmap(lambda x, v: method(x, env, agent.with_values(v)))(batch, values)

        begun = in_lanes(loop.begin, words)
        progress = jax.vmap(lambda f, *pair: jax.tree.map(lambda a, b: jnp.where(f, a, b), *pair))(
            fresh, begun, queue.progress
        )
        started = queue.started + fresh.sum(dtype=jnp.int32)

        def running(progress: Progress) -> Array:
            return loop.is_running(progress) & (job != _IDLE)

        def worth_going_on(carry: tuple[Progress, Array, Array]) -> Array:
            progress, blocks, waited = carry
            return in_any_lane(running(progress).any() & (waited < patience)) & (blocks > 0)

        def one_block(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
            progress, blocks, waited = carry
            waiting = jnp.where(started < jobs.count, (~running(progress)).sum(dtype=jnp.int32), 0)
            return in_lanes(loop.block, progress), blocks - 1, waited + waiting

        progress, blocks, _ = as_one_kernel(
            lambda carry: lax.while_loop(worth_going_on, one_block, carry)
        )((progress, blocks, jnp.int32(0)))
        done = jnp.where(running(progress), _IDLE, job)

        def collect(results: Any) -> Any:
            return jax.tree.map(
                lambda old, new: old.at[done].set(new, mode="drop", wrap_negative_indices=False),
                results,
                in_lanes(loop.finish, progress),
            )

        if loop.slow_to_finish:
            results = lax.cond((done != _IDLE).any(), collect, lambda same: same, queue.results)
        else:
            results = collect(queue.results)
        return Queue(started, jnp.where(done == _IDLE, job, _IDLE), progress, results), blocks

    return lax.while_loop(
        lambda carry: in_any_lane(carry[0].is_busy(jobs)) & (carry[1] > 0),
        one_round,
        (queue, jnp.int32(blocks)),
    )


def _assign(queue: Queue, count: Array) -> tuple[Array, Array]:
    """Each lane's job after idle lanes have taken the next ones, and which of them did."""
    idle = queue.job == _IDLE
    offered = queue.started + jnp.cumsum(idle, dtype=jnp.int32) - 1
    fresh = idle & (offered < count)
    return jnp.where(fresh, offered, queue.job), fresh


def run_all(jobs: Jobs, loop: Loop, env: Environment, agent: Agent) -> Any:
    """The results of all jobs, shaped [run, ...]. A GPU takes them all at once."""
    shapes, runs = run_shapes(loop, env, agent), len(jobs.words[0])
    on_cpu = jax.default_backend() == "cpu"
    lanes = cpu_lanes(runs, shapes) if on_cpu else runs
    return work(empty_queue(shapes, lanes, runs), jobs, loop, env, agent)[0].results
