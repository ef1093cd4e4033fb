"""The printed kernel. Without a GPU, NVRTC compiles it, and a build for the host runs it."""

import dataclasses
import functools
import importlib.util
import itertools
import pickle
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, assert_mean_is, make, rough_task, seed_key, slow

import jaxvdbe as vd
from jaxvdbe.core.noise import sweep_words
from jaxvdbe.engine import backends
from jaxvdbe.engine.cuda import cards, turns
from jaxvdbe.engine.running import run
from jaxvdbe.engine.runs import Runs
from jaxvdbe.gradients.score import Scoring
from jaxvdbe.learners import LEARNERS
from jaxvdbe.strategies import STRATEGIES
from jaxvdbe.sweeps import worker
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.program import Training

CLIFF, BANDITS, ROUGH = vd.envs.cliff_walking(), vd.envs.bandit_world(9), rough_task()
PAPER = CLIFF, vd.QLearning(0.8, 1), vd.VDBESoftmax(1)
WORDS = sweep_words(np.arange(70, dtype=np.uint32))
CUDA, XLA = vd.Backend("cuda", ""), vd.Backend("xla", "")


def pair(learner, strategy):
    """Half of the pairs have tables so short that they lie in registers."""
    number = LEARNERS.index(learner) + STRATEGIES.index(strategy)
    env = ROUGH if number % 2 else BANDITS
    features = (
        vd.one_hot(env) if number % 4 < 2 else np.sin(np.arange(env.states * 6)).reshape(-1, 6)
    )
    options = {"features": features / 3 if number % 4 > 1 else features}
    return env, *make(learner, strategy, **options if "Linear" in learner.__name__ else {})


def more_cases():
    """Tables past shared memory, long rows, an optimiser's state, and falling step sizes."""
    taxi, arms = vd.envs.from_gymnasium("Taxi-v4", is_rainy=True), vd.envs.testbed(100, max_steps=5)
    adam = vd.LinearSarsa(0.1, features=vd.one_hot(CLIFF), optimizer="adam")
    return {
        "taxi": (taxi, vd.StateValueTD(alpha_decay=0.5), vd.VDBESoftmax()),
        "traces": (taxi, vd.SarsaLambda(), vd.UCB()),
        "arms": (arms, vd.DoubleQLearning(), vd.Mellowmax()),
        "many arms": (vd.envs.testbed(1500, max_steps=3), vd.ExpectedSarsa(), vd.Softmax()),
        "adam": (CLIFF.replace(max_steps=20), adam, vd.VDBE()),
    }


CASES = [
    pytest.param(
        functools.partial(pair, learner, strategy),
        id=f"{learner.__name__}-{strategy.__name__}",
        marks=[pytest.mark.slow] * ((learner, strategy) != (vd.QLearning, vd.VDBESoftmax)),
    )
    for learner, strategy in itertools.product(LEARNERS, STRATEGIES)
] + [
    pytest.param(lambda name=name: more_cases()[name], id=name, marks=pytest.mark.slow)
    for name in ("taxi", "traces", "arms", "many arms", "adam")
]


def program_for(env):
    return Training.checked(env, episodes=20, bin=3, record=["exploration", "q"])


def assert_back_ends_agree(env, learner, strategy):
    """A last bit may pick another action, so one run in twenty may differ."""
    runs = Runs(checked_setup(env, learner, strategy, axes=False), {}, WORDS)
    found, wanted = (
        jax.jit(functools.partial(run, program_for(env), backend=backend))(runs)
        for backend in (CUDA, XLA)
    )
    close = [np.isclose(found[name], wanted[name], 1e-3, 1e-3) for name in wanted]
    assert np.all([x.reshape(runs.size, -1).all(1) for x in close], axis=0).mean() >= 0.95


@pytest.mark.parametrize("case", CASES)
def test_nvrtc_compiles_the_kernel(case, lacking):
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core")):
        lacking("there is no NVRTC: install the extra nvrtc")
    setup = checked_setup(*case(), axes=False)
    text = turns.kernel_for(program_for(setup.env), setup).text
    for architecture in "sm_80", "sm_90":
        assert cards.Card(architecture).compile(text).code[:4] == b"\x7fELF"


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_agrees_with_xla(case, card):
    assert_back_ends_agree(*case())


