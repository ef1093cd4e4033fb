"""The likelihood of behaviour as people record it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from support import KEY, arms

import jaxvdbe as vd

BANDIT = vd.envs.testbed(2)
CHOICES, PAY = np.random.default_rng(0).random((2, 200)) < 0.6
CHOICES[1:] = np.where(PAY[:-1] & (np.arange(199) % 4 > 0), CHOICES[:-1], CHOICES[1:])


def by_hand(x):
    q, total = np.zeros(2), 0
    for action, reward in zip(CHOICES.astype(int), PAY, strict=True):
        total += q[action] / x[1] - np.logaddexp(*q / x[1])
        q[action] += x[0] * (reward - q[action])
    return total


def likelihood(x, choices=CHOICES, pay=PAY):
    trials = vd.Transition(0, choices, pay, 0, True, False)
    return vd.log_likelihood(trials, BANDIT, vd.QLearning(x[0]), vd.Softmax(x[1]))


def test_scipy_finds_the_fit_of_a_numpy_loop():
    assert likelihood([0.3, 0.7]) == pytest.approx(by_hand([0.3, 0.7]), rel=1e-13)
    own, wanted = (
        minimize(lambda x, f=f: -f(x), [0.5, 1], bounds=[(0, 1), (0.01, 10)]).x
        for f in (likelihood, by_hand)
    )
    assert own == pytest.approx(wanted, abs=1e-3) and abs(own[0] - 0.5) > 0.1
    assert jax.jit(lambda: likelihood([0.3, 0.7]))() == pytest.approx(by_hand([0.3, 0.7]), 1e-5)


def test_impossible_choices_are_refused_or_else_give_nan():
    first = np.arange(200) == 0
    bad = [CHOICES + 1.0, *(np.where(first, code, CHOICES) for code in (-1, np.nan, 0.5))]
    for choices in bad:
        with pytest.raises(ValueError, match=r"action is .*, not from 0 to 1"):
            likelihood([0.3, 0.7], choices)
    both = jax.vmap(jax.value_and_grad(likelihood), (None, 0))
    values, slopes = both(jnp.array([0.3, 0.7]), np.array([CHOICES, *bad]))
    assert values[0] == pytest.approx(by_hand([0.3, 0.7]), 1e-5)
    assert np.isnan(values[1:]).all() and np.isnan(slopes[1:]).all()
    with pytest.raises(ValueError, match=r"transitions\.action must hold numbers"):
        likelihood([0.3, 0.7], np.where(CHOICES, "a", "b"))


def test_sarsa_bootstraps_from_the_action_on_record_and_a_coin_is_checked():
    trials, arguments = vd.Transition(0, CHOICES, PAY, 0, 0, 0), (BANDIT, vd.Sarsa(), vd.Softmax())
    contradicting = trials._replace(next_action=0)
    assert vd.log_likelihood(contradicting, *arguments) == vd.log_likelihood(trials, *arguments)
    with pytest.raises(ValueError, match="coin is 2"):
        vd.log_likelihood(trials._replace(coin=2), *arguments)


@pytest.mark.slow
def test_a_run_in_float32_keeps_its_own_ties():
    arguments = vd.envs.cliff_walking(), vd.QLearning(0.8, 1), vd.Greedy()
    recorded = vd.record_transitions(KEY, *arguments, steps=3000)
    in_float32 = float(jax.jit(lambda t: vd.log_likelihood(t, *arguments))(recorded))
    assert vd.log_likelihood(recorded, *arguments) == pytest.approx(in_float32, 1e-5)
    assert np.isfinite(in_float32)


@pytest.mark.slow
def test_a_class_with_tables_of_32_bits_is_replayed_in_64():
    class Sticky(vd.Strategy):
        def init(self, states, actions):
            return jnp.zeros(actions, jnp.float32)

        def probabilities(self, memory, view):
            return jax.nn.softmax(memory)

        def update(self, memory, lesson, change):
            return 0.1 * (jnp.arange(2) == lesson.transition.action) + 0 * change

    trials = vd.Transition(0, [1, 1], 0, 0, True, False)
    wanted = np.log(0.5) - np.log1p(np.exp(-0.1))
    assert vd.log_likelihood(trials, BANDIT, vd.Sarsa(), Sticky()) == pytest.approx(wanted, 1e-13)


@pytest.mark.parametrize("make", [optax.lbfgs, optax.polyak_sgd])
def test_an_optimiser_that_needs_the_loss_is_refused(make):
    env = arms(0, 1)
    with pytest.raises(ValueError, match="needs the loss itself"):
        vd.tune(env, vd.Sarsa(), vd.Softmax(), over="tau", episodes=2, optimizer=make())
    learner = vd.LinearSarsa(features=vd.one_hot(env), optimizer=make)
    with pytest.raises(ValueError, match="needs the loss itself"):
        vd.sweep(env, learner, vd.Greedy(), episodes=1, seeds=1)
