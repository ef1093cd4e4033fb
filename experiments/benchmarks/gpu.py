"""The printed kernel on an NVIDIA GPU, beside XLA and plain JAX on that card and two CPU cores."""

import json
import os
import subprocess
import sys

import jax
from methods import OwnVDBESoftmax
from timing import KEY, heading, in_plain_jax, maze, rates, row, swept

import jaxvdbe as vd
from jaxvdbe.engine.cuda import cards
from jaxvdbe.paper.experiments import BANDITS, CLIFF, EPISODES, LEARNERS, SCALES, STRATEGIES

RUNS = 1_000_000


def paper_cases():
    for experiment in CLIFF, BANDITS:
        for strategy, grid in STRATEGIES.items():
            for learner, kind in LEARNERS.items():
                arguments = experiment.task(), kind(experiment.alpha, experiment.gamma), grid
                yield f"{experiment.title}, {learner}, {strategy}", arguments, experiment.seeds


def in_a_grid(backend, *arguments, **options):
    return lambda: vd.train_grid(KEY, *arguments, record=(), backend=backend, **options).steps


def at_the_papers_size(workers=None):
    return [
        rates(swept(*arguments, episodes=EPISODES, seeds=seeds, workers=workers))[0]
        for _, arguments, seeds in paper_cases()
    ]


def on_two_cores():
    """In a process of its own, since JAX chooses its devices once."""
    done = subprocess.run(
        [sys.executable, __file__],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
    )
    return json.loads(done.stdout)


def gpu():
    device = jax.devices()[0]
    if cards.card_of(device) is None:
        print("\nThe section gpu needs an NVIDIA GPU.")
        return
    columns = "train_grid", "× XLA", "× plain JAX", "sweep with bin=20, × its time"
    heading(f"{RUNS:,} runs on {device.device_kind}, in million steps a second", "Case", *columns)
    options = {"episodes": EPISODES, "seeds": RUNS // len(SCALES)}
    for name, arguments, _ in paper_cases():
        kernel, xla, plain, sweep = rates(
            in_a_grid("cuda", *arguments, **options),
            in_a_grid("xla", *arguments, **options),
            in_plain_jax(*arguments, **options),
            swept(*arguments, **options, bin=20, backend="cuda"),
            repeats=1,
        )
        row(name, kernel, kernel / xla, kernel / plain, kernel / sweep)

    heading("At the paper's size, in million steps a second", "Case", "sweep", "× two CPU cores")
    speeds = zip(paper_cases(), at_the_papers_size(), on_two_cores(), strict=True)
    for (name, *_), here, there in speeds:
        row(name, here, here / there)

    heading("Other tasks, in million steps a second", "Case", "Runs", "train_grid", "× XLA")
    for name, env, strategy, runs in [
        (
            "Rainy Taxi",
            vd.envs.from_gymnasium("Taxi-v4", is_rainy=True),
            vd.VDBESoftmax(),
            RUNS // 5,
        ),
        ("Maze, 10,000 states", maze(10_000), vd.VDBESoftmax(), RUNS // 50),
        ("Testbed, 100 arms", vd.envs.testbed(100, max_steps=100), vd.VDBESoftmax(), RUNS // 5),
        ("A user's VDBE-Softmax", vd.envs.cliff_walking(), OwnVDBESoftmax(), RUNS),
    ]:
        arguments, options = (env, vd.QLearning(0.3), strategy), {"episodes": 100, "seeds": runs}
        both = (in_a_grid(backend, *arguments, **options) for backend in ("cuda", "xla"))
        kernel, xla = rates(*both, repeats=1)
        row(name, runs, kernel, kernel / xla)


if __name__ == "__main__":
    print(json.dumps(at_the_papers_size(workers=2)))