@pytest.mark.slow
def test_float64(card):
    with jax.enable_x64():
        assert_back_ends_agree(vd.envs.testbed(20, max_steps=3), vd.Sarsa(), vd.VDBESoftmax())


@pytest.mark.slow
def test_a_task_that_keeps_a_key_and_uses_jax_random(card):
    class Drifting(vd.Environment):
        states, actions, max_steps = 1, 3, 6

        def init(self, noise):
            return noise.key, jnp.zeros(3)

        def reset(self, state, noise):
            return state

        def step(self, state, action, noise):
            key, own = jax.random.split(state[0])
            means = state[1] + jax.random.normal(own, (3,))
            lucky = jax.random.bernoulli(noise.key, 0.3) + jax.random.categorical(own, means)
            return (key, means), means[action] + lucky, False

        def observe(self, state):
            return 0

    assert_back_ends_agree(Drifting(), vd.QLearning(), vd.Softmax())


@pytest.mark.slow
def test_a_seed_is_one_run_through_every_interface_and_in_any_slices(card, monkeypatch):
    sigmas, options = jnp.array([0.1, 1]), {"episodes": 30, "record": ["q"]}
    grid = vd.train_grid(KEY, *PAPER[:2], vd.VDBESoftmax(sigmas), seeds=40, **options)

    def one(sigma, seed):
        return vd.train(seed_key(seed), *PAPER[:2], vd.VDBESoftmax(sigma), **options)

    nested = jax.jit(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))(sigmas, jnp.arange(40))
    assert grid.backend.name == nested.backend.name == "cuda"
    jax.tree.map(np.testing.assert_array_equal, grid, nested)
    monkeypatch.setattr(worker, "SLICE_SECONDS", 0)
    result = vd.sweep(*PAPER[:2], vd.VDBESoftmax(sigmas), seeds=[39, 3], **options)
    assert result.attrs["backend"] == "cuda"
    np.testing.assert_array_equal(result.q, grid.q[:, [39, 3]])
    np.testing.assert_array_equal(result.returns, grid.returns[:, [39, 3]])


@pytest.mark.slow
def test_a_vmap_over_tasks_and_a_grid_that_is_too_large_for_one_launch(card, monkeypatch):
    def grid(reward, backend):
        arguments = ROUGH.replace(reward=reward), vd.Sarsa([0.1, 0.5]), vd.EpsilonGreedy()
        return vd.train_grid(KEY, *arguments, episodes=9, seeds=21, backend=backend).returns

    monkeypatch.setattr("jaxvdbe.engine.tiles._ACCELERATOR_LANES", 16)
    rewards = jnp.stack([ROUGH.reward, -ROUGH.reward])
    found, wanted = (jax.vmap(lambda x, b=b: grid(x, b))(rewards) for b in ("cuda", "xla"))
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.slow
def test_the_kernel_learns_what_is_known(card):
    result = vd.sweep(
        vd.envs.cliff_walking(2000), vd.QLearning(0.5, 1), vd.Softmax(1), episodes=100, seeds=2000
    )
    assert result.attrs["backend"] == "cuda"
    assert_mean_is(result.returns.mean("episode"), -62.464, 0.047)


@pytest.mark.parametrize("method", [slow("paired"), slow("score")])
def test_gradients_run_as_kernels(method, request):
    def slope():
        options = {"over": "sigma", "episodes": 10, "seeds": 64, "method": method}
        return vd.gradient(KEY, BANDITS, vd.Sarsa(), vd.VDBESoftmax(), **options)

    wanted = slope()
    request.getfixturevalue("card")
    found = slope()
    assert found.backend.name == "cuda"
    assert abs(found.gradient["sigma"] - wanted.gradient["sigma"]) < wanted.se["sigma"] / 10


@pytest.mark.parametrize("strategy", [slow(x) for x in STRATEGIES if x not in (vd.Greedy, vd.UCB)])
def test_the_score_of_every_smooth_parameter_can_be_printed(strategy):
    setup = checked_setup(BANDITS, vd.Sarsa(), strategy(), axes=False)
    names = tuple(name for name, hyper in setup.hypers().items() if hyper.smooth)
    assert names and "__global__" in turns.kernel_for(Scoring.over(9, names), setup).text


