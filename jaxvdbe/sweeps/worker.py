"""Doing one piece of a sweep, in a thread of this process or on another machine."""

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.backend import register_backend_cache

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.results import Backend
from jaxvdbe.core.settings import Precision, float_type, in_precision, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import structure_of
from jaxvdbe.core.traces import CALLS_BACK
from jaxvdbe.engine.backends import choose_backend, scratch_bytes
from jaxvdbe.engine.queue import Queue, empty_queue, work
from jaxvdbe.engine.running import compile_alone
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import run_shapes, size_in_bytes
from jaxvdbe.sweeps.hardware import Choice, Tile, local_hardware
from jaxvdbe.sweeps.plan import by_variable
from jaxvdbe.training.fingerprints import fingerprint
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
    precision: Precision
    is_remote: bool = False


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
    """One compiled `work_slice`, and the number of blocks that fill a piece's first slice.

    It takes the leaves of its inputs, and so serves every class with the same fingerprint.
    """

    def __init__(self) -> None:
        self.lock, self.first_blocks = threading.Lock(), 1
        self.start: Any = None
        self.slice: Any = None

    def compile(self, piece: Piece, inputs: Any) -> None:
        with self.lock:
            if self.slice is not None:
                return
            program, setup = piece.program, piece.runs.setup
            if piece.is_remote:
                _check_code(setup)
            choose_backend(program, setup, piece.backend.name)  # Each machine tries its own kernel.
            shapes = run_shapes(program, setup)
            self.start = jax.jit(lambda: empty_queue(shapes, *piece.tile)).lower().compile()
            leaves, structure = jax.tree.flatten(inputs)

            def one_slice(queue: Queue, leaves: list[Any], blocks: Any) -> tuple[Queue, Array]:
                runs, count = jax.tree.unflatten(structure, leaves)
                return work_slice(program, piece.backend, queue, runs, count, blocks)

            lowered = jax.jit(one_slice, donate_argnums=0).lower(
                self.start.out_info, leaves, np.int32(0)
            )
            self.slice = compile_alone(lowered)

    def run(self, leaves: list[Any], watch: Callable[[float], None]) -> Queue:
        queue, blocks, reported = self.start(), self.first_blocks, 0.0
        for number in itertools.count():
            start = time.perf_counter()
            queue, status = self.slice(queue, leaves, np.int32(blocks))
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


def _check_code(setup: Setup) -> None:
    """Callbacks travel with the work, and pickling changes the hash of their Python."""
    if setup.code and not setup.code.startswith(fingerprint(setup).partition(CALLS_BACK)[0]):
        raise Refusal(
            "your class computes something else on a worker than where the sweep began: restart "
            "the workers with your current code, and let it read no file, clock or random state"
        )


class _Programs(collections.OrderedDict[Any, _Compiled]):
    """By last use. `jax.clear_caches` empties it too, and so frees the constants that they hold."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def cache_clear(self) -> None:
        with _programs_lock:
            self.clear()


_programs = _Programs()
register_backend_cache(_programs, "the programs of sweeps")
_programs_lock = threading.Lock()
_device_locks: dict[Any, threading.Lock] = {}
_this_thread, _thread_numbers = threading.local(), itertools.count()


def _device() -> Any:
    """Threads take the local devices in turn, and keep them."""
    if not hasattr(_this_thread, "number"):
        _this_thread.number = next(_thread_numbers)
    devices = jax.local_devices()
    return devices[_this_thread.number % len(devices)]


def _turn_on(device: Any) -> contextlib.AbstractContextManager[Any]:
    """A tile is sized for all of an accelerator's memory, so threads that share one take turns."""
    if device.platform == "cpu":
        return contextlib.nullcontext()
    return _device_locks.setdefault(device, threading.Lock())


@contextlib.contextmanager
def _settings(precision: Precision, device: Any) -> Iterator[None]:
    with usual_settings(), in_precision(precision), jax.default_device(device):
        yield


def _prepared(piece: Piece) -> tuple[_Compiled, list[Any]]:
    """The compiled program, and the leaves of its inputs."""
    inputs = arguments(piece)
    structure = structure_of(inputs)
    code = piece.runs.setup.code  # A program with callbacks holds its own class's very functions.
    computes = code if code and CALLS_BACK not in code else structure.tree
    key = piece.program, piece.tile, _device(), piece.backend.name, computes, structure.avals
    with _programs_lock:
        compiled = _programs.setdefault(key, _Compiled())
        _programs.move_to_end(key)
        if len(_programs) > _MAX_PROGRAMS:
            _programs.popitem(last=False)
    compiled.compile(piece, inputs)
    return compiled, jax.tree.leaves(inputs)


def compile_ahead(piece: Piece) -> None:
    with _settings(piece.precision, _device()):
        _prepared(piece)


def run_piece(piece: Piece, watch: Callable[[float], None]) -> dict[str, np.ndarray]:
    """Results [run, ...]. `watch` hears of each slice's runs, and may raise to stop the work."""
    with _settings(piece.precision, _device()):
        compiled, leaves = _prepared(piece)
        with _turn_on(_device()):
            # A large task is sent to the device once, and not at each slice.
            if size_in_bytes(structure_of(leaves).avals) > _LARGE_BYTES:
                leaves = jax.device_put(leaves)
            results = by_variable(compiled.run(leaves, watch).results)
            return {name: np.asarray(result)[: piece.runs.size] for name, result in results.items()}


def choose(program: Training, setup: Setup, wanted: str, precision: Precision) -> Choice:
    """The back end that this machine would use."""
    with _settings(precision, jax.local_devices()[0]):
        backend = choose_backend(program, setup, wanted)
        return Choice(backend, scratch_bytes(program, setup, backend))


def run_remotely(piece: Piece, provenance: dict[str, str]) -> dict[str, np.ndarray]:
    """`run_piece` for an executor."""
    if (found := local_hardware().provenance) != provenance:
        raise Refusal(f"the workers differ, and so would their results: {found}, {provenance}")
    return run_piece(piece._replace(is_remote=True), lambda runs: None)
