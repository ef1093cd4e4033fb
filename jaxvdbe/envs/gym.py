"""Tasks from Gymnasium environments that have a transition table."""

import inspect
import warnings
from typing import Any

import numpy as np

from jaxvdbe.core.checks import choose, flag
from jaxvdbe.envs.base import Layout
from jaxvdbe.envs.grids import CLIFF_LAYOUT, LAKE_MOVES
from jaxvdbe.envs.outcomes import Outcomes, build_task
from jaxvdbe.envs.tabular import TabularTask

DEFAULT_MAX_STEPS = 10_000
"""The step limit of an environment that has none."""

_HARMLESS_WRAPPERS = frozenset(
    {"HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"}
    | {"RecordVideo", "RenderCollection", "TimeLimit"}
)


def from_gymnasium(
    id_or_env: Any, max_steps: int | None = None, *, action_mask: bool = False, **options: Any
) -> TabularTask:
    """A task from the table `P` of an environment, or of `gymnasium.make(id, **options)`.

    The step limit is `max_steps`, else the environment's, else 10,000. Taxi's action mask is
    advice, and restricts the actions only if `action_mask` is true. An environment whose `step`
    does something that its table does not say is refused.
    """
    if options and not isinstance(id_or_env, str):
        raise ValueError(f"{', '.join(options)} can be given with an id only, not with an object")
    env = _make(id_or_env, options) if isinstance(id_or_env, str) else id_or_env
    if not hasattr(env, "unwrapped"):
        raise ValueError(f"expected a Gymnasium environment or its id, got {env!r}")
    core = env.unwrapped
    name = core.spec.id if core.spec else type(core).__name__
    limits = _step_limits(env, name)
    _check_table(core, name)
    shape = int(core.observation_space.n), int(core.action_space.n)
    return build_task(
        _outcomes(core.P, shape, name),
        shape=shape,
        start=core.initial_state_distrib,
        max_steps=min(limits, default=DEFAULT_MAX_STEPS) if max_steps is None else max_steps,
        valid=_masks(core, name) if flag("action_mask", action_mask) else None,
        name=name,
        layout=_layout(core),
    )


def _make(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError("Gymnasium is not installed: run pip install gymnasium") from None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The error says the same.
            return gymnasium.make(name, **_checked_options(gymnasium, name, options))
    except (gymnasium.error.Error, ImportError, KeyError, TypeError) as error:
        given = f" with {options}" if options else ""
        raise ValueError(f"Gymnasium cannot make {name!r}{given}: {error}") from None


def _checked_options(gymnasium: Any, name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Refuse a misspelt option by the nearest one, and text where a flag belongs."""
    if not options or name not in gymnasium.registry:
        return options
    maker = gymnasium.registry[name].entry_point
    maker = maker if callable(maker) else gymnasium.envs.registration.load_env_creator(maker)
    own = inspect.signature(maker).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
        return options
    known = [*own, "max_episode_steps", "disable_env_checker", "max_steps", "action_mask"]
    named = {choose(key, known, f"option of {name}"): value for key, value in options.items()}
    flags = [key for key in named if key in own and isinstance(own[key].default, bool)]
    return named | {key: flag(key, named[key]) for key in flags}


def _step_limits(env: Any, name: str) -> list[int]:
    """The limits of the wrappers around `env`, none of which may change what a step does."""
    limits = []
    while env is not env.unwrapped:
        kind = type(env)
        if kind.__name__ not in _HARMLESS_WRAPPERS or not kind.__module__.startswith("gymnasium."):
            raise ValueError(
                f"{name} is inside the wrapper {kind.__name__}, so its table does not describe "
                "step: pass it without that wrapper, or use from_arrays"
            )
        if kind.__name__ == "TimeLimit":
            limits.append(env._max_episode_steps)
        env = env.env
    return limits


def _check_table(core: Any, name: str) -> None:
    discrete = all(hasattr(space, "n") for space in (core.observation_space, core.action_space))
    if not (discrete and hasattr(core, "P")):
        raise ValueError(
            f"{name} has no transition table P over discrete states and actions, so no table "
            "describes step: write it as an Environment"
        )
    if not hasattr(core, "initial_state_distrib"):
        raise ValueError(f"{name} has no initial_state_distrib, the probabilities of its starts")
    if getattr(core, "fickle_passenger", False):
        raise ValueError(
            "fickle_passenger changes the destination inside step, so the table of "
            f"{name} does not describe step"
        )
    owner = next(kind for kind in type(core).__mro__ if "step" in vars(kind))
    if any(kind.__module__.startswith("gymnasium.envs.") for kind in owner.__mro__[1:]):
        raise ValueError(f"{owner.__name__} overrides step, so its table may not describe step")


def _outcomes(table: Any, shape: tuple[int, int], name: str) -> Outcomes:
    try:
        rows = [(s, a, *outcome) for s, a in np.ndindex(shape) for outcome in table[s][a]]
        state, action, chance, successor, reward, ends = np.array(rows, float).T
    except (LookupError, TypeError, ValueError):
        raise ValueError(
            f"P[state][action] of {name} must list (probability, successor, reward, terminated) "
            "for every state and action"
        ) from None
    return Outcomes(state.astype(int), action.astype(int), chance, successor, reward, ends != 0)


def _masks(core: Any, name: str) -> np.ndarray:
    if not hasattr(core, "action_mask"):
        raise ValueError(f"action_mask was asked for, but {name} has none")
    return np.array([core.action_mask(state) for state in range(core.observation_space.n)], bool)


def _layout(core: Any) -> Layout | None:
    if type(core).__name__ == "FrozenLakeEnv":
        return Layout(tuple(b"".join(row).decode() for row in core.desc), LAKE_MOVES)
    return CLIFF_LAYOUT if type(core).__name__ == "CliffWalkingEnv" else None
