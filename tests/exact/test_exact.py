import dataclasses
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FOREST, FOREST_REWARDS, arms, assert_mean_is, rough_task

import jaxvdbe as vd
from jaxvdbe.envs import from_arrays, from_gymnasium, gridworld
from jaxvdbe.exact.horizon import optimum_within


def deterministic(successors, rewards, **options):
    """Tables [state, action]."""
    transitions = np.eye(len(successors))[np.array(successors)]
    return from_arrays(transitions, rewards, max_steps=10, action_first=False, **options)


def test_known_optimal_values():
    forest = from_arrays(FOREST, FOREST_REWARDS, max_steps=10)
    assert vd.optimal_values(forest, 0.9) == pytest.approx([26.244, 29.484, 33.484], abs=1e-9)
    taxi = from_gymnasium("Taxi-v4")
    assert vd.optimal_values(taxi, 0.99)[taxi.start_states].mean() == pytest.approx(
        6.327464, abs=1e-6
    )
    assert vd.optimal_values(from_gymnasium("FrozenLake-v1"), 1)[0] == pytest.approx(14 / 17, 1e-9)
    assert vd.optimal_values(from_gymnasium("CliffWalking-v1"), 1)[36] == -13


def test_known_optimal_returns():
    assert vd.optimal_return(from_gymnasium("FrozenLake-v1")) == pytest.approx(0.744190, abs=1e-6)
    assert vd.optimal_return(from_gymnasium("CliffWalking-v1")) == -13
    assert vd.optimal_return(vd.envs.bandit_world()) == 375


@pytest.mark.parametrize(("corridor", "value"), [(3, -37.52), (4, -49.41), (5, -58.47)])
def test_random_play_in_the_bandit_world(corridor, value):
    env = vd.envs.bandit_world(corridor=corridor)
    uniform = env.valid_actions / env.valid_actions.sum(1, keepdims=True)
    assert vd.expected_return(env, uniform) == pytest.approx(value, abs=0.005)


@pytest.mark.parametrize(
    "env",
    [
        arms(1),
        arms(-1),
        vd.envs.bandit_world(),
        deterministic([[1, 0, 2], [0, 1, 2], [2, 2, 2]], [[3, 0, 0], [-2, 0, 0], [0, 0, 0]]),
        deterministic([[0, 1], [1, 1]], [[1e-6, 50], [0, 0]], end_states=[1]),
    ],
)
def test_endless_rewards_have_no_finite_value(env):
    with pytest.raises(ValueError, match="no finite answer"):
        vd.optimal_values(env, 1)


def test_a_gain_whose_price_comes_later_is_not_counted_as_free():
    env = deterministic([[0, 1], [2, 2], [2, 2]], [[0, 1], [-2, -2], [0, 0]], end_states=[2])
    assert vd.optimal_values(env, 1).tolist() == [0, -2, 0]


def test_a_walled_in_cell_loses_for_ever():
    values = vd.optimal_values(gridworld("S.G#.", step_reward=-1, goal_reward=5), 1)
    assert values.tolist() == [4, 5, 0, 0, -np.inf]


@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.99, 1]))
def test_optimal_values_are_the_best_of_all_policies(seed, gamma):
    rng = np.random.default_rng(seed)
    p, r = rng.dirichlet(np.ones(4), (4, 2)), rng.normal(size=(4, 2))
    states = np.arange(3)
    each = [
        np.linalg.solve(np.eye(3) - gamma * p[states, policy, :3], r[states, policy])
        for policy in itertools.product(range(2), repeat=3)
    ]
    found = vd.optimal_values(
        from_arrays(p, r, max_steps=1, end_states=[3], pay_end_states=False), gamma
    )
    assert found[:3] == pytest.approx(np.max(each, 0), abs=1e-9)


def test_expected_return_is_the_mean_of_sampled_returns():
    env = rough_task()
    result = vd.sweep(env, vd.QLearning(), vd.EpsilonGreedy(1), episodes=200, seeds=200)
    assert_mean_is(result.returns.values.ravel(), vd.expected_return(env, np.full((5, 3), 1 / 3)))


def test_the_gradient_of_expected_return():
    env, logits = rough_task(), np.random.default_rng(0).normal(size=(5, 3))
    with jax.enable_x64():
        value = jax.jit(lambda x: vd.expected_return(env, jax.nn.softmax(x)))
        nudges = 1e-6 * np.eye(15).reshape(15, 5, 3)
        slopes = [(value(logits + h) - value(logits - h)) / 2e-6 for h in nudges]
        np.testing.assert_allclose(jax.grad(value)(logits).ravel(), slopes, atol=1e-8)


def test_a_policy_that_is_no_distribution_is_refused():
    with pytest.raises(ValueError, match="state 0 is no distribution"):
        vd.expected_return(arms(1, 2), [[0.5, 0.4]])
    with pytest.raises(ValueError, match="given by tables"):
        vd.optimal_return(vd.envs.testbed())


