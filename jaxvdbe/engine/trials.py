"""Playing a user's environment or strategy for a while, to see that it keeps its contract."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxvdbe.core import rows
from jaxvdbe.core.noise import Draws, Words, sweep_words
from jaxvdbe.core.settings import float_type, usual_settings
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import Structure, structure_of
from jaxvdbe.core.transition import View
from jaxvdbe.engine.xla.rewriting import for_lanes
from jaxvdbe.envs import bandit_world
from jaxvdbe.envs.base import Environment
from jaxvdbe.learners import QLearning
from jaxvdbe.strategies import Strategy
from jaxvdbe.strategies.classic import Greedy
from jaxvdbe.training import contracts
from jaxvdbe.training.agent import view_of, with_fixed_types
from jaxvdbe.training.contracts import ContractError
from jaxvdbe.training.inputs import checked_setup
from jaxvdbe.training.turns import State, before_first_turn, move, turn

_RUNS, _STEPS = 16, 1000


@usual_settings()
def check_environment(env: Environment) -> None:
    """Play at random for a while, and raise a ContractError that says what is wrong."""
    setup, name = on_its_own(env), type(env).__name__
    with setup.tracing():
        _check_types(contracts.check_environment_types, structure_of(env), setup.code, float_type())
        observations, rewards, can_act = jax.device_get(_play(env))
    outside = observations[(observations < 0) | (observations >= env.states)]
    if outside.size:
        raise ContractError(f"{name}.observe gave {outside[0]}, outside 0 to {env.states - 1}")
    if not np.isfinite(rewards).all():
        state = observations[~np.isfinite(rewards)][0]
        raise ContractError(f"{name}.step gave a reward that is not finite in state {state}")
    if not can_act.all():
        raise ContractError(f"{name}.valid allows no action in state {observations[~can_act][0]}")


@usual_settings()
def check_strategy(strategy: Strategy, env: Environment | None = None) -> None:
    """Learn for a while, and raise a ContractError that says what is wrong.

    The default task is the bandit world, which has invalid actions. Of an axis, the first, the
    lowest and the highest value are tried.
    """
    env = bandit_world() if env is None else env
    grid = checked_setup(env, QLearning(), strategy, axes=True)
    first, sizes = grid.first_setting(), (env.states, env.actions)
    check, structure = contracts.check_strategy_types, structure_of(first.strategy)
    with grid.tracing():
        _check_types(check, structure, grid.code, float_type(), *sizes)
    ends = [
        first.with_numbers({name: end})
        for name, axis in grid.axes().items()
        for end in sorted({axis.min(), axis.max()} - {axis[0]})
    ]
    for setup in first, *ends:
        with setup.tracing():
            _check_probabilities(type(strategy).__name__, *jax.device_get(_learn(setup)))


def on_its_own(env: Environment) -> Setup:
    """The task with a built-in method, so that the fingerprint is of the task's code alone."""
    return checked_setup(env, QLearning(), Greedy(), axes=False)


@functools.lru_cache(256)
def _check_types(
    check: Any, structure: Structure, code: str | None, precision: np.dtype, *sizes: int
) -> None:
    """Types depend on no number, so they are checked once for each structure and code."""
    check(structure.shapes(), *sizes)


def _check_probabilities(name: str, p: np.ndarray, views: View, acts: np.ndarray) -> None:
    for faulty, fault in (
        (~np.isfinite(p).all(1), "are not finite"),
        ((p < 0).any(1), "are negative"),
        ((p * ~views.valid).any(1), "give weight to an invalid action"),
        (abs(p.sum(1) - 1) > 1e-3, "do not sum to 1"),
    ):
        if (faulty & acts).any():
            at = (faulty & acts).argmax()
            raise ContractError(
                f"{name}.probabilities {fault}: {p[at]} for q = {views.q[at]} "
                f"and valid = {views.valid[at]}"
            )


@jax.jit
def _play(env: Environment) -> tuple[Array, Array, Array]:
    """Observations, rewards and whether an action was valid, shaped [run, step]."""

    def act(env: Environment, inner: Any, age: Array, draws: Draws) -> Any:
        if_due = env, inner, jnp.int32(0), draws._replace(age=0).of("env")
        inner = lax.cond(age == 0, lambda: move(*if_due, jnp.bool(False))[0], lambda: inner)
        observation = jnp.asarray(env.observe(inner))
        valid = env.valid(observation)
        action = rows.sample(rows.normalised(valid), draws.for_action)
        inner, reward, terminated = move(env, inner, action, draws.of("env"), jnp.bool(True))
        age = jnp.where(terminated, 0, (age + 1) % env.max_steps)
        return (inner, age), (observation, reward, valid.any())

    def run(words: Words) -> tuple[Array, Array, Array]:
        def one_step(carry: tuple[Any, Array], time: Array) -> Any:
            return for_lanes(act, env, *carry, Draws(words, time, 1), never=time < 0, quiet=True)

        start = with_fixed_types(env.init(Draws(words, -1, 0).of("env"))), jnp.int32(0)
        return lax.scan(one_step, start, jnp.arange(_STEPS, dtype=jnp.int32))[1]

    return jax.vmap(run)(sweep_words(np.arange(_RUNS, dtype=np.uint32)))


@jax.jit
def _learn(setup: Setup) -> tuple[Array, View, Array]:
    """Of one run, the probabilities [turn, action], their views, and whether an action was due."""

    def look(setup: Setup, state: State) -> tuple[State, Any]:
        state, _ = turn(setup, state)
        view = view_of(setup, state.values, state.observation, state.episode)
        return state, (setup.strategy.probabilities(state.memory, view), view, ~state.ended)

    def one_turn(state: State, _: None) -> tuple[State, Any]:
        return for_lanes(look, setup, state, never=state.age < 0, quiet=True)

    start = before_first_turn(setup, (jnp.uint32(0), jnp.uint32(0)))
    return lax.scan(one_turn, start, length=_STEPS)[1]
