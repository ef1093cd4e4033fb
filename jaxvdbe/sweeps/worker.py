"""Doing one piece of a sweep, in a thread of this process or on another machine."""

import collections
import functools
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np

from jaxvdbe.envs.base import Environment
from jaxvdbe.hypers import float_type
from jaxvdbe.lanes import compiler_options
from jaxvdbe.noise import sweep_words
from jaxvdbe.sweeps.hardware import Tile, local_hardware
from jaxvdbe.sweeps.plan import by_variable
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.queue import Jobs, Queue, empty_queue, run_shapes, work
from jaxvdbe.training.recording import Recording

SLICE_SECONDS = 0.25
"""How long one compiled call should last. Between calls, a sweep can be interrupted."""

_MAX_PROGRAMS = 256


class Piece(NamedTuple):
    """Some runs, with all that a worker needs for them."""

    recording: Recording
    env: Environment
    agent: Agent
    values: dict[str, np.ndarray]  # every hyper-parameter, [run]
    seeds: np.ndarray  # [run]
    tile: Tile
    float64: bool


def work_slice(
    recording: Recording, queue: Queue, jobs: Jobs, env: Environment, agent: Agent, blocks: Any
) -> tuple[Queue, Any]:
    """The program of a sweep. Beside the queue it returns (busy, blocks left, runs done)."""
    queue, left = work(queue, jobs, recording, env, agent, blocks)
    return queue, (queue.is_busy(jobs), left, queue.runs_done(recording))


def arguments(piece: Piece) -> tuple[Queue, Jobs, Environment, Agent]:
    """What `work_slice` is first called with, padded to the tile."""
    lanes, capacity = piece.tile

    def padded(values: np.ndarray, dtype: Any) -> np.ndarray:
        return np.resize(values.astype(dtype), capacity)

    values = {name: padded(value, float_type()) for name, value in piece.values.items()}
    jobs = Jobs(values, sweep_words(padded(piece.seeds, np.uint32)), np.int32(len(piece.seeds)))
    shapes = run_shapes(piece.recording, piece.env, piece.agent)
    agent = piece.agent.with_values(dict.fromkeys(values, 0.0))
    return empty_queue(shapes, lanes, capacity, np.zeros), jobs, piece.env, agent


class _Program:
    """One compiled `work_slice`, and the number of blocks that fill a slice."""

    def __init__(self) -> None:
        self.lock, self.blocks = threading.Lock(), 1
        self.compiled: Any = None

    def compile(self, recording: Recording, inputs: Any) -> None:
        with self.lock:
            if self.compiled is None:
                jitted = jax.jit(functools.partial(work_slice, recording), donate_argnums=0)
                self.compiled = jitted.lower(*inputs, np.int32(0)).compile(compiler_options())

    def run(self, inputs: Any, watch: Callable[[float], None]) -> Queue:
        (queue, *fixed), reported, busy = inputs, 0.0, True
        while busy:
            blocks, start = self.blocks, time.perf_counter()
            queue, status = self.compiled(queue, *fixed, np.int32(blocks))
            busy, left, done = jax.device_get(status)
            fitting = (blocks - left) * SLICE_SECONDS / (time.perf_counter() - start)
            self.blocks = int(np.clip(fitting, 1, min(16 * blocks, 2**30)))
            watch(float(done) - reported)
            reported = float(done)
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


def _prepared(piece: Piece) -> tuple[_Program, Any]:
    device = _device()
    inputs = jax.device_put(arguments(piece), device)
    leaves, structure = jax.tree.flatten(inputs)
    key = piece.recording, device, structure, tuple((x.shape, x.dtype) for x in leaves)
    with _programs_lock:
        program = _programs[key] = _programs.pop(key, None) or _Program()
        if len(_programs) > _MAX_PROGRAMS:
            _programs.popitem(last=False)
    program.compile(piece.recording, inputs)
    return program, inputs


def compile_ahead(piece: Piece) -> None:
    with jax.enable_x64(piece.float64):
        _prepared(piece)


def run_piece(piece: Piece, watch: Callable[[float], None]) -> dict[str, np.ndarray]:
    """Results [run, ...]. `watch` hears of each slice's runs, and may raise to stop the work."""
    with jax.enable_x64(piece.float64):
        program, inputs = _prepared(piece)
        results = by_variable(program.run(inputs, watch).results)
    return {name: np.asarray(result)[: len(piece.seeds)] for name, result in results.items()}


def run_remotely(payload: bytes, provenance: dict[str, str], tag: str) -> dict[str, np.ndarray]:
    """`run_piece` for an executor. `tag` keeps one that merges equal calls from doing so."""
    if (found := local_hardware().provenance) != provenance:
        raise ValueError(f"the workers differ, and so would their results: {found}, {provenance}")
    return run_piece(cloudpickle.loads(payload), lambda runs: None)
