"""Each function that users call."""

import itertools
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
from timing import KEY, heading, in_numba, maze, once, rates, row, seconds, side_by_side, swept

import jaxvdbe as vd

CLIFF = vd.envs.cliff_walking(), vd.QLearning(0.8, 1.0), vd.VDBESoftmax()
BANDITS = vd.envs.bandit_world(), vd.QLearning(0.1, 0.9), vd.VDBESoftmax()


def interfaces():
    columns = "Task", "Runs", "sweep, 1 worker", "train_grid", "jit(vmap(train))"
    heading("One core through each interface, in million steps a second", *columns)
    tasks = {
        "Cliff": CLIFF,
        "Bandit world": BANDITS,
        "Maze, 10,000 states": (maze(10_000, 200), *CLIFF[1:]),
    }
    for (name, arguments), seeds in itertools.product(tasks.items(), (1, 64, 1000)):
        row(name, seeds, *rates(*three_ways(arguments, seeds)))
    heading("One run of 100 million steps in the bandit world", "Through", "Seconds")
    long = {"episodes": 10**6, "seeds": 1}
    row("train", seconds(lambda: vd.train(KEY, *BANDITS, episodes=10**6), 1))
    row("sweep", seconds(swept(*BANDITS, **long), 1))
    row("Numba", seconds(in_numba(*BANDITS, **long), 1))
    heading("A loop over `step` on the cliff", "Strategy", "ms a step")
    for name, strategy in (
        ("Built in", vd.Greedy()),
        ("A user's", Own()),
        ("Reading os.environ", Open()),
    ):
        row(name, 1000 * seconds(stepping(*CLIFF[:2], strategy, steps=30)) / 30)


class Own(vd.Mixture):
    def exploration(self, memory, view):
        return 1 / (1 + view.episode)


class Open(vd.Mixture):
    """What it reads cannot be watched, so it is traced at each call."""

    def exploration(self, memory, view):
        return float(os.environ.get("FIRST_EPSILON", "1")) / (1 + view.episode)


def stepping(*arguments, steps):
    def loop():
        state = start
        for _ in range(steps):
            state, _ = vd.step(state, *arguments)
        return state.age

    start = vd.init(KEY, *arguments)
    return loop


def three_ways(arguments, seeds):
    keys = jax.random.split(KEY, seeds)
    own = jax.jit(jax.vmap(lambda key: vd.train(key, *arguments, episodes=400)))
    return (
        swept(*arguments, episodes=400, seeds=seeds, workers=1),
        lambda: vd.train_grid(KEY, *arguments, episodes=400, seeds=seeds, record=()).steps,
        lambda: own(keys).steps,
    )


def storage():
    heading("A store against memory", "Sweep", "Seconds in memory", "× with a store")
    many = vd.VDBESoftmax(np.geomspace(0.01, 100, 1000))
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, str(number)) for number in itertools.count())
        for name, arguments, seeds in [
            ("Cliff, 5,000 runs", CLIFF, 5000),
            ("Cliff, 100,000 runs", CLIFF, 100_000),
            ("Cliff, 1,000 settings × 30 seeds", (*CLIFF[:2], many), 30),
            ("Bandit world, 10,000 runs", BANDITS, 10_000),
        ]:
            options = {"episodes": 400, "seeds": seeds}
            (memory, _), (store, _) = side_by_side(
                swept(*arguments, **options),
                lambda a=arguments, o=options: swept(*a, **o, out=next(paths))(),
            )
            row(name, memory, store / memory)
        strategies = {str(x): vd.EpsilonGreedy(x) for x in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)}

        def study(out):
            learners, options = [vd.QLearning(), vd.Sarsa()], {"episodes": 400, "seeds": 500}
            return (
                vd.study(CLIFF[0], learners, strategies, **options, out=out).leaves[0].steps.values
            )

        (memory, _), (store, _) = side_by_side(lambda: study(None), lambda: study(next(paths)))
        row("Cliff, a study of 12 pairs × 500 seeds", memory, store / memory)


def exact():
    columns = (
        "Building it",
        "optimal_values, γ = 0.99",
        "γ = 1",
        "optimal_return",
        "expected_return",
    )
    heading(
        "Exact tools, in seconds, with a limit of 1,000 steps", "Task", *columns, "Its gradient"
    )
    makers = {f"Maze, {n:,} states": lambda n=n: maze(n) for n in (1000, 10_000, 100_000)}
    makers["FrozenLake 8 × 8"] = lambda: vd.envs.from_gymnasium("FrozenLake8x8-v1", 1000)
    makers["Rainy Taxi"] = lambda: vd.envs.from_gymnasium("Taxi-v4", 1000, is_rainy=True)
    for name, make in makers.items():
        row(name, seconds(make, 1), *(seconds(tool, 1) for tool in exact_tools(make())))


def exact_tools(env):
    policy = np.full((env.states, env.actions), 1 / env.actions)
    return (
        lambda: vd.optimal_values(env, 0.99),
        lambda: vd.optimal_values(env, 1),
        lambda: vd.optimal_return(env),
        lambda: vd.expected_return(env, policy),
        lambda: jax.grad(vd.expected_return, 1)(env, policy),
    )


def gradients():
    columns = (
        "Task",
        "Seeds",
        "Paired ÷ its 2 runs a seed",
        "With the value ÷ 3 runs",
        "Score ÷ 1 run",
    )
    heading("Gradients by σ, against plain runs", *columns)
    for (name, arguments), seeds in itertools.product(
        {"Cliff": CLIFF, "Bandit world": BANDITS}.items(), (16, 512)
    ):
        row(name, seeds, *gradient_costs(*arguments[:2], seeds))
    heading("`tune` of σ in the bandit world, 640 runs", "Call", "Seconds")
    for state in "first", "again":
        row(
            state, once(lambda: vd.tune(*BANDITS, over="sigma", episodes=400, progress=False).score)
        )
    recorded = vd.record_transitions(KEY, *BANDITS, steps=100_000)
    value = jax.jit(lambda x: vd.log_likelihood(recorded, *BANDITS[:2], vd.VDBESoftmax(x)))
    slope = jax.jit(jax.grad(value))
    heading("`log_likelihood` of 100,000 steps", "Call", "Seconds")
    row("value", seconds(lambda: value(1.0)))
    row("gradient", seconds(lambda: slope(1.0)))


def gradient_costs(env, learner, seeds):
    def value(sigma, method="paired"):
        options = {"episodes": 400, "seeds": seeds, "method": method}
        return vd.mean_return(KEY, env, learner, vd.VDBESoftmax(sigma), **options)

    def runs(sigmas):
        grid = vd.VDBESoftmax(sigmas)
        return vd.train_grid(KEY, env, learner, grid, episodes=400, seeds=seeds, record=())

    sides, paired, jitted_runs = np.exp([-0.3, 0.3]), jax.jit(jax.grad(value)), jax.jit(runs)
    timed = side_by_side(
        lambda: paired(1.0),
        lambda: jitted_runs(sides),
        lambda: jax.value_and_grad(value)(1.0),
        lambda: runs([*sides, 1.0]),
        lambda: jax.value_and_grad(value)(1.0, "score"),
        lambda: runs(1.0),
    )
    took = np.array([took for took, _ in timed])
    return took[::2] / took[1::2]
