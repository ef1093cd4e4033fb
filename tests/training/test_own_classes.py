"""A user's class computes what it would in plain JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, arms, rough_task, seed_key, slow

import jaxvdbe as vd

CLIFF = vd.envs.cliff_walking()


def test_a_write_that_applies_a_function():
    class Halving(vd.Mixture):
        def init(self, states, actions):
            return jnp.ones(states)

        def exploration(self, memory, view):
            return memory[view.state]

        def update(self, memory, lesson, change):
            return memory.at[lesson.transition.state].apply(lambda epsilon: epsilon / 2)

    arguments = CLIFF, vd.Sarsa(), Halving()
    state, _ = vd.step(vd.init(KEY, *arguments), *arguments)
    assert state.memory[36] == 0.5 and state.memory.sum() == 47.5


def test_an_environment_that_assigns_into_its_state():
    class Corridor(vd.Environment):
        states, actions, max_steps = 5, 2, 50

        def init(self, noise):
            return {"cell": 0}

        def reset(self, state, noise):
            state["cell"] = 0
            return state

        def step(self, state, action, noise):
            state["cell"] = jnp.clip(state["cell"] + 2 * action - 1, 0, 4)
            return state, -1.0, state["cell"] == 4

        def observe(self, state):
            return state["cell"]

    assert vd.train(KEY, Corridor(), vd.QLearning(0.5), vd.Greedy(), episodes=50).returns[-1] == -4


class Heap(vd.Environment):
    """Take one to three of seven stones. None can be taken at the end."""

    cost: Any = vd.data()
    states, actions, max_steps = 8, 3, 10

    def init(self, noise):
        return 7

    def reset(self, stones, noise):
        return 7

    def valid(self, stones):
        return jnp.arange(1, 4) <= stones

    def step(self, stones, action, noise):
        return stones - action - 1, -self.cost[action], stones == action + 1


@pytest.mark.parametrize("learner", [vd.QLearning, slow(vd.Sarsa), slow(vd.ExpectedSarsa)])
def test_a_game_with_numpy_data_that_ends_with_no_move_left(learner):
    result = vd.sweep(Heap(np.ones(3)), learner(1, 1), vd.Softmax(0.01), episodes=60, seeds=2)
    assert not result.diverged.any() and (result.returns[:, -1] == -3).all()


def test_actions_follow_a_row_that_is_overridden():
    class Biased(vd.QLearning):
        def row(self, values, env, state):
            return values.q[state] + jnp.array([10.0, 0])

    steps = vd.record_transitions(
        KEY, arms(0, 0, max_steps=50), Biased(0.1, 0), vd.Greedy(), steps=40
    )
    assert not steps.action.any()


def test_a_large_bonus_is_no_divergence():
    class Hopeful(vd.QLearning):
        def target(self, lesson):
            return super().target(lesson) + 5000

    run = vd.train(KEY, arms(0, max_steps=300), Hopeful(1, 0.9), vd.Greedy(), episodes=1)
    assert not run.diverged and run.q.item() == pytest.approx(50_000, rel=1e-5)


def test_the_score_is_refused_where_the_trace_shows_a_bias():
    class Averaging(vd.OneStep):
        def bootstrap(self, lesson):
            return (lesson.probabilities * lesson.ahead.q).sum()

    options = {"over": "tau", "episodes": 8, "seeds": 9, "method": "score"}
    with pytest.raises(ValueError, match="under Averaging with Softmax"):
        vd.gradient(KEY, arms(1, 2), Averaging(), vd.Softmax(), **options)


def test_the_contract_is_checked_for_each_instance_and_at_both_ends_of_an_axis():
    class Fixed(vd.Strategy):
        weights: Any = vd.data()
        scale: float = vd.hyper(default=1.0)

        def probabilities(self, memory, view):
            return self.scale * self.weights

    def sweep(strategy):
        return vd.sweep(arms(0, 1), vd.Sarsa(), strategy, episodes=3, seeds=1)

    assert (sweep(Fixed(np.array([0.0, 1]))).returns == 1).all()
    with pytest.raises(vd.ContractError, match="negative"):
        sweep(Fixed(np.array([2.0, -1])))
    with pytest.raises(vd.ContractError, match="do not sum to 1"):
        sweep(Fixed(np.array([0.0, 1]), [1, 2]))


def test_a_rule_that_changes_the_type_of_its_memory_is_named():
    class Drifting(vd.Greedy):
        def init(self, states, actions):
            return 0

        def update(self, memory, lesson, change):
            return memory + change

    with pytest.raises(vd.ContractError, match=r"Drifting.update must keep the shapes and types"):
        vd.train(KEY, CLIFF, vd.Sarsa(), Drifting(), episodes=1)


@pytest.mark.filterwarnings("ignore::jaxvdbe.BackendWarning")
def test_a_print_in_a_rule_fires_once_for_each_step(capsys):
    class Talking(vd.Greedy):
        def update(self, memory, lesson, change):
            jax.debug.print("reward {}", lesson.transition.reward)

    vd.sweep(arms(7, max_steps=5), vd.Sarsa(), Talking(), episodes=2, seeds=3, workers=1)
    jax.effects_barrier()
    assert capsys.readouterr().out.splitlines() == ["reward 7.0"] * 30


@pytest.mark.parametrize(
    "setting",
    [
        slow(lambda: jax.numpy_dtype_promotion("strict")),
        slow(lambda: jax.default_prng_impl("rbg")),
        slow(lambda: jax.threefry_partitionable(False)),
    ],
)
def test_settings_of_jax_change_no_run(setting):
    arguments = vd.envs.testbed(5), vd.QLearning(alpha_decay=0.5), vd.VDBESoftmax()
    wanted = vd.train(seed_key(1), *arguments, episodes=20).returns
    with setting():
        key = jax.random.key(0)
        found = [
            vd.train(jax.random.fold_in(key, 1), *arguments, episodes=20).returns,
            vd.train_grid(key, *arguments, episodes=20, seeds=2).returns[1],
            vd.sweep(*arguments, episodes=20, seeds=2).returns[1],
            vd.record_transitions(jax.random.fold_in(key, 1), *arguments, steps=20).reward,
        ]
    np.testing.assert_array_equal(found, [wanted] * 4)


@pytest.mark.slow
def test_derivatives_under_strict_promotion():
    env, learner = rough_task(), vd.Sarsa()

    def slopes():
        def mean(tau):
            return vd.mean_return(KEY, env, learner, vd.Softmax(tau), episodes=5, seeds=9)

        steps = vd.record_transitions(KEY, env, learner, vd.Softmax(), steps=9)
        fit = jax.grad(lambda tau: vd.log_likelihood(steps, env, learner, vd.Softmax(tau)))
        return jax.grad(mean)(1.0), fit(1.0), vd.expected_return(env, np.ones(5, int))

    with jax.numpy_dtype_promotion("strict"):
        found = slopes()
    np.testing.assert_array_equal(found, slopes())
