"""Doing one piece of a sweep, in a thread of this process or on another machine."""

import collections
import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.envs.base import Environment
from jaxvdbe.hypers import float_type
from jaxvdbe.lanes import compiler_options
from jaxvdbe.sweeps.hardware import Tile, local_hardware
from jaxvdbe.sweeps.plan import by_variable
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.queue import Jobs, Queue, empty_queue, run_shapes, size_in_bytes, work
from jaxvdbe.training.recording import Recording

SLICE_SECONDS = 0.25
"""How long one compiled call should last. Between calls, a sweep can be interrupted."""

_MAX_PROGRAMS = 256
_LARGE_BYTES = 2**20


class Piece(NamedTuple):
    """Some runs, with all that a worker needs for them."""

    recording: Recording
    env: Environment
    agent: Agent
    values: dict[str, np.ndarray]  # every hyper-parameter, [run]
    words: tuple[np.ndarray, np.ndarray]  # of the keys, [run]
    tile: Tile
    float64: bool


def work_slice(
    recording: Recording, queue: Queue, jobs: Jobs, env: Environment, agent: Agent, blocks: Any
) -> tuple[Queue, Array]:
    """The program of a sweep. Beside the queue it returns [busy, blocks used, runs done]."""
    queue, left = work(queue, jobs, recording, env, agent, blocks)
    return queue, jnp.array([queue.is_busy(jobs), blocks - left, queue.runs_done(recording)])


def arguments(piece: Piece) -> tuple[Jobs, Environment, Agent]:
    """What `work_slice` takes after the queue, padded to the tile."""

    def padded(values: np.ndarray, dtype: Any = np.uint32) -> np.ndarray:
        whole = np.empty(piece.tile.capacity, dtype)
        whole[: len(values)], whole[len(values) :] = values, values[0]
        return whole

    values = {name: padded(value, float_type()) for name, value in piece.values.items()}
    jobs = Jobs(values, jax.tree.map(padded, piece.words), np.int32(len(piece.words[0])))
    return jobs, piece.env, piece.agent.with_values(dict.fromkeys(values, 0.0))


class _Program:
    """One compiled `work_slice`, and the number of blocks that fill a slice."""

    def __init__(self) -> None:
        self.lock, self.blocks = threading.Lock(), 1
        self.start: Any = None
        self.slice: Any = None

    def compile(self, piece: Piece, inputs: Any) -> None:
        with self.lock:
            if self.slice is None:
                shapes = run_shapes(piece.recording, piece.env, piece.agent)
                self.start = jax.jit(lambda: empty_queue(shapes, *piece.tile)).lower().compile()
                jitted = jax.jit(functools.partial(work_slice, piece.recording), donate_argnums=0)
                lowered = jitted.lower(self.start.out_info, *inputs, np.int32(0))
                self.slice = lowered.compile(compiler_options())

    def run(self, inputs: Any, watch: Callable[[float], None]) -> Queue:
        queue, reported, busy = self.start(), 0.0, True
        while busy:
            blocks, start = self.blocks, time.perf_counter()
            queue, status = self.slice(queue, *inputs, np.int32(blocks))
            busy, used, done = np.asarray(status).tolist()
            fitting = used * SLICE_SECONDS / (time.perf_counter() - start)
            self.blocks = int(min(max(fitting, 1), 16 * blocks, 2**30))
            watch(done - reported)
            reported = done
        return queue


_programs: collections.OrderedDict[Any, _Program] = collections.OrderedDict()
_programs_lock = threading.Lock()
_this_thread, _thread_numbers = threading.local(), itertools.count()


def _device() -> Any:
    """Threads take the local devices in turn, and keep them."""
    if not hasattr(_this_thread, "number"):
        _this_thread.number = next(_thread_numbers)
    devices = jax.local_devices()
    return devices[_this_thread.number % len(devices)]


@contextlib.contextmanager
def _prepared(piece: Piece) -> Iterator[tuple[_Program, Any]]:
    """The compiled program and its inputs, under the settings of JAX that the piece needs."""
    with jax.enable_x64(piece.float64), jax.default_device(device := _device()):
        inputs = arguments(piece)
        leaves, structure = jax.tree.flatten(inputs)
        key = piece.recording, piece.tile, device, structure, *map(jax.typeof, leaves)
        with _programs_lock:
            program = _programs.setdefault(key, _Program())
            _programs.move_to_end(key)
            if len(_programs) > _MAX_PROGRAMS:
                _programs.popitem(last=False)
        program.compile(piece, inputs)
        # A large task is sent to the device once, and not at each slice.
        large = size_in_bytes(list(map(jax.typeof, leaves))) > _LARGE_BYTES
        yield program, jax.device_put(inputs) if large else inputs


def compile_ahead(piece: Piece) -> None:
    with _prepared(piece):
        pass


def run_piece(piece: Piece, watch: Callable[[float], None]) -> dict[str, np.ndarray]:
    """Results [run, ...]. `watch` hears of each slice's runs, and may raise to stop the work."""
    with _prepared(piece) as (program, inputs):
        results = by_variable(program.run(inputs, watch).results)
    return {name: np.asarray(result)[: len(piece.words[0])] for name, result in results.items()}


def run_remotely(payload: bytes, provenance: dict[str, str], tag: str) -> dict[str, np.ndarray]:
    """`run_piece` for an executor. `tag` keeps one that merges equal calls from doing so."""
    if (found := local_hardware().provenance) != provenance:
        raise ValueError(f"the workers differ, and so would their results: {found}, {provenance}")
    return run_piece(cloudpickle.loads(payload), lambda runs: None)
