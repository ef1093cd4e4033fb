"""Cutting sweeps into pieces, and keeping a bounded number of them in flight."""

import concurrent.futures
import functools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, Protocol

import numpy as np

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.progress import progress_bar
from jaxvdbe.sweeps import worker
from jaxvdbe.sweeps.hardware import Choice, Tile, local_hardware, tile_for
from jaxvdbe.sweeps.plan import Plan
from jaxvdbe.sweeps.remote import Remote

MAX_WORKERS = 4096
_ASSUMED_REMOTE_WORKERS = 16


class Sink(Protocol):
    """Where the results of one plan go."""

    plan: Plan
    choice: Choice
    streamed: bool

    def missing(self) -> list[range]:
        """The runs that are still to do."""

    def put(self, start: int, results: dict[str, np.ndarray]) -> None:
        """Take the results [run, ...] of the runs from number `start` on."""


class Crew:
    """The threads of this process, or the workers behind an executor."""

    def __init__(self, workers: int | None, executor: Executor | None) -> None:
        if workers is not None:
            workers = whole_number("workers", workers, most=MAX_WORKERS)
        self.executor = None if executor is None else Remote(executor)
        self.hardware = self.executor.hardware() if self.executor else local_hardware()
        self.size = workers or (_ASSUMED_REMOTE_WORKERS if executor else self.hardware.workers)

    def choose(self, plan: Plan, wanted: str) -> Choice:
        """The back end of a plan's runs, as a worker sees it."""
        question = functools.partial(
            worker.choose, plan.program, plan.first_setting, wanted, plan.precision
        )
        return self.executor.submit(question, plan).result() if self.executor else question()

    def fill(self, sinks: list[Sink], progress: bool | None) -> None:
        """Do the missing runs of all sinks. An error or Ctrl-C stops the work within a slice."""
        total = sum(sink.plan.runs for sink in sinks)
        done = total - sum(len(runs) for sink in sinks for runs in sink.missing())
        pool, stop = concurrent.futures.ThreadPoolExecutor(self.size), threading.Event()
        flying: dict[Future, Callable[[Any], None]] = {}
        with progress_bar(f"{total:,} runs", total, done=done, show=progress) as advance:

            def watch(runs: float) -> None:
                if stop.is_set():
                    raise concurrent.futures.CancelledError
                advance(runs)

            try:
                for future, deliver in self._submissions(sinks, pool, watch):
                    flying[future] = deliver
                    _land(flying, leave=2 * self.size)
                _land(flying, leave=0)
            finally:
                stop.set()
                for future in flying:
                    future.cancel()
                pool.shutdown(wait=False)

    def _submissions(
        self, sinks: list[Sink], pool: Executor, watch: Callable[[float], None]
    ) -> Iterator[tuple[Future, Callable[[Any], None]]]:
        sinks = [sink for sink in sinks if sink.missing()]
        for sink, following in zip(sinks, [*sinks[1:], None], strict=False):
            if following and not self.executor:
                ahead = _piece(following, range(1), self._tile(following))
                yield pool.submit(worker.compile_ahead, ahead), lambda _: None
            tile = self._tile(sink)
            # Only the last plan ends in small pieces, so that the workers finish together.
            for runs in _cut(sink.missing(), tile, 1 if following else 2 * self.size):
                piece, put = _piece(sink, runs, tile), functools.partial(sink.put, runs.start)
                if self.executor:
                    call = functools.partial(worker.run_remotely, piece, self.hardware.provenance)
                    future = self.executor.submit(call, sink.plan)
                    yield future, functools.partial(_count_and_put, watch, put)
                else:
                    yield pool.submit(worker.run_piece, piece, watch), put

    def _tile(self, sink: Sink) -> Tile:
        return tile_for(sink.plan, sink.choice, self.hardware, self.size, streamed=sink.streamed)


def _piece(sink: Sink, runs: range, tile: Tile) -> worker.Piece:
    plan = sink.plan
    return worker.Piece(plan.program, sink.choice.backend, plan.select(runs), tile, plan.precision)


def _cut(missing: list[range], tile: Tile, shares: int) -> Iterator[range]:
    """Pieces of whole tiles, each at most one of `shares` of what is left."""
    left = sum(map(len, missing))
    for runs in missing:
        while runs:
            size = min(
                tile.capacity, tile.lanes * math.ceil(left / (shares * tile.lanes)), len(runs)
            )
            yield runs[:size]
            runs, left = runs[size:], left - size


def _count_and_put(
    watch: Callable[[float], None], put: Callable[[Any], None], results: Any
) -> None:
    put(results)
    watch(len(results["steps"]))


def _land(flying: dict[Future, Callable[[Any], None]], *, leave: int) -> None:
    """Deliver results until at most `leave` pieces are in flight."""
    while len(flying) > leave:
        # The timeout lets Ctrl-C through on Windows.
        done, _ = concurrent.futures.wait(flying, 0.5, concurrent.futures.FIRST_COMPLETED)
        for future in done:
            flying.pop(future)(future.result())
