import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, arms, assert_mean_is, rough_task

import jaxvdbe as vd

CHAIN = vd.envs.from_arrays(
    [[[0, 1, 0]] * 2, [[0, 0, 1]] * 2, [[0, 0, 1]] * 2], [1, 2, 0], max_steps=9
)


def lesson(ahead, *, state=0, reward=1.0, discount=0.5, probabilities=None, **fields):
    view = vd.View.of(ahead)
    transition = vd.Transition(state, 0, reward, state + 1, False, False, **fields)
    return vd.Lesson(transition, view.valid, view, probabilities, discount)


@pytest.mark.parametrize(
    ("learner", "actions"),
    [
        (vd.QLearning(1, 0), [0, 1]),
        (vd.Sarsa(1, 0), [0, 0]),
        (vd.QLearning(1, 0, draw_before_update=True), [0, 0]),
    ],
)
def test_when_the_next_action_is_drawn(learner, actions):
    env = arms(-1, -1, max_steps=10)
    state = vd.init(KEY, env, learner, vd.Greedy())
    state = state._replace(values=state.values._replace(q=jnp.array([[0, -0.5]])), action=0)
    state, first = vd.step(state, env, learner, vd.Greedy())
    assert [first.action, vd.step(state, env, learner, vd.Greedy())[1].action] == actions


@pytest.mark.parametrize("learner", [vd.QLearning, vd.Sarsa])
def test_truncation_bootstraps(learner):
    run = vd.train(KEY, arms(1), learner(0.5, 0.5), vd.Greedy(), episodes=100)
    assert run.q[0, 0] == pytest.approx(2)
    assert run.truncated == run.steps == 100


def test_truncation_bootstraps_from_the_true_successor():
    env = vd.envs.from_arrays([[[0, 1]], [[0, 1]]], [0, 0], max_steps=1)
    state = vd.init(KEY, env, learner := vd.QLearning(1, 0.5), vd.Greedy())
    state = state._replace(values=state.values._replace(q=jnp.array([[0.0], [10.0]])))
    state, transition = vd.step(state, env, learner, vd.Greedy())
    assert state.values.q[0, 0] == 5
    assert (transition.next_state, transition.truncated, state.observation) == (1, True, 0)


def test_expected_sarsa_by_hand():
    learner = vd.ExpectedSarsa(alpha=0.5)
    told = lesson([4, 8], probabilities=jnp.array([0.75, 0.25]))
    assert learner.update(learner.init(CHAIN), CHAIN, told).change == 0.5 * (1 + 0.5 * 5)


@pytest.mark.parametrize(("coin", "table", "new"), [(0.2, 0, 1.0), (0.7, 1, 1.5)])
def test_double_q_by_hand(coin, table, new):
    learner = vd.DoubleQLearning(alpha=0.5)
    tables = learner.init(CHAIN)
    tables = tables._replace(q=tables.q.at[1].set(jnp.array([[4.0, 6.0], [9.0, 2.0]])))
    update = learner.update(tables, CHAIN, lesson([6.5, 4], coin=coin))
    assert update.values.q[0, table, 0] == new and update.values.q[0, 1 - table, 0] == 0
    assert update.change == new / 2


def test_sarsa_lambda_by_hand():
    learner = vd.SarsaLambda(alpha=0.5, gamma=0.5, lambda_=0.5)
    tables = learner.update(learner.init(CHAIN), CHAIN, lesson([0, 0], first=True, next_action=0))[
        0
    ]
    second = {"state": 1, "reward": 2.0, "next_action": 0}
    update = learner.update(tables, CHAIN, lesson([0, 0], first=False, **second))
    assert update.values.q.tolist() == [0.5 + 0.25, 0, 1, 0, 0, 0] and update.change == 1
    assert learner.update(tables, CHAIN, lesson([0, 0], first=True, **second)).values.q[0] == 0.5


def test_state_values_by_hand():
    learner = vd.StateValueTD(alpha=0.5, gamma=0.5, q_init=4)
    update = learner.update(learner.init(CHAIN), CHAIN, lesson([0, 0], state=1, reward=6.0))
    assert update.values.v.tolist() == [4, 6, 4] and update.change == 2
    assert learner.row(update.values, CHAIN, 0).tolist() == [4, 4]


def test_state_values_need_a_model():
    with pytest.raises(ValueError, match="one step of a model"):
        vd.sweep(vd.envs.testbed(), vd.StateValueTD(), vd.Greedy(), episodes=1, seeds=1)


