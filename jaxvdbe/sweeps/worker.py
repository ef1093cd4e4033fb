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

from jaxvdbe.core.results import Backend
from jaxvdbe.core.settings import float_type, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.backends import choose_backend, scratch_bytes
from jaxvdbe.engine.queue import Queue, empty_queue, work
from jaxvdbe.engine.running import compile_alone
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import run_shapes, size_in_bytes, structure_of
from jaxvdbe.sweeps.hardware import Choice, Tile, local_hardware
from jaxvdbe.sweeps.plan import by_variable
from jaxvdbe.training.program import Training

SLICE_SECONDS = 0.25
"""How long one compiled call should last. Between calls, a sweep can be interrupted."""

_MAX_PROGRAMS = 256
_LARGE_BYTES = 2**20


class Piece(NamedTuple):
    """Some runs, with all that a worker needs for them."""

    program: Training
    backend: Backend
    runs: Runs
    tile: Tile
    float64: bool


def work_slice(
    program: Training, backend: Backend, queue: Queue, runs: Runs, count: Any, blocks: Any
) -> tuple[Queue, Array]:
    """What a sweep compiles. Beside the queue it returns [busy, blocks used, runs done]."""
    queue, left = work(program, backend, queue, runs, count, blocks)
    return queue, jnp.array([queue.is_busy(count), blocks - left, queue.runs_done(program)])


def arguments(piece: Piece) -> tuple[Runs, Any]:
    """The runs, padded to the tile with copies of the first, and how many of them are real."""

    def padded(values: np.ndarray) -> np.ndarray:
        whole = np.empty(
            piece.tile.capacity, float_type() if values.dtype.kind == "f" else np.uint32
        )
        whole[: len(values)], whole[len(values) :] = values, values[0]
        return whole

    setup, numbers, words = piece.runs
    return Runs(setup, *jax.tree.map(padded, (numbers, words))), np.int32(piece.runs.size)


class _Compiled:
    """One compiled `work_slice`, and the number of blocks that fill a piece's first slice."""

    def __init__(self) -> None:
        self.lock, self.first_blocks = threading.Lock(), 1
        self.start: Any = None
        self.slice: Any = None

    def compile(self, piece: Piece, inputs: Any) -> None:
        with self.lock:
            if self.slice is not None:
                return
            program, setup = piece.program, piece.runs.setup
            choose_backend(program, setup, piece.backend.name)  # Each machine tries its own kernel.
            shapes = run_shapes(program, setup)
            self.start = jax.jit(lambda: empty_queue(shapes, *piece.tile)).lower().compile()
            function = functools.partial(work_slice, program, piece.backend)
            lowered = jax.jit(function, donate_argnums=0).lower(
                self.start.out_info, *inputs, np.int32(0)
            )
            self.slice = compile_alone(lowered)

    def run(self, inputs: Any, watch: Callable[[float], None]) -> Queue:
        queue, blocks, reported = self.start(), self.first_blocks, 0.0
        for number in itertools.count():
            start = time.perf_counter()
            queue, status = self.slice(queue, *inputs, np.int32(blocks))
            busy, used, done = np.asarray(status).tolist()
            fitting = used * SLICE_SECONDS / (time.perf_counter() - start)
            blocks = int(min(max(fitting, 1), 16 * blocks, 2**25))
            # Later blocks are quicker on a GPU, as its runs finish. The next piece starts full.
            self.first_blocks = self.first_blocks if number else blocks
            watch(done - reported)
            reported = done
            if not busy:
                break
        return queue


_programs: collections.OrderedDict[Any, _Compiled] = collections.OrderedDict()
_programs_lock = threading.Lock()
_this_thread, _thread_numbers = threading.local(), itertools.count()


def _device() -> Any:
    """Threads take the local devices in turn, and keep them."""
    if not hasattr(_this_thread, "number"):
        _this_thread.number = next(_thread_numbers)
    devices = jax.local_devices()
    return devices[_this_thread.number % len(devices)]


@contextlib.contextmanager
def _prepared(piece: Piece) -> Iterator[tuple[_Compiled, Any]]:
    """The compiled program and its inputs, under the settings of JAX that the piece needs."""
    with usual_settings(), jax.enable_x64(piece.float64), jax.default_device(device := _device()):
        inputs = arguments(piece)
        structure = structure_of(inputs)
        key = piece.program, piece.tile, device, piece.backend.name, structure
        with _programs_lock:
            compiled = _programs.setdefault(key, _Compiled())
            _programs.move_to_end(key)
            if len(_programs) > _MAX_PROGRAMS:
                _programs.popitem(last=False)
        compiled.compile(piece, inputs)
        # A large task is sent to the device once, and not at each slice.
        large = size_in_bytes(structure.avals) > _LARGE_BYTES
        yield compiled, jax.device_put(inputs) if large else inputs


def compile_ahead(piece: Piece) -> None:
    with _prepared(piece):
        pass


def run_piece(piece: Piece, watch: Callable[[float], None]) -> dict[str, np.ndarray]:
    """Results [run, ...]. `watch` hears of each slice's runs, and may raise to stop the work."""
    with _prepared(piece) as (compiled, inputs):
        results = by_variable(compiled.run(inputs, watch).results)
    return {name: np.asarray(result)[: piece.runs.size] for name, result in results.items()}


def choose(program: Training, setup: Setup, wanted: str, float64: bool) -> Choice:
    """The back end that this machine would use."""
    with usual_settings(), jax.enable_x64(float64), jax.default_device(jax.local_devices()[0]):
        backend = choose_backend(program, setup, wanted)
        return Choice(backend, scratch_bytes(program, setup, backend))


def choose_remotely(payload: bytes, tag: str) -> Choice:
    return choose(*cloudpickle.loads(payload))


def run_remotely(payload: bytes, provenance: dict[str, str], tag: str) -> dict[str, np.ndarray]:
    """`run_piece` for an executor.

    Dask takes two calls with equal arguments for one, and would hand back a result that it has
    kept. `tag` is different in every call, which prevents that.
    """
    if (found := local_hardware().provenance) != provenance:
        raise ValueError(f"the workers differ, and so would their results: {found}, {provenance}")
    return run_piece(cloudpickle.loads(payload), lambda runs: None)
