"""`init`, `step`, `train` and `train_grid`: pure functions, for `jax.jit` and `jax.vmap`."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxvdbe.envs.base import Environment
from jaxvdbe.lanes import as_one_kernel, for_lanes, in_any_lane, tuned_jit
from jaxvdbe.learners import Learner
from jaxvdbe.noise import key_words
from jaxvdbe.strategies import Strategy
from jaxvdbe.training.agent import Agent
from jaxvdbe.training.inputs import checked_agent, seed_words, traceable_seeds
from jaxvdbe.training.loop import Progress
from jaxvdbe.training.queue import FOREVER, Jobs, run_all
from jaxvdbe.training.recording import Recording, Run
from jaxvdbe.training.turns import State, before_first_turn, select, turn
from jaxvdbe.transition import Transition

_SAMPLED = (
    "a sampled run has no useful derivative: use jaxvdbe.mean_return for the gradient of the "
    "expected return, or jaxvdbe.log_likelihood for that of recorded behaviour"
)


def init(key: Array, env: Environment, learner: Learner, strategy: Strategy) -> State:
    """The state at the start of the first episode, with its first action drawn."""
    return first_state(key, env, checked_agent(env, learner, strategy, axes=False))


def step(
    state: State, env: Environment, learner: Learner, strategy: Strategy
) -> tuple[State, Transition]:
    """Execute `state.action`, learn from it, and draw the next. An episode that ends is reset.

    From `init(key, ...)`, these are the steps of `train(key, ...)`.
    """
    return next_state(state, env, checked_agent(env, learner, strategy, axes=False))


def train(
    key: Array,
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    episodes: int,
    record: Iterable[str] = ("q", "epsilon"),
    bin: int = 1,
) -> Run:
    """One run of `episodes`, whose curves are averaged over bins of `bin` episodes.

    `record` names the optional fields of `Run` to fill.
    """
    agent = checked_agent(env, learner, strategy, axes=False)
    return _train(Recording.checked(env, episodes, bin, record), key, env, agent)


def train_grid(
    key: Array,
    env: Environment,
    learner: Learner,
    strategy: Strategy,
    *,
    episodes: int,
    seeds: Any,
    record: Iterable[str] = ("q", "epsilon"),
    bin: int = 1,
) -> Run:
    """Every setting of a grid times its seeds, in one compiled call.

    A hyper-parameter with a list of values is an axis: the learner's come first, then the
    strategy's, then the seed. `seeds` is a count or the seeds' numbers, and seed k is
    `train(jax.random.fold_in(key, k), ...)`.
    """
    agent = checked_agent(env, learner, strategy, axes=True)
    seeds = traceable_seeds(seeds)
    return _train_grid(Recording.checked(env, episodes, bin, record), key, env, agent, seeds)


def no_derivative(
    function: Callable[..., Any], static: tuple[int, ...] = (), reason: str = _SAMPLED
) -> Any:
    """Sampled actions do not move with a parameter, so JAX's derivative would be a wrong 0."""
    guarded = jax.custom_jvp(function, nondiff_argnums=static)

    @guarded.defjvp
    def _(*arguments: Any) -> Any:
        raise TypeError(reason)

    return guarded


def _compiled(function: Callable[..., Run]) -> Callable[..., Run]:
    return tuned_jit(no_derivative(function, (0,)), static_argnums=0)


def first_state(key: Array, env: Environment, agent: Agent) -> State:
    return _two_turns(_blank_state(key, env, agent), env, agent, False)[0]


def next_state(state: State, env: Environment, agent: Agent) -> tuple[State, Transition]:
    return _two_turns(state, env, agent, True)


@jax.jit
def _blank_state(key: Array, env: Environment, agent: Agent) -> State:
    return before_first_turn(key_words(key), env, agent)


@jax.jit
@no_derivative
def _two_turns(state: State, env: Environment, agent: Agent, play: Any) -> tuple[State, Transition]:
    """A step if `play`, and then a reset if one is due."""

    def one(state: State, play: Array, env: Environment, agent: Agent) -> tuple[State, Transition]:
        new, report = turn(state._replace(ended=state.ended | ~play), env, agent, FOREVER)
        unmoved = state._replace(values=new.values, memory=new.memory)  # A reset keeps the tables.
        return select(play | state.ended, new, unmoved), report.transition

    state, transitions = lax.scan(
        lambda state, play: for_lanes(one, state, play, env, agent, never=state.age < 0),
        jax.tree.map(jnp.asarray, state),
        jnp.array([play, False]),
    )
    return state, jax.tree.map(lambda both: both[0], transitions)


@_compiled
def _train(recording: Recording, key: Array, env: Environment, agent: Agent) -> Run:
    def running(progress: Progress) -> Array:
        return in_any_lane(recording.is_running(progress))

    block = functools.partial(recording.block, env=env, agent=agent)
    start = recording.begin(key_words(key), env, agent)
    end = as_one_kernel(lambda progress: lax.while_loop(running, block, progress))(start)
    return recording.finish(end, env, agent)


@_compiled
def _train_grid(
    recording: Recording, key: Array, env: Environment, agent: Agent, seeds: Array
) -> Run:
    axes = agent.axes()
    shape = (*map(len, axes.values()), len(seeds))
    *settings, seed = jnp.indices(shape).reshape(len(shape), -1)
    values = {name: axis[at] for (name, axis), at in zip(axes.items(), settings, strict=True)}
    first, second = seed_words(key, seeds)
    jobs = Jobs(values, (first[seed], second[seed]), math.prod(shape))
    one = agent.with_values({name: axis[0] for name, axis in axes.items()})
    runs = run_all(jobs, recording, env, one)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), runs)
