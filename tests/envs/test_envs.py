import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from support import FOREST, FOREST_REWARDS, KEY, assert_frequencies, assert_mean_is

import jaxvdbe as vd
from jaxvdbe.core.hashing import hash_of_arrays
from jaxvdbe.envs import from_arrays, from_gymnasium, from_npz, gridworld

DRAWS = 3000


def noise(number):
    return vd.Noise((jnp.uint32(0), jnp.uint32(7)), number, 1)


@jax.jit
def sampled(env, state, action):
    return jax.vmap(lambda n: env.step(state, action, noise(n)))(jnp.arange(DRAWS))


def outcomes(env, state, action):
    """The probability of each (successor, reward, terminates)."""
    found = {}
    columns = (x[state, action].tolist() for x in (env.successor, env.reward, env.terminates))
    for chance, *outcome in zip(env.probability[state, action], *columns, strict=True):
        if chance:
            found[tuple(outcome)] = found.get(tuple(outcome), 0) + chance
    return found


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("CliffWalking-v1", {}),
        ("CliffWalkingSlippery-v1", {}),
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_steps_are_distributed_as_gymnasiums_own(name, options):
    env, theirs = from_gymnasium(name, **options), gymnasium.make(name, **options).unwrapped
    theirs.reset(seed=0)
    for state in np.random.default_rng(0).choice(env.states, 6, replace=False):
        for action in range(env.actions):
            table = outcomes(env, state, action)
            own = zip(*(x.tolist() for x in sampled(env, state, action)), strict=True)
            real = [setattr(theirs, "s", state) or theirs.step(action)[:3] for _ in range(200)]
            for draws in own, real:
                assert_frequencies([list(table).index(x) for x in draws], list(table.values()))
    starts = jax.vmap(lambda n: env.reset(0, noise(n)))(jnp.arange(60_000))
    assert_frequencies(starts, theirs.initial_state_distrib)


def test_outcomes_that_share_a_successor():
    lake = outcomes(from_gymnasium("FrozenLake-v1"), 0, 0)
    assert lake == pytest.approx({(0, 0, False): 2 / 3, (4, 0, False): 1 / 3})
    cliff = outcomes(from_gymnasium("CliffWalkingSlippery-v1"), 36, 1)
    assert {reward for state, reward, _ in cliff if state == 36} == {-1, -100}


def test_the_built_in_grids_are_gymnasiums():
    assert hash_of_arrays(vd.envs.cliff_walking()) == hash_of_arrays(
        from_gymnasium("CliffWalking-v1")
    )
    own, lake = gridworld("SFFF\nFHFH\nFFFH\nHFFG", slip=2 / 3), from_gymnasium("FrozenLake-v1")
    for pair in np.ndindex(16, 4):
        assert outcomes(own, *pair) == pytest.approx(outcomes(lake, *pair))


def test_step_limits():
    assert from_gymnasium("CliffWalking-v1").max_steps == 10_000
    assert from_gymnasium(gymnasium.make("FrozenLake-v1")).max_steps == 100
    assert from_gymnasium(gymnasium.make("FrozenLake-v1", max_episode_steps=7)).max_steps == 7
    assert from_gymnasium("FrozenLake-v1", 9).max_steps == 9


def test_taxis_mask_is_advice():
    assert from_gymnasium("Taxi-v4").valid_actions.all()
    masked = from_gymnasium("Taxi-v4", action_mask=True)
    np.testing.assert_array_equal(
        masked.valid(328), gymnasium.make("Taxi-v4").unwrapped.action_mask(328)
    )


