"""Every entry point runs what a user's class computes now."""

import concurrent.futures
import functools
import importlib
import multiprocessing
import os
import sys
import types

import distributed
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, arms, slow

import jaxvdbe as vd
from jaxvdbe.core.reach import reach_of
from jaxvdbe.training import fingerprints
from jaxvdbe.training.inputs import checked_setup

AGENT = vd.QLearning(), vd.EpsilonGreedy()
SOURCE = """
import collections, enum, functools, os, types
import jax, numpy as np
import jaxvdbe as vd

PAY, ARRAY, TABLE = 1.0, np.ones(5000), {"pay": [1.0]}
OPTIONS, MODULE = types.SimpleNamespace(pay=1.0), types.ModuleType("settings")
MODULE.pay = 1.0

def helper(): return 1.0
@jax.jit
def compiled(x): return PAY * x
def body(_, x): return x * PAY
def with_default(pay=1.0): return pay
def closure(pay=1.0):
    def change(new):
        nonlocal pay
        pay = new
    return lambda: pay, change
closed, change = closure()
partial = functools.partial(lambda table: table["pay"][0], TABLE)

class Caller:
    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self): return PAY
class Word(enum.StrEnum):
    a = "a"
    def pay(self): return PAY
CALLER, DEFAULTS = Caller(), collections.defaultdict(helper)
@jax.jit
def from_outside(): return float(os.environ["OWN_PAY"])
def host(x): return np.float32(PAY + 0 * x)
@functools.cache
def cached(): return 1.0

class Base(vd.Environment):
    states, actions, max_steps, own = 1, 2, 1, 1.0
    def init(self, noise): return 0
    def reset(self, state, noise): return state
    def inherited(self): return 1.0
    @property
    def looked_up(self): return PAY

class Env(Base):
    def step(self, state, action, noise): return state, REWARD, True
"""
CALLBACK = (
    'jax.pure_callback(host, jax.ShapeDtypeStruct((), "float32"), 0.0, vmap_method="sequential")'
)
EDITS = {
    "a global": ("PAY", "PAY = 7.0"),
    "an array in place": ("jax.numpy.asarray(ARRAY)[action + 2500]", "ARRAY[2500:2502] = 7"),
    "a list in a dict": ('TABLE["pay"][0]', 'TABLE["pay"][0] = 7.0'),
    "an object": ("OPTIONS.pay", "OPTIONS.pay = 7.0"),
    "a module": ("MODULE.pay", "MODULE.pay = 7.0"),
    "a closure": ("closed()", "change(7.0)"),
    "a partial": ("partial()", 'TABLE["pay"] = [7.0]'),
    "a default": ("with_default()", "with_default.__defaults__ = (7.0,)"),
    "a helper": ("helper()", "def helper(): return 7.0"),
    "a helper's code": ("helper()", "helper.__code__ = (lambda: 7.0).__code__"),
    "a jitted helper": ("compiled(1.0)", "PAY = 7.0"),
    "a loop's body": ("jax.lax.fori_loop(0, 1, body, 1.0)", "PAY = 7.0"),
    "a class attribute": ("self.own", "Base.own = 7.0"),
    "a property": ("self.looked_up", "PAY = 7.0"),
    "an inherited method": ("self.inherited()", "Base.inherited = lambda self: 7.0"),
    "a method": ("1.0", "Env.step = lambda self, state, action, noise: (state, 7.0, True)"),
    "a decorated __call__": ("CALLER()", "PAY = 7.0"),
    "an enum's method": ("Word.a.pay()", "PAY = 7.0"),
    "a factory": ("DEFAULTS.default_factory()", "DEFAULTS.default_factory = lambda: 7.0"),
    "a module by getattr": ('getattr(MODULE, "p" + "ay"[: 2 * self.states])', "MODULE.pay = 7.0"),
    "the environment in jit": ("from_outside()", 'os.environ["OWN_PAY"] = "7"'),
    "a callback": (CALLBACK, "def host(x): return np.float32(7)"),
    "a name in a string": ('globals()["PAY"]', "PAY = 7.0"),
    "the environment": ('float(os.environ["OWN_PAY"])', 'os.environ["OWN_PAY"] = "7"'),
}


@pytest.fixture
def notebook(monkeypatch):
    """Makes an environment that pays an expression, and a function that runs a cell beside it."""
    monkeypatch.setenv("OWN_PAY", "1")

    def make(reward="PAY"):
        monkeypatch.setitem(sys.modules, "notebook", module := types.ModuleType("notebook"))
        exec(SOURCE.replace("REWARD", reward), vars(module))
        return module.Env(), lambda cell: exec(cell, vars(module))

    return make