@pytest.mark.parametrize(
    ("learner", "optimizer", "change"),
    [
        (vd.LinearQLearning, "sgd", 0.1 * 5 * 5),
        (vd.LinearSarsa, optax.sgd, 0.1 * 3 * 5),
        (vd.LinearQLearning, "Adam", 0.1 * 3),
    ],
)
def test_linear_values_by_hand(learner, optimizer, change):
    """SGD moves Q by α · error · |features|². Adam's first step moves each weight by α."""
    learner = learner(0.1, features=[[1, 2], [0, 1], [0, 0]], optimizer=optimizer)
    learner = jax.tree.map(jnp.asarray, learner)
    update = learner.update(learner.init(CHAIN), CHAIN, lesson([4, 8], next_action=0))
    assert update.change == pytest.approx(change, 1e-4)
    assert learner.row(update.values, CHAIN, 0) == pytest.approx([change, 0], 1e-4)


@pytest.mark.parametrize(
    ("linear", "table"), [(vd.LinearQLearning, vd.QLearning), (vd.LinearSarsa, vd.Sarsa)]
)
@pytest.mark.slow
def test_one_hot_features_with_sgd_equal_the_table(linear, table):
    env, options = vd.envs.cliff_walking(), {"episodes": 60, "seeds": 8, "record": "q"}
    found = vd.sweep(env, linear(0.5, 1, features=np.eye(48)), vd.VDBESoftmax(), **options)
    assert found.equals(vd.sweep(env, table(0.5, 1), vd.VDBESoftmax(), **options))


def test_aggregation_joins_blocks_of_cells():
    features = vd.aggregate(vd.envs.gridworld("S..\n...\n..G"), 2)
    assert features.index.ravel().tolist() == [0, 0, 1, 0, 0, 1, 2, 2, 3]
    with pytest.raises(ValueError, match="need a grid"):
        vd.aggregate(CHAIN, 2)
    with pytest.raises(ValueError, match="9 rows, but the task has 3 states"):
        vd.init(KEY, CHAIN, vd.LinearSarsa(features=features), vd.Greedy())


def test_the_sample_average():
    env, learner = arms(3, reward_noise=1), vd.QLearning(1, 0, alpha_decay=1)
    run = vd.train(KEY, env, learner, vd.Greedy(), episodes=500)
    assert run.q[0, 0] == pytest.approx(float(run.returns.mean()), 1e-5)


def test_values_that_diverge_are_reported():
    learner = vd.LinearQLearning([0.01, 1, 50], features=np.full((5, 1), 2))
    with pytest.warns(vd.DivergenceWarning, match="8 of 12 runs diverged"):
        result = vd.sweep(rough_task(), learner, vd.EpsilonGreedy(), episodes=60, seeds=4)
    assert result.diverged.sum("seed").values.tolist() == [0, 4, 4]
    assert (result.returns.isnull().all("episode") == result.diverged).all()


def test_rewards_that_overflow_are_reported():
    run = vd.train(KEY, arms(3e38, max_steps=3), vd.QLearning(), vd.Greedy(), episodes=2)
    assert run.diverged and np.isnan(run.returns).all()


@pytest.mark.parametrize(
    ("learner", "strategy", "mean", "se"),
    [
        (vd.QLearning, vd.EpsilonGreedy(0.1), -80.74, 0.31),
        (vd.Sarsa, vd.EpsilonGreedy(0.1), -71.43, 0.29),
        (vd.ExpectedSarsa, vd.EpsilonGreedy(0.1), -55.98, 0.18),
        (vd.DoubleQLearning, vd.EpsilonGreedy(0.1), -106.0, 1.8),
        (vd.SarsaLambda, vd.EpsilonGreedy(0.1), -69.64, 0.65),
        (vd.QLearning, vd.Softmax(1), -62.464, 0.047),
    ],
)
@pytest.mark.slow
def test_the_values_of_mushroom_rl_on_the_cliff(learner, strategy, mean, se):
    env = vd.envs.cliff_walking(max_steps=2000)
    result = vd.sweep(env, learner(alpha=0.5, gamma=1), strategy, episodes=100, seeds=2000)
    assert_mean_is(result.returns.mean("episode"), mean, se)


def test_the_value_of_mushroom_rl_on_frozen_lake():
    env, learner = vd.envs.from_gymnasium("FrozenLake-v1"), vd.QLearning(0.2, 0.95)
    result = vd.sweep(env, learner, vd.EpsilonGreedy(0.2), episodes=300, seeds=2000)
    assert_mean_is(result.returns.mean("episode"), 0.0547, 0.0015)