def test_a_large_maze_needs_no_square_matrix():
    env = gridworld(
        "S" + "." * 299 + ("\n" + "." * 300) * 298 + "\n" + "." * 299 + "G", max_steps=600
    )
    assert vd.optimal_values(env, 0.99)[0] == pytest.approx(0.99**597)
    down_then_right = np.where(np.arange(env.states) < 299 * 300, 1, 2)
    assert vd.expected_return(env, down_then_right) == 1


def test_a_sweep_records_the_exact_return_of_the_greedy_policy():
    env = rough_task()
    result = vd.sweep(
        env, vd.Sarsa(), vd.VDBE(), episodes=30, seeds=20, record=["q", "greedy_return"]
    )
    for q, found in zip(result.q.values, result.greedy_return.values, strict=True):
        q = np.where(env.valid_actions, q, -np.inf)
        ties = q == q.max(1, keepdims=True)
        assert vd.expected_return(env, ties / ties.sum(1)[:, None]) == pytest.approx(found, 1e-5)
    regret = vd.stats.regret(result).isel(episode=-1)
    np.testing.assert_allclose(
        regret, 30 * vd.optimal_return(env) - result.returns.sum("episode"), atol=1e-4
    )


def test_one_reward_does_not_save_a_doomed_state():
    env = deterministic([[3], [2], [2], [3]], [1, 5, -1, 0], end_states=[3])
    assert vd.optimal_values(env, 1).tolist() == [1, -np.inf, -np.inf, 0]


def induction(env):
    values = np.zeros(env.states)
    for _ in range(env.max_steps):
        ahead = env.reward + np.where(env.terminates, 0, values[env.successor])
        values = (env.probability * ahead).sum(-1).max(1)
    return values[0]


@given(st.integers(0, 10**6), st.sampled_from([0, 0.01, 0.5]))
def test_skipping_cycles_gives_what_every_step_would(seed, noise):
    """Sparse random tasks have periods, traps, and gains that differ between their parts."""
    rng = np.random.default_rng(seed)
    first, second = np.eye(6)[rng.integers(6, size=(2, 6, 2))]
    rewards = rng.normal(size=(6, 2)) * rng.choice([0, 0.01, 1, 30], (6, 2))
    options = {"max_steps": int(rng.integers(600, 700)), "pay_end_states": False}
    env = from_arrays((1 - noise) * first + noise * second, rewards, end_states=[5], **options)
    assert vd.optimal_return(env) == pytest.approx(induction(env), rel=1e-10, abs=1e-10)


def test_a_long_episode_needs_few_rounds_and_a_late_gain_is_not_missed():
    ring = deterministic([[1], [2], [0]], [1, 0, 0]).replace(max_steps=10**8)
    assert optimum_within(ring, 1000) == 33_333_334
    late = deterministic([[0, 1], [1, 1]], [[1, -2000], [2, 2]]).replace(max_steps=10**8)
    assert optimum_within(late, 1000) is None
    assert optimum_within(late, 10_000) == 2 * (10**8 - 1) - 2000


def test_a_million_steps_do_not_drift():
    thirds = from_arrays(np.full((1, 3, 3), 1 / 3), [0.1, 0.2, 0.4], max_steps=10**6)
    wanted = 0.1 + (10**6 - 1) * 0.7 / 3
    assert vd.expected_return(thirds, np.zeros(3, int)) == pytest.approx(wanted, 1e-6)
    rounded = vd.expected_return(arms(0.1, 0.2, 0.4, max_steps=10**6), [[0.33] * 3])
    assert rounded == pytest.approx(10**6 * 0.7 / 3, 1e-6)


def test_only_the_rows_that_a_policy_acts_by_must_be_distributions():
    env, value = gridworld("S.G"), jax.jit(vd.expected_return)
    for last in 0, np.nan:
        policy = np.array([[0, 0, 1, 0], [0, 0, 1, 0], [last] * 4], float)
        assert vd.expected_return(env, policy) == value(env, policy) == 1
    with pytest.raises(ValueError, match="state 1 is no distribution"):
        vd.expected_return(env, np.array([2, 4, -1]))
    assert np.isnan(value(env, np.array([2, 4, 0]))) and np.isnan(value(env, 2 * policy))
    assert np.isnan(value(env.replace(probability=2 * env.probability), policy))


def test_a_subclass_with_its_own_step_has_no_exact_values():
    own = type("Own", (vd.TabularTask,), {"step": lambda self, s, a, noise: (s, 5.0, True)})
    env = own(**{field.name: getattr(arms(1), field.name) for field in dataclasses.fields(own)})
    with pytest.raises(ValueError, match="given by tables, not Own"):
        vd.optimal_return(env)


def test_a_huge_penalty_elsewhere_does_not_blur_a_value():
    transitions = [[[0.999, 0, 0.001], [0, 1, 0], [0, 0, 1]], [[0, 1, 0], [0, 1, 0], [0, 0, 1]]]
    for steps in 10**4, 10**8:
        env = from_arrays(transitions, [[1, 0], [-1e12, -1e12], [0, 0]], max_steps=steps)
        assert vd.optimal_return(env) == pytest.approx((1 - 0.999**steps) / 0.001, 1e-10)
    assert vd.optimal_values(env, 0.99)[0] == pytest.approx(1 / (1 - 0.99 * 0.999), 1e-10)
