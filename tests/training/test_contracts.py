"""Users' classes that break the contract are told what is wrong."""

import random

import jax.numpy as jnp
import pytest
from support import KEY

import jaxvdbe as vd


class Line(vd.Environment):
    states, actions, max_steps = 5, 2, 20

    def init(self, noise):
        return jnp.int32(0)

    def reset(self, state, noise):
        return jnp.int32(0)

    def step(self, state, action, noise):
        state = jnp.clip(state + 2 * action - 1, 0, 4)
        return state, -1.0, state == 4


def variant(base, **methods):
    return type("Broken", (base,), methods)()


def test_a_sound_environment_passes_and_learns():
    vd.check_environment(Line())
    run = vd.train(KEY, Line(), vd.QLearning(0.5, 1), vd.Greedy(), episodes=50)
    assert run.returns[-1] == -4


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"max_steps": None}, "must have an int `max_steps`"),
        ({"states": 3}, "observe gave 3, outside 0 to 2"),
        ({"step": lambda self, s, a, n: (s, 0.0)}, r"must return \(state, reward, terminated\)"),
        ({"step": lambda self, s, a, n: (s * 0.5, 0.0, False)}, "keep the shapes and types"),
        ({"step": lambda self, s, a, n: (s, 0.0, 0)}, "terminated.* must be one bool"),
        ({"step": lambda self, s, a, n: (s, 1 / s, False)}, "reward that is not finite"),
        ({"step": lambda self, s, a, n: (s, random.random(), False)}, "not pure"),
        ({"step": lambda self, s, a, n: (s, 1.0 if a else 0.0, False)}, "fails under jax.jit"),
        ({"observe": lambda self, s: s / 1}, "must be one integer"),
        ({"valid": lambda self, s: jnp.full(2, s < 2)}, "allows no action in state 2"),
    ],
)
def test_a_broken_environment(methods, message):
    with pytest.raises(ValueError, match=message):
        vd.sweep(variant(Line, **methods), vd.Sarsa(), vd.Greedy(), episodes=1, seeds=1)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"probabilities": lambda self, m, v: jnp.full(4, 0.25)}, "weight to an invalid action"),
        ({"probabilities": lambda self, m, v: v.valid * 1.0}, "do not sum to 1"),
        ({"probabilities": lambda self, m, v: v.q / v.q}, "are not finite"),
        ({"probabilities": lambda self, m, v: v.q.argmax()}, "must be 4 floats"),
        ({"update": lambda self, m, lesson, change: change}, "keep the shapes and types"),
    ],
)
def test_a_broken_strategy(methods, message):
    with pytest.raises(vd.ContractError, match=message):
        vd.check_strategy(variant(vd.Greedy, **methods))


@pytest.mark.parametrize(
    ("env", "strategy"),
    [
        (variant(Line, states=3), vd.Greedy()),
        (Line(), variant(vd.Greedy, probabilities=lambda self, m, v: 0 * v.q)),
        (Line(), variant(vd.Mixture, exploration=lambda self, m, v: 1 - v.episode / 10)),
    ],
)
def test_a_fault_that_no_check_saw_marks_the_run(env, strategy):
    assert vd.train(KEY, env, vd.Sarsa(), strategy, episodes=20).diverged
