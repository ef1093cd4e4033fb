"""What the methods of a user's class must return, checked from their traces alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.noise import Noise
from jaxvdbe.core.settings import is_key
from jaxvdbe.core.transition import Lesson, Transition, View
from jaxvdbe.envs.base import Environment
from jaxvdbe.strategies import Strategy


class ContractError(Refusal):
    """A user's class does not do what its base class asks."""


def in_types_of(old: Any, new: Any, where: str) -> Any:
    """`new` in the shapes and types of the pytree `old`, if it fits them without loss."""

    def widened(before: Any, after: Any) -> Any:
        if is_key(before):
            return after
        shape = jnp.broadcast_shapes(jnp.shape(before), jnp.shape(after))
        return jnp.broadcast_to(jnp.asarray(after, jnp.result_type(before, after)), shape)

    structure: Any = jax.tree.structure(old)
    if structure == jax.tree.structure(new):
        new = jax.tree.map(widened, old, new)
    _same(where, jax.tree.map(jax.typeof, new), jax.tree.map(jax.typeof, old))
    return new


def check_environment_types(env: Environment) -> None:
    name, noise = type(env).__name__, Noise((jnp.uint32(0), jnp.uint32(0)), 0, 0)
    state = _shapes(env, "init", noise)
    _same(f"{name}.reset", _shapes(env, "reset", state, noise), state)
    outcome = _shapes(env, "step", state, jnp.int32(0), noise)
    if not (isinstance(outcome, tuple) and len(outcome) == 3):
        raise ContractError(f"{name}.step must return (state, reward, terminated)")
    _same(f"{name}.step", outcome[0], state)
    _expect(f"the reward of {name}.step", outcome[1], (), "iuf", "one number")
    _expect(f"`terminated` of {name}.step", outcome[2], (), "b", "one bool")
    _expect(f"{name}.observe", _shapes(env, "observe", state), (), "iu", "one integer")
    valid = _shapes(env, "valid", jnp.int32(0))
    _expect(f"{name}.valid", valid, (env.actions,), "b", f"{env.actions} bools")


def example_lesson(actions: int) -> Lesson:
    """One of the right shapes and types, full of zeros."""
    index, number, no = jnp.int32(0), jnp.zeros(()), jnp.bool(False)
    view = View(jnp.zeros(actions), jnp.ones(actions, bool), index, index)
    transition = Transition(index, index, number, index, no, no, no, index, number)
    return Lesson(transition, view.valid, view, view.q, number)


def check_strategy_types(strategy: Strategy, states: int, actions: int) -> None:
    name, lesson = type(strategy).__name__, example_lesson(actions)
    view, number = lesson.ahead, jnp.zeros(())
    memory = _pure_shapes(f"{name}.init", lambda own: own.init(states, actions), strategy)
    probabilities = _shapes(strategy, "probabilities", memory, view)
    _expect(f"{name}.probabilities", probabilities, (actions,), "f", f"{actions} floats")
    _same(f"{name}.update", _shapes(strategy, "update", memory, lesson, number), memory)
    rate = _shapes(strategy, "exploration", memory, view)
    _expect(f"{name}.exploration", rate, (), "iuf", "one number")


def _shapes(component: Any, method: str, *arguments: Any) -> Any:
    """The shapes of a method's result. The component is traced too, as it is in a run."""
    where = f"{type(component).__name__}.{method}"
    return _pure_shapes(where, lambda own, *xs: getattr(own, method)(*xs), component, *arguments)


def _pure_shapes(where: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Traces twice, since two traces that differ reveal hidden state."""
    try:
        first, second = (jax.jit(lambda *xs: function(*xs)).lower(*arguments) for _ in range(2))
        shapes = jax.eval_shape(lambda *xs: function(*xs), *arguments)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        fault = f"{where} fails under jax.jit, with {type(error).__name__}: {first_line}"
        # Python's `if` on an array breaks the contract. Anything else is a bug, with a traceback.
        is_refusal = isinstance(error, Refusal | jax.errors.JAXTypeError)
        raise ContractError(fault) from None if is_refusal else error
    if first.as_text() != second.as_text():
        raise ContractError(
            f"{where} is not pure: jit would freeze its random numbers or its state"
        )
    return shapes


def _same(where: str, found: Any, wanted: Any) -> None:
    found, wanted = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", (found, wanted))
    if jax.tree.flatten(found) != jax.tree.flatten(wanted):
        raise ContractError(
            f"{where} must keep the shapes and types of init, {wanted}, not {found}"
        )


def _expect(what: str, found: Any, shape: tuple[int, ...], kinds: str, wanted: str) -> None:
    if getattr(found, "shape", None) != shape or found.dtype.kind not in kinds:
        raise ContractError(f"{what} must be {wanted}, got {found}")
