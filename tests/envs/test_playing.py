"""Tables `P[s][a]`, and environments that are judged by playing them.

In `TABLE`, each try pays -1 and succeeds half the time, so V = -2.
"""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

import jaxvdbe as vd
from jaxvdbe.envs import from_gymnasium

TABLE = {0: {0: [(0.5, 0, -1, False), (0.5, 1, -1, True)]}, 1: {0: [(1, 1, 0, True)]}}


class Retry:
    """With the old gym's four results, and no base class."""

    P, chance, toll, limit = TABLE, 0.5, 0, None

    def reset(self):
        self.rng, self.age = getattr(self, "rng", np.random.default_rng(0)), 0
        return 0

    def step(self, action):
        done, self.age = self.rng.random() < self.chance, self.age + 1
        cut = self.age == self.limit and not done
        return int(done), -1 - self.toll, done or cut, {"TimeLimit.truncated": cut}


class OnlyATable(gymnasium.Env):
    P, isd = TABLE, (1.0, 0.0)


class Modelled(gymnasium.Wrapper):
    P = TABLE


def variant(base, **members):
    return type("Own", (base,), members)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE,
        lambda: json.loads(json.dumps(TABLE)),
        lambda: [[TABLE[0][0]], [[]]],
        lambda: {(0, 0): {"try": [(0.5, (0, 0), -1), (0.5, "won", -1)]}, "won": {}},
        lambda: {1: {1: [(0.5, 1, -1, False), (0.5, 2, -1, True)]}},
        Retry,
        OnlyATable,
        variant(OnlyATable, reset=lambda self, seed=None: (0, {})),
        variant(Retry, step=lambda self, action: Retry.step(self, action)[:3]),
        lambda: Modelled(variant(OnlyATable, P=None)()),
    ],
)
def test_any_table_loads(make):
    env = from_gymnasium(make())
    assert vd.optimal_values(env, 1) == pytest.approx([-2, 0]) and env.start_states == [0]


def test_a_start_and_a_step_limit():
    assert vd.optimal_return(from_gymnasium(TABLE, start=1)) == 0
    assert vd.optimal_return(from_gymnasium(TABLE, start=[0.5, 0.5], max_steps=1)) == -0.5
    assert from_gymnasium(variant(Retry, limit=3)()).max_steps == 3


def reset_to(*states):
    def reset(self, **options):
        gymnasium.Env.reset(self, **options)
        self.s = int(self.np_random.choice(states))
        return self.s, {}

    return reset


def test_episodes_start_as_reset_does():
    assert vd.optimal_return(from_gymnasium(variant(CliffWalkingEnv, reset=reset_to(11))())) == -3
    either = variant(FrozenLakeEnv, reset=reset_to(1, 2))(desc=["SFFG"], is_slippery=False)
    with pytest.raises(ValueError, match="give them as start"):
        from_gymnasium(either)
    assert vd.optimal_return(from_gymnasium(either, 1, start={1: 0.5, 2: 0.5})) == 0.5


def paying(times):
    def step(self, action):
        state, reward, *rest = FrozenLakeEnv.step(self, action)
        return state, times * reward, *rest

    return variant(FrozenLakeEnv, step=step)(map_name="8x8")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (variant(Retry, toll=0.25), r"step gave \(., -1.25"),
        (variant(Retry, chance=0.55), "step gave the counts"),
        (variant(Retry, reset=lambda self: None), "returns no state"),
        (lambda: paying(10), r"step gave \(63, 10.0, True\)"),
        (lambda: {0: {0: [(1, 0)]}}, "must list"),
        (lambda: {0: {0: [(1, 1.5, 0, False)]}}, "1.5 can be entered"),
    ],
)
def test_a_table_that_is_not_the_truth_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(make())


@pytest.mark.slow
def test_a_class_or_a_wrapper_that_keeps_to_the_table_is_fine_and_is_not_disturbed():
    env = gymnasium.Wrapper(gymnasium.wrappers.TimeLimit(paying(1), 100))
    env.reset(seed=3)
    before = env.unwrapped.np_random.bit_generator.state
    wanted = vd.optimal_return(from_gymnasium("FrozenLake-v1", map_name="8x8"))
    assert vd.optimal_return(from_gymnasium(env)) == wanted
    assert (env.unwrapped.s, env.unwrapped.np_random.bit_generator.state) == (0, before)