def test_a_launch_stops_after_its_blocks_so_that_a_sweep_can_be_interrupted(card):
    setup = checked_setup(*PAPER, axes=False)
    program, lanes = program_for(CLIFF), Runs(setup, {}, WORDS)

    @jax.jit
    def one_block(lanes, busy):
        start = lanes.map(program.begin, lanes.words)
        return backends.advance(program, CUDA, lanes, start, busy, blocks=1)

    busy = np.arange(lanes.size) % 2 == 0
    carry, left = one_block(lanes, busy)
    resets = carry.state.episode + ~carry.state.ended
    np.testing.assert_array_equal(carry.steps + resets, 32 * busy)
    assert left == 0


def test_the_papers_tables_lie_in_shared_memory_and_nothing_is_copied():
    kernel = turns.kernel_for(Training.checked(CLIFF, 400), checked_setup(*PAPER, axes=False))
    assert kernel.text.count("__shared__") == 2 and not kernel.scratch


def fails_to_compile(card, text):
    raise RuntimeError("no such architecture")


def lacks_its_library(card, text):
    raise ModuleNotFoundError("cuda")


def fails_to_launch(card, text):
    def launch(*arguments):
        raise RuntimeError("too many resources requested")

    return launch


def computes_something_else(card, text):
    return card.load(text.replace("exp(", "expm1("))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (fails_to_compile, "no such architecture"),
        (lacks_its_library, "extra cuda13"),
        slow(fails_to_launch, "failed to compile or to launch"),
        slow(computes_something_else, "disagreed with XLA"),
    ],
)
def test_a_faulty_kernel_gives_way_to_xla(fault, reason, card, monkeypatch):
    class Faulty(type(card)):
        def load(self, text):
            return fault(card, text)

    monkeypatch.setattr(cards, "card_of", lambda device: Faulty(*dataclasses.astuple(card)))
    with pytest.warns(vd.BackendWarning, match=reason):
        found = vd.train(KEY, *PAPER, episodes=3)
    assert found.backend.name == "xla" and reason in found.backend.reason
    with pytest.raises(ValueError, match=reason):
        vd.train(KEY, *PAPER, episodes=3, backend="cuda")
    np.testing.assert_array_equal(found.q, vd.train(KEY, *PAPER, episodes=3, backend="xla").q)


def test_what_cannot_be_printed_is_named(card):
    class Ranking(vd.Mixture):
        def exploration(self, memory, view):
            return jnp.argsort(view.q)[0] / 4

    with pytest.raises(ValueError, match="the operation sort cannot be printed"):
        vd.train(KEY, *PAPER[:2], Ranking(), episodes=3, backend="cuda")


def test_what_the_printer_trips_over_runs_on_xla(card):
    class Coarse(vd.Mixture):
        def exploration(self, memory, view):
            return abs(view.q.astype(jnp.bfloat16).cumsum()[-1]).astype(float) % 1

    with pytest.warns(vd.BackendWarning, match="cannot be printed"):
        assert vd.train(KEY, *PAPER[:2], Coarse(), episodes=3).steps > 0


def test_an_open_loop_is_not_tried_on_made_up_data(card):
    class Searching(vd.Mixture):
        limit: Any = vd.data()

        def exploration(self, memory, view):
            return 1 / jax.lax.while_loop(lambda x: x < 9, lambda x: x * self.limit, 1.0)

    def traced(limit):
        return vd.train(KEY, *PAPER[:2], Searching(limit), episodes=3, backend="cuda")

    with pytest.raises(ValueError, match="cannot be tried on traced data"):
        jax.jit(traced)(2.0)


def test_results_say_that_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(cards, "card_of", lambda device: None)
    run = jax.jit(lambda key: vd.train(key, *PAPER, episodes=3))(KEY)
    assert str(run.backend) == "xla (no NVIDIA GPU is in use)" and len(run) == 9
    assert run._replace(q=None).backend == pickle.loads(pickle.dumps(run)).backend == run.backend
    jax.tree.map(np.testing.assert_array_equal, run, vd.Run(*run))
    with pytest.raises(ValueError, match="no NVIDIA GPU"):
        vd.sweep(*PAPER, episodes=3, seeds=1, backend="cuda")
