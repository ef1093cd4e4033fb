"""`jaxvdbe tune`: what to tune in a sweep file, and the report."""

import itertools
import textwrap
from typing import Any, NamedTuple

import numpy as np

from jaxvdbe.core.checks import checked_precision, choose, finite_number
from jaxvdbe.core.errors import Refusal, within
from jaxvdbe.core.settings import in_precision
from jaxvdbe.core.setup import Setup
from jaxvdbe.gradients.api import parameter_names
from jaxvdbe.learners.linear import OPTIMIZERS
from jaxvdbe.sweeps.files import reading
from jaxvdbe.sweeps.files.sweep_file import SweepFile
from jaxvdbe.training.inputs import checked_setup

_KEYS = ("over", "runs", "seed", "optimizer", "rate")


class Job(NamedTuple):
    title: str
    arguments: dict[str, Any]  # of `tune`
    precision: Any


def prepare(file: SweepFile, overrides: dict[str, Any]) -> list[Job]:
    """A job for each pair that has something to tune."""
    with within(file.path), within("tune"):
        options = reading.with_keys(file.tune, _KEYS) | overrides
        setups = {
            labels: checked_setup(
                file.env, file.learners[labels[0]], file.strategies[labels[1]], axes=True
            )
            for labels in itertools.product(file.learners, file.strategies)
        }
        wanted = options.pop("over", None)
        if wanted is not None:
            wanted = parameter_names(
                [n for setup in setups.values() for n in setup.method_hypers()], wanted
            )
        options |= _optimizer(options.pop("optimizer", None), options.pop("rate", None))
        jobs = []
        for labels, setup in setups.items():
            names = wanted or list(setup.axes()) or file.strategy_keys[labels[1]]
            if over := [name for name in names if name in setup.method_hypers()]:
                start = _start(setup, over)
                pair = {
                    "env": file.env,
                    "learner": start.learner,
                    "strategy": start.strategy,
                    "over": over,
                }
                jobs.append(
                    Job(
                        " with ".join(labels),
                        pair | options | {"episodes": file.options["episodes"]},
                        file.options.get("precision"),
                    )
                )
        if not jobs:
            raise Refusal("there is nothing to tune: name a parameter with over")
    return jobs


def _start(setup: Setup, over: list[str]) -> Setup:
    """A parameter that has a list of values starts from the middle one."""
    if untuned := setup.axes().keys() - set(over):
        raise Refusal(f"{min(untuned)} has several values: give it one, or tune it too")
    return setup.with_numbers(
        {n: np.sort(axis)[len(axis) // 2] for n, axis in setup.axes().items()}
    )


def _optimizer(name: Any, rate: Any) -> dict[str, Any]:
    if name is None and rate is None:
        return {}
    name = choose("adam" if name is None else name, OPTIMIZERS, "optimizer")
    rate = finite_number("rate", 0.2 if rate is None else rate, least=1e-30)
    import optax

    return {"optimizer": getattr(optax, name)(rate)}


def report(job: Job) -> str:
    from jaxvdbe.gradients.tuning import tune

    with in_precision(checked_precision(job.precision)):
        tuned = tune(**job.arguments)
    lines = [job.title]
    for name, path in tuned.path.items():
        steps = textwrap.fill("path: " + " ".join(f"{value:.3g}" for value in path), 96)
        lines += [f"  {name} = {path[-1]:.4g}", textwrap.indent(steps, "    ")]
    lines.append(f"  back end: {tuned.backend}")
    score = f"{tuned.score:.5g} ± {tuned.score_se:.2g} (standard error)"
    lines.append(f"  mean return on fresh seeds: {score}, after {tuned.runs:,} runs in all")
    return "\n".join(lines)
