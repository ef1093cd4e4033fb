"""Small tasks and helpers that several test files use."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import jaxvdbe as vd

ROOT = Path(__file__).parent.parent
KEY = jax.random.key(0)
COMMAND = [sys.executable, "-m", "jaxvdbe"]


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