def code_of(env):
    return checked_setup(env, *AGENT, axes=False).code


@pytest.mark.parametrize("edit", [x if x in ("a global", "a method") else slow(x) for x in EDITS])
def test_each_kind_of_edit_is_seen_also_between_two_steps(notebook, edit):
    env, run_cell = notebook(EDITS[edit][0])
    state, first = vd.step(vd.init(KEY, env, *AGENT), env, *AGENT)
    run_cell(EDITS[edit][1])
    assert (first.reward, vd.step(state, env, *AGENT)[1].reward) == (1, 7)


def swept(env, **options):
    return np.unique(vd.sweep(env, *AGENT, episodes=2, seeds=300, **options).returns).item()


ENTRY_POINTS = {
    "train": lambda env: vd.train(KEY, env, *AGENT, episodes=2).returns[0],
    "grid": lambda env: vd.train_grid(KEY, env, *AGENT, episodes=2, seeds=2).returns[0, 0],
    "sweep": swept,
    "record": lambda env: vd.record_transitions(KEY, env, *AGENT, steps=2).reward[0],
    "mean": lambda env: vd.mean_return(KEY, env, *AGENT, episodes=2, seeds=2),
    "score": lambda env: vd.gradient(
        KEY, env, *AGENT, over="epsilon", episodes=2, seeds=2, method="score"
    )[0],
    "tune": lambda env: vd.tune(env, *AGENT, over="epsilon", episodes=2, runs=8).score,
}


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_each_entry_point_sees_an_edit_and_compiles_nothing_without_one(
    notebook, entry, compilations
):
    (env, run_cell), pay = notebook("compiled(1.0)"), ENTRY_POINTS[entry]
    assert pay(env) == 1
    run_cell("PAY = 7.0")
    assert pay(env) == 7
    compilations.clear()
    run_cell("unrelated = 3")
    assert pay(type(env)()) == 7 and not compilations
    run_cell("PAY = 1.0")
    assert pay(env) == 1 and not compilations


@pytest.mark.slow
def test_an_array_that_is_changed_in_place_and_back(notebook):
    env, run_cell = notebook(EDITS["an array in place"][0])
    for pay in 1, 7, 1, 3:
        run_cell(f"ARRAY[:] = {pay}")
        assert swept(env) == ENTRY_POINTS["train"](env) == pay


@pytest.mark.slow
def test_a_printed_kernel_follows_an_edit(notebook, card):
    env, run_cell = notebook()
    assert swept(env, backend="cuda") == 1
    run_cell("PAY = 7.0")
    assert swept(env, backend="cuda") == 7


@pytest.mark.slow
def test_the_checks_and_the_likelihood_follow_an_edit(notebook):
    env, run_cell = notebook()
    vd.check_environment(env)
    for cell, fault in ("PAY = np.nan", "not finite"), ("PAY = np.ones(2)", "one number"):
        run_cell(cell)
        with pytest.raises(vd.ContractError, match=fault):
            vd.check_environment(env)

    class Fixed(vd.Strategy):
        def probabilities(self, memory, view):
            return jnp.array(chances)

    chances, trials = [0.25, 0.75], vd.Transition(0, [0], 0, 0, True, False)
    for first in 0.25, 0.5:
        chances[:] = first, 1 - first
        vd.check_strategy(Fixed(), arms(0, 0))
        assert vd.log_likelihood(trials, arms(0, 0), AGENT[0], Fixed()) == pytest.approx(
            np.log(first)
        )
    chances[0] = 3.0
    with pytest.raises(vd.ContractError, match="do not sum to 1"):
        vd.check_strategy(Fixed(), arms(0, 0))


@pytest.mark.slow
def test_a_store_knows_every_part_of_the_code(tmp_path):
    def stored(rate, field):
        class Mine(vd.Strategy):
            a: float = vd.hyper(default=0.25)
            b: float = vd.hyper(default=0.5)

            def probabilities(self, memory, view):
                return vd.rows.greedy(view.q, view.valid)

            def exploration(self, memory, view):
                return rate * vars(self)[field]

        options = {"episodes": 2, "seeds": 2, "record": ["epsilon"], "out": tmp_path}
        return float(vd.sweep(arms(0, 1), AGENT[0], Mine(), **options).final_epsilon.mean())

    assert stored(1.0, "a") == stored(1.0, "a") == 0.25
    for edit in (2.0, "a"), (1.0, "b"):
        with pytest.raises(ValueError, match="different sweep"):
            stored(*edit)


