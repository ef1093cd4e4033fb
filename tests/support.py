"""Small tasks and helpers that several test files use."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import jaxvdbe as vd

ROOT = Path(__file__).parent.parent
KEY = jax.random.key(0)
COMMAND = [sys.executable, "-m", "jaxvdbe"]
FOREST = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
FOREST_REWARDS = np.array([[0, 0], [0, 1], [4, 2]])
FEATURES = np.array([[1, 0, 0.5], [0, 1, 0], [0.3, 0, 0], [0, -0.5, 1], [0, 0, 0]])
SETTINGS = {
    vd.EpsilonGreedy: {"epsilon": 0.3},
    vd.MaxBoltzmann: {"epsilon": 0.5},
    vd.Softmax: {"tau": 0.5},
    vd.VDBE: {"sigma": 0.3},
    vd.VDBESoftmax: {"sigma": 0.3},
    vd.Mellowmax: {"omega": 3.0},
    vd.LinearQLearning: {"features": FEATURES},
    vd.LinearSarsa: {"features": FEATURES},
}


def make(learner, strategy, **options):
    options = {"alpha": 0.3, "gamma": 0.9, "q_init": 0.5} | SETTINGS.get(learner, {}) | options
    return learner(**options), strategy(**SETTINGS.get(strategy, {}))


def made_up(returns, *, strategy="vdbe", bin=1, episodes=None, **axes):
    """Results with the given returns [*axes, seed, episode]."""
    returns = np.asarray(returns, float)
    axes = axes or {"sigma": 10.0 ** np.arange(len(returns))}
    runs, points = (*axes, "seed"), returns.shape[-1]
    settings = {"strategy": {"label": strategy}}
    return xr.Dataset(
        {
            "returns": ((*runs, "episode"), returns),
            "diverged": (runs, np.isnan(returns).any(-1)),
            "truncated": (runs, np.ones(returns.shape[:-1], int)),
        },
        axes | {"seed": np.arange(returns.shape[-2]), "episode": bin * np.arange(points)},
        {"learner": "sarsa", "strategy": strategy, "settings": json.dumps(settings)}
        | {"bin": bin, "episodes": episodes or bin * points},
    )


NOISY = np.random.default_rng(0).normal(size=(3, 21, 16)) + np.array([0, 1, 0.1])[:, None, None]


def slow(*values):
    """A case that the quick run leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow)


def seed_key(seed):
    return jax.random.fold_in(KEY, seed)


def arms(*rewards, max_steps=1, **options):
    """One state, whose actions loop back to it."""
    loops = np.ones((1, len(rewards), 1))
    return vd.envs.from_arrays(loops, [rewards], max_steps=max_steps, **options)


def rough_task():
    """Self-loops, noise, an invalid action, an end state, two starts and frequent truncation."""
    rng = np.random.default_rng(0)
    valid = np.ones((5, 3), bool)
    valid[1, 0] = False
    return vd.envs.from_arrays(
        rng.dirichlet([2, 2, 2, 2, 1], (5, 3)),
        rng.normal(size=(5, 3)),
        max_steps=7,
        start=[0.7, 0.3, 0, 0, 0],
        end_states=[4],
        pay_end_states=False,
        valid=valid,
        reward_noise=0.5,
    )


def steps_of(transitions):
    """Recorded transitions as a list of Python scalars."""
    columns = (np.asarray(column).tolist() for column in transitions)
    return [vd.Transition(*row) for row in zip(*columns, strict=True)]


def assert_mean_is(samples, truth, truth_se=0.0):
    """Within four standard errors."""
    samples = np.asarray(samples, float)
    error = np.hypot(samples.std(ddof=1) / np.sqrt(len(samples)), truth_se)
    assert abs(samples.mean() - truth) <= 4 * error + 1e-9, (samples.mean(), truth, error)


def assert_frequencies(draws, probabilities):
    """Each count is within 4.5 standard errors, and what is impossible never happens."""
    p = np.asarray(probabilities, float)
    counts = np.bincount(np.asarray(draws), minlength=len(p))
    spread = np.sqrt(len(draws) * p * np.maximum(1 - p, 0))
    assert (abs(counts - len(draws) * p) <= 4.5 * spread + 0.01).all(), (counts, p)


def command(*arguments, **options):
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, encoding="utf-8", timeout=200, **options)


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
