import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, arms, rough_task, seed_key, steps_of

import jaxvdbe as vd

CLIFF, LEARNER = vd.envs.cliff_walking(), vd.QLearning(0.8, 1.0)


@pytest.mark.slow
def test_three_sweeps_inside_one_jit():
    @jax.jit
    def three(sigma, tau, epsilon):
        grids = vd.VDBESoftmax(sigma), vd.Softmax(tau), vd.EpsilonGreedy(epsilon)
        return [vd.train_grid(KEY, CLIFF, LEARNER, g, episodes=150, seeds=8).returns for g in grids]

    found = three(jnp.array([1.0, 100]), jnp.array([0.04, 100]), jnp.array([0.0, 1]))
    sigma, tau, epsilon = (np.asarray(x)[..., -10:].mean((1, 2)) for x in found)
    assert sigma.tolist() == [-13, -13] and epsilon[0] == -13 and tau[0] > -13.13
    assert epsilon[1] < tau[1] < -100


@pytest.mark.slow
def test_a_grid_has_the_learners_axes_first_and_equals_nested_vmaps():
    env, alphas, sigmas = rough_task(), jnp.array([0.1, 0.5]), jnp.array([0.1, 1, 10])
    grid = vd.train_grid(
        KEY, env, vd.Sarsa(alphas), vd.VDBE(sigmas), episodes=20, seeds=[4, 9, 2, 7]
    )

    def one(alpha, sigma, seed):
        return vd.train(seed_key(seed), env, vd.Sarsa(alpha), vd.VDBE(sigma), episodes=20)

    nested = jax.vmap(jax.vmap(jax.vmap(one, (None, None, 0)), (None, 0, None)), (0, None, None))
    assert grid.returns.shape == (2, 3, 4, 20)
    jax.tree.map(
        np.testing.assert_array_equal, grid, nested(alphas, sigmas, jnp.array([4, 9, 2, 7]))
    )


def test_new_values_compile_nothing(compilations):
    def run_all(alpha, sigma):
        learner = vd.QLearning(alpha, 1)
        vd.train(KEY, CLIFF, learner, vd.VDBE(sigma), episodes=3)
        vd.train_grid(KEY, CLIFF, learner, vd.VDBE([sigma, 7]), episodes=3, seeds=2)
        vd.sweep(CLIFF, learner, vd.VDBE([sigma, 7]), episodes=3, seeds=2)

    run_all(0.5, 2.0)
    assert compilations
    compilations.clear()
    run_all(1, 3)
    run_all(np.float32(0.25), np.float64(1))
    assert not compilations


@pytest.mark.parametrize("size", [1, 4])
def test_records_and_bins_are_those_of_the_steps(size):
    env, agent = rough_task(), (vd.QLearning(0.3), vd.DecayingEpsilon(0.9, 0.8))
    run = vd.train(KEY, env, *agent, episodes=10, bin=size, record=["lengths", "exploration"])
    steps = steps_of(vd.record_transitions(KEY, env, *agent, steps=70))[: int(run.steps)]
    episode = np.cumsum([t.first for t in steps]) - 1
    assert episode[-1] == 9 and (steps[-1].terminated or steps[-1].truncated)
    bins, sizes = episode // size, np.bincount(np.arange(10) // size)
    rewards = np.bincount(bins, [t.reward for t in steps])
    np.testing.assert_allclose(run.returns, rewards / sizes, atol=1e-5)
    np.testing.assert_allclose(run.lengths, np.bincount(bins) / sizes)
    rates = np.bincount(bins, 0.9 * 0.8**episode) / np.bincount(bins)
    np.testing.assert_allclose(run.exploration, rates, 1e-5)


def test_counts_and_returns_stay_exact_past_the_precision_of_float32():
    steps = 2**24 + 2**20 + 1
    run = vd.train(KEY, arms(1, max_steps=steps), vd.QLearning(), vd.Greedy(), episodes=1)
    assert run.steps == steps and run.returns[0] == np.float32(steps)


def test_an_old_style_key_is_the_same_run():
    runs = [
        vd.train(k, CLIFF, LEARNER, vd.VDBE(), episodes=3) for k in (jax.random.PRNGKey(0), KEY)
    ]
    np.testing.assert_array_equal(runs[0].q, runs[1].q)


@pytest.mark.slow
def test_float64():
    with jax.enable_x64():
        run = vd.train(seed_key(1), rough_task(), vd.Sarsa(), vd.VDBESoftmax(), episodes=9)
        result = vd.sweep(rough_task(), vd.Sarsa(), vd.VDBESoftmax(), episodes=9, seeds=8)
    assert result.returns.dtype == run.q.dtype == np.float64
    np.testing.assert_array_equal(result.returns[1], run.returns)


def test_a_state_can_be_edited_with_integers_of_any_type():
    with jax.enable_x64():
        arguments = CLIFF, LEARNER, vd.Greedy()
        state = vd.init(KEY, *arguments)._replace(action=jnp.argmax(jnp.ones(4)), observation=36)
        _, transition = vd.step(state, *arguments)
    assert (transition.action, transition.next_state) == (0, 24)


def test_the_library_changes_no_global_setting():
    script = """
import os, jax, matplotlib
def settings():
    return dict(os.environ), dict(jax.config.values), dict(dict.items(matplotlib.rcParams))
before = settings()
import jaxvdbe as vd
from matplotlib.figure import Figure
result = vd.sweep(vd.envs.cliff_walking(), vd.Sarsa(), vd.Greedy(), episodes=2, seeds=2)
vd.plots.learning_curves(result, Figure().subplots())
for old, new in zip(before, settings()):
    assert all(new[name] == value for name, value in old.items())
assert dict(os.environ) == before[0]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