def lake():
    return gymnasium.make("FrozenLake-v1")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_gymnasium("Taxi-v4", fickle_passenger=True), "does not describe step"),
        (lambda: from_gymnasium(wrappers.TransformReward(lake(), np.exp)), "not describe step"),
        (lambda: from_gymnasium(wrappers.TransformAction(lake(), bool, None)), "TransformAction"),
        (lambda: from_gymnasium(wrappers.FlattenObservation(lake())), "FlattenObservation"),
        (lambda: from_gymnasium("Blackjack-v1"), "no transition table"),
        (lambda: from_gymnasium("Taxi-v3"), "Taxi-v4"),
        (lambda: from_gymnasium("FrozenLake-v1", is_slipery=False), "'is_slippery'"),
        (lambda: from_gymnasium("FrozenLake-v1", is_slippery="false"), "true or false"),
        (lambda: gridworld("SFF\nFG"), "line 2, column 3"),
        (lambda: gridworld("\nSF\n Fx"), "line 3, column 3: unknown letter 'x'"),
        (lambda: gridworld("FF\nFG"), "no start.*line 1, column 1"),
        (lambda: gridworld("SG", slip=1.5), "slip"),
        (lambda: gridworld("SG", max_steps=0), "max_steps"),
        (lambda: vd.envs.testbed(10**6), "actions must be from 1 to 65,536"),
        (lambda: from_arrays(FOREST, [0, 1], max_steps=5), "rewards must be shaped"),
        (lambda: from_arrays(FOREST, 0, max_steps=5, start=3), "start must be"),
        (lambda: from_arrays(FOREST, 0, max_steps=5, end_states=[3]), "end_states"),
        (lambda: from_arrays(FOREST, 0, max_steps=5, action_first=False), "action_first"),
        (lambda: from_arrays(FOREST, 0, max_steps=5, valid=[[1, 1], [0, 0], [1, 1]]), "state 1"),
        (lambda: from_arrays(FOREST, [0, np.nan, 0], max_steps=5), "state 1, action 0"),
        (lambda: from_arrays(np.full((2, 2, 2), 0.5), 0, max_steps=5), "give action_first"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("row", [[0.5, 0.4, 0], [1.2, -0.2, 0], [0, 0, 0], [np.nan, 1, 0]])
def test_a_bad_row_is_named(row):
    transitions = FOREST.copy()
    transitions[1, 2] = row
    with pytest.raises(ValueError, match="state 2, action 1"):
        from_arrays(transitions, FOREST_REWARDS, max_steps=5)


def test_rows_that_are_off_by_rounding_are_accepted():
    for rows in np.full((1, 10, 10), 0.1), np.full((1, 3, 3), 1 / 3, np.float32):
        assert from_arrays(rows, 0, max_steps=1).probability.sum(-1) == pytest.approx(1, abs=1e-15)


def test_every_layout_gives_the_same_task(tmp_path):
    full = np.broadcast_to(FOREST_REWARDS.T[..., None], FOREST.shape)
    np.savez(tmp_path / "forest.npz", P=FOREST, R=FOREST_REWARDS, max_steps=5)
    same = [
        from_arrays(FOREST, FOREST_REWARDS, max_steps=5),
        from_arrays(FOREST, full, max_steps=5),
        from_arrays(FOREST.swapaxes(0, 1), full.swapaxes(0, 1), max_steps=5),
        from_arrays(*([sparse.csr_matrix(x) for x in xs] for xs in (FOREST, full)), max_steps=5),
        from_npz(tmp_path / "forest.npz"),
    ]
    assert len(set(map(hash_of_arrays, same))) == 1
    by_state = (from_arrays(FOREST, r, max_steps=5) for r in ([1, 2, 3], [[1, 1], [2, 2], [3, 3]]))
    assert len(set(map(hash_of_arrays, by_state))) == 1


def test_a_file_with_a_pickle_is_refused(tmp_path):
    np.savez(tmp_path / "bad.npz", transitions=np.array([{}]), rewards=0)
    with pytest.raises(ValueError, match="no usable"):
        from_npz(tmp_path / "bad.npz", max_steps=5)


def test_a_map_with_all_its_letters():
    assert outcomes(gridworld("SFF\nFHG"), 2, 1) == {(5, 1, True): 1}
    env = gridworld(
        "\ufeff. s #\r\nh c g \r\n\r\n", step_reward=-1, hole_reward=-5, needs_goal=False
    )
    assert outcomes(env, 1, 2) == {(1, -1, False): 1}
    assert outcomes(env, 1, 1) == {(1, -100, False): 1}
    assert outcomes(env, 0, 1) == {(3, -5, True): 1}


class FixedBits(vd.Noise):
    def bits(self, stream=0):
        return self.words


@given(st.lists(st.sampled_from([0, 1, 3, 7]), min_size=6, max_size=6).filter(any))
def test_an_impossible_outcome_is_never_drawn(weights):
    row = np.array(weights) / sum(weights)
    env = from_arrays([[row] + [np.full(6, 1 / 6)] * 5], 0, max_steps=1, start=row)
    for bits in np.uint32([0, 2**32 - 1]):
        extreme = FixedBits(bits, 0, 0)
        assert row[env.step(0, 0, extreme)[0]] > 0 and row[env.reset(0, extreme)] > 0


def test_levers_pay_normal_rewards():
    _, rewards, _ = sampled(vd.envs.bandit_world(), 10, 3)
    assert stats.kstest(rewards - 4, "norm").pvalue > 1e-3


def test_the_testbed_draws_means_for_each_seed():
    env, learner = vd.envs.testbed(reward_noise=0), vd.QLearning(1, q_init=9)
    runs = vd.train_grid(KEY, env, learner, vd.Greedy(), episodes=12, seeds=2000)
    assert stats.kstest(runs.q.ravel(), "norm").pvalue > 1e-3
    assert_mean_is(runs.returns[:, -1], 1.538753)  # The expected maximum of ten normal numbers.
