"""The engine gives what the plain description does, for descriptions that it has never seen."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import make, rough_task, slow

import jaxvdbe as vd
from jaxvdbe.core.noise import sweep_words
from jaxvdbe.engine.backends import choose_backend
from jaxvdbe.engine.running import run
from jaxvdbe.engine.runs import Runs
from jaxvdbe.learners import LEARNERS
from jaxvdbe.strategies import STRATEGIES
from jaxvdbe.training.budgets import Episodes
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.program import Training, run_plainly
from jaxvdbe.training.records import RECORDS, Record

WORDS = sweep_words(np.arange(5, dtype=np.uint32))


def by_the_engine(program, runs):
    backend = choose_backend(program, runs.setup)
    return jax.jit(functools.partial(run, program, backend=backend))(runs)


@pytest.mark.parametrize(
    ("learner", "strategy"),
    [
        (vd.QLearning, vd.VDBESoftmax),
        *map(slow, itertools.cycle(LEARNERS[::-1]), STRATEGIES),
    ],
)
def test_the_plain_description_is_right_as_it_stands(learner, strategy):
    setup = checked_setup(rough_task(), *make(learner, strategy), axes=False)
    program, runs = Training.checked(setup.env, 11, 3, RECORDS), Runs(setup, {}, WORDS)
    wanted = jax.jit(lambda runs: runs.map(functools.partial(run_plainly, program), WORDS))(runs)
    for name, found in by_the_engine(program, runs).items():
        np.testing.assert_allclose(found, wanted[name], 1e-4, 1e-4, err_msg=name)


class Paying(vd.Environment):
    wage: float = vd.hyper(default=1.0)
    states, actions, max_steps = 1, 20, 3

    def init(self, noise):
        return 0

    def reset(self, state, noise):
        return 0

    def step(self, state, action, noise):
        return 0, self.wage, False


class Pulls(Record):
    name, dims = "pulls", ("action",)

    def init(self, env, budget):
        return jnp.zeros(env.actions, int)

    def update(self, kept, report, place):
        return kept.at[report.transition.action].add(report.stepped)

    def finish(self, kept, ending):
        return kept


@pytest.mark.parametrize("kernel", [False, slow(True)])
def test_a_tasks_number_can_vary_and_any_record_can_be_kept(kernel, request):
    if kernel:
        request.getfixturevalue("card")
    setup = checked_setup(Paying(), vd.Sarsa(), vd.UCB(), axes=False)
    runs = Runs.of_grid(setup, [{"wage": np.float32([2, 5])}], WORDS)
    found = by_the_engine(Training(Episodes(4), (Pulls(),)), runs)
    np.testing.assert_array_equal(found["returns"][:, 0], [6] * 5 + [15] * 5)
    np.testing.assert_array_equal(found["pulls"].sum(1), [12] * 10)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="these are the runs of a CPU")
@pytest.mark.parametrize(
    ("learner", "strategy", "steps"),
    [
        (vd.QLearning, vd.VDBESoftmax, [2665, 2631, 2651]),
        slow(vd.QLearning, vd.Softmax, [3999, 3971, 4014]),
        slow(vd.Sarsa, vd.VDBE, [9603, 9477, 9652]),
        slow(vd.Sarsa, vd.VDBESoftmax, [3206, 3108, 2898]),
    ],
)
def test_seeds_keep_the_runs_that_they_had_in_the_first_release(learner, strategy, steps):
    result = vd.sweep(vd.envs.cliff_walking(), learner(0.8, 1), strategy(1), episodes=100, seeds=3)
    assert result.steps.values.tolist() == steps