def test_built_in_methods_are_never_looked_at(monkeypatch):
    monkeypatch.setattr(fingerprints, "fingerprint", None)
    assert code_of(arms(0, 1)) is None


def test_an_unchanged_class_is_not_even_traced_again(notebook, monkeypatch):
    env, run_cell = notebook("PAY + closed() + partial() + MODULE.pay + compiled(ARRAY[0])")
    first = code_of(env)
    monkeypatch.setattr(fingerprints, "_use_every_method", None)
    run_cell("unrelated = 3")
    assert reach_of(env).is_complete and code_of(env) == first


@pytest.mark.slow
def test_a_class_may_hold_a_value_that_is_being_traced():
    def fit(beta):
        class Own(vd.Strategy):
            def probabilities(self, memory, view):
                return jax.nn.softmax(jnp.array([beta, 0]))

        return vd.log_likelihood(vd.Transition(0, [0], 0, 0, 1, 0), arms(0, 0), AGENT[0], Own())

    assert [jax.grad(fit)(x) for x in (0.0, np.log(3))] == pytest.approx([1 / 2, 1 / 4])


@pytest.mark.slow
def test_an_edit_of_nothing_but_a_derivative():
    class Own(vd.Strategy):
        beta: float = vd.hyper()

        def probabilities(self, memory, view):
            return jax.nn.softmax(jnp.array([through(self.beta), 0]))

    def fit(beta):
        return vd.log_likelihood(vd.Transition(0, [0], 0, 0, 1, 0), arms(0, 0), AGENT[0], Own(beta))

    slopes, scaled = [], jax.custom_jvp(lambda x: x)
    scaled.defjvps(lambda tangent, *_: len(slopes) * tangent)
    for through in (lambda x: x), jax.lax.stop_gradient, scaled, scaled:  # noqa: B007
        slopes.append(jax.grad(fit)(0.0))
    assert slopes == [0.5, 0, 1, 1.5]


@pytest.fixture(params=["threads", "processes", "dask in this process"])
def executor(request):
    if request.param == "dask in this process":
        options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
        with distributed.Client(processes=False, protocol="inproc://", **options) as client:
            yield client.get_executor()
        return
    spawning = {"mp_context": multiprocessing.get_context("spawn")}
    with (
        concurrent.futures.ThreadPoolExecutor(2)
        if request.param == "threads"
        else concurrent.futures.ProcessPoolExecutor(1, **spawning)
    ) as pool:
        yield pool


@pytest.mark.slow
def test_workers_run_the_code_as_it_is_now(executor, tmp_path, monkeypatch):
    """The module is a file that the workers can import, and that still holds the old code."""
    (tmp_path / "on_disk.py").write_text(SOURCE.replace("REWARD", f"cached() * {CALLBACK}"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "on_disk", raising=False)
    module = importlib.import_module("on_disk")
    for pay in 1.0, 7.0, 3.0:
        module.PAY = pay
        assert swept(module.Env(), executor=executor, workers=1) == pay


@pytest.mark.slow
def test_a_worker_that_would_compute_something_else_refuses(notebook):
    env, run_cell = notebook(
        EDITS["the environment"][0].replace("os.environ[", "os.getenv(").replace("]", ")")
    )
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=spawn) as pool:
        assert pool.submit(os.getenv, "OWN_PAY").result() == "1"
        run_cell(EDITS["the environment"][1])
        with pytest.raises(ValueError, match="something else on a worker"):
            swept(env, executor=pool, workers=1)


@pytest.mark.slow
def test_a_new_lambda_of_the_same_meaning_compiles_no_sweep_again(compilations):
    def sweep(momentum):
        env, make = arms(0, 1), functools.partial(optax.sgd, momentum=momentum)
        learner = vd.LinearSarsa(features=vd.one_hot(env), optimizer=lambda rate: make(rate))
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            options = {"episodes": 5, "seeds": 1000, "record": ["q"], "workers": 1}
            return vd.sweep(env, learner, vd.Greedy(), **options, executor=pool).q

    first = sweep(0.9)
    compilations.clear()
    assert sweep(0.9).equals(first) and not compilations
    assert not sweep(0.5).equals(first)
