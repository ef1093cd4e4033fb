"""`sweep` and `study`."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import xarray as xr

from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import Learner
from jaxvdbe.strategies import Strategy
from jaxvdbe.sweeps.dispatch import Crew
from jaxvdbe.sweeps.memory import MemorySink, check_room
from jaxvdbe.sweeps.plan import Plan, make_plans

StorePath = str | os.PathLike[str]


class DivergenceWarning(RuntimeWarning):
    """Some runs diverged. Their returns are NaN, which xarray's `mean` skips without a word."""


def sweep(
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    episodes: int,
    seeds: Any,
    record: Iterable[str] = (),
    bin: int = 1,
    workers: int | None = None,
    out: StorePath | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Every setting of a grid times its seeds, on all cores or GPUs, as a labelled Dataset.

    A hyper-parameter with a list of values is an axis. Seed k is the run
    `train(jax.random.fold_in(jax.random.key(0), k), ...)`, however the work is split.

    Args:
        env: The task.
        learner: Its axes come first.
        strategy: Its axes come next, before `seed`.
        episodes: Of each run.
        seeds: A count, or the seeds' numbers.
        record: Any of "lengths", "exploration", "q", "epsilon" and "greedy_return".
        bin: Curves hold means over this many episodes.
        workers: Threads to use, by default one for each core or GPU. With an executor, the number
            of its workers, which bounds the work in flight.
        out: A Zarr store to stream to. The same call goes on with an unfinished one.
        executor: Where to send the work, such as Dask's `client.get_executor()`.
        progress: Whether to show a bar, by default only on a terminal.
    """
    plans = make_plans(
        env, [learner], [strategy], episodes=episodes, seeds=seeds, record=record, bin=bin
    )
    return run_plans(plans, workers, out, executor, progress)[plans[0].group]


def study(
    env: Environment,
    learners: Any,
    strategies: Any,
    *,
    workers: int | None = None,
    out: StorePath | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> xr.DataTree:
    """A `sweep` of every learner with every strategy, with groups such as `q_learning/vdbe`.

    `learners` and `strategies` are each one entry, a list, or a dict from labels to entries.
    The options are those of `sweep`.
    """
    plans = make_plans(env, learners, strategies, **options)
    return xr.DataTree.from_dict(run_plans(plans, workers, out, executor, progress))


def run_plans(
    plans: list[Plan],
    workers: int | None = None,
    out: StorePath | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> dict[str, xr.Dataset]:
    """The results of each plan, by its group."""
    if out is None:
        check_room(plans)
        crew, sinks = Crew(workers, executor), list(map(MemorySink, plans))
        crew.fill([*sinks], progress)
        results = {sink.plan.group: sink.dataset(crew.hardware.provenance) for sink in sinks}
    else:
        results = _run_to_store(plans, Crew(workers, executor), Path(out), progress)
    for group, result in results.items():
        if count := int(result.diverged.values.sum()):
            message = f"{group}: {count:,} of {result.diverged.size:,} runs diverged"
            warnings.warn(message, DivergenceWarning, stacklevel=3)
    return results


def _run_to_store(
    plans: list[Plan], crew: Crew, folder: Path, progress: bool | None
) -> dict[str, xr.Dataset]:
    from jaxvdbe.sweeps import group, store  # Here, so that only a store waits for Zarr's import.

    provenance = crew.hardware.provenance
    with store.writing(folder, plans, provenance) as unfinished:
        if unfinished:
            crew.fill([group.GroupSink(folder / p.group, p, provenance) for p in plans], progress)
    tree = store.open_store(folder)
    return {plan.group: tree[plan.group].to_dataset() for plan in plans}
