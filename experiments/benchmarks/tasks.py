"""Other tasks and other shapes of sweeps."""

import numpy as np
from timing import heading, in_numba, maze, once, rates, row, seconds, swept

import jaxvdbe as vd

LEARNER = vd.QLearning(0.3, 0.99)
SIGMAS, EPSILONS = vd.VDBESoftmax([0.04, 0.2, 1, 10]), vd.EpsilonGreedy([0.01, 0.03, 0.1, 0.3])


def tasks():
    columns = "Task", "Strategy", "Runs", "sweep", "Numba", "× Numba"
    heading("Other tasks, with Q-learning, in million steps a second", *columns)
    cliff = vd.envs.cliff_walking()
    many = vd.VDBESoftmax(np.geomspace(0.01, 100, 1000)), vd.EpsilonGreedy(np.linspace(0, 1, 1000))
    for name, env, grids, episodes, seeds in [
        ("FrozenLake 8 × 8", vd.envs.from_gymnasium("FrozenLake8x8-v1"), None, 1000, 500),
        ("Rainy Taxi", vd.envs.from_gymnasium("Taxi-v4", is_rainy=True), None, 500, 300),
        ("Maze, 1,000 states", maze(1000), None, 200, 200),
        ("Maze, 10,000 states", maze(10_000), None, 200, 100),
        ("Maze, 100,000 states", maze(100_000), None, 200, 100),
        ("Cliff, 1,000 settings × 3 seeds", cliff, many, 400, 3),
        *(("Cliff, 1 setting", cliff, [vd.VDBESoftmax()], 400, n) for n in (1, 10, 10**4)),
    ]:
        for grid in grids or (SIGMAS, EPSILONS):
            arguments, options = (env, LEARNER, grid), {"episodes": episodes, "seeds": seeds}
            ours = swept(*arguments, **options)
            speeds = rates(ours, in_numba(*arguments, **options))
            row(name, type(grid).__name__, ours().size, *speeds, speeds[0] / speeds[1])


def sizes():
    columns = "Task", "Runs", "ns a step on a core", "× the cliff", "Seconds to compile"
    heading("Table sizes, with VDBE-Softmax on one worker", *columns)
    for seeds in 1, 256:
        cliff = None
        for name, env, episodes in [
            ("Cliff, 48 states", vd.envs.cliff_walking(), 20_000 if seeds == 1 else 2000),
            ("Maze, 100,000 states", maze(100_000), 2000 if seeds == 1 else 200),
            *(
                (f"Testbed, {arms:,} arms", vd.envs.testbed(arms, max_steps=100), 4000 // arms + 1)
                for arms in (10, 16, 100, 1000, 65_536)
                if seeds > 1
            ),
        ]:
            count = min(seeds, 2**20 // env.actions)
            run = swept(env, LEARNER, vd.VDBESoftmax(), episodes=episodes, seeds=count, workers=1)
            cold, warm = once(run), seconds(run)
            each = warm / run().sum() * 1e9
            cliff = cliff or each
            row(name, count, each, each / cliff, cold - warm if cold > warm + 0.2 else "")


def scaling():
    heading("Ten times the work, on the cliff", "Of", "From", "× the time")
    env, base = vd.envs.cliff_walking(), {"seeds": 500, "episodes": 400, "settings": 4}

    def took(seeds, episodes, settings):
        grid = vd.EpsilonGreedy(np.linspace(0.3, 0.4, settings))
        return seconds(swept(env, LEARNER, grid, episodes=episodes, seeds=seeds), repeats=3)

    for name, count in base.items():
        row(name, count, took(**base | {name: 10 * count}) / took(**base))
