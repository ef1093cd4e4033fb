"""Tasks from a table `P[state][action]`, or from an environment that has one."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxvdbe.core.checks import choose, flag
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs import playing
from jaxvdbe.envs.base import Layout
from jaxvdbe.envs.grids import CLIFF_LAYOUT, LAKE_MOVES
from jaxvdbe.envs.labelled import Numbering, labelled_task
from jaxvdbe.envs.outcomes import Outcomes
from jaxvdbe.envs.tabular import TabularTask, origin_of, with_origin
from jaxvdbe.envs.wrappers import (
    PASSED_OVER,
    copy_to_play,
    has_their_moves,
    is_theirs,
    layers_of,
    outermost,
)

DEFAULT_MAX_STEPS = 10_000
"""The step limit of an environment that has none."""


def from_gymnasium(
    id_or_env: Any,
    max_steps: int | None = None,
    *,
    start: Any = None,
    action_mask: bool = False,
    **options: Any,
) -> TabularTask:
    """A task from a table whose `P[s][a]` lists (probability, successor, reward, terminated).

    Args:
        id_or_env: The table, an environment that has it as `P`, or an id for `gymnasium.make`. A
            copy of the environment is played, and refused if it does what the table does not say.
        max_steps: The step limit. By default it is the environment's, or else 10,000.
        start: A state, or probabilities by state. By default episodes start as `reset` does, and
            those of a bare table in its first state that is no end.
        action_mask: Whether Taxi's mask restricts the actions. Otherwise it is only advice.
        options: For `gymnasium.make`.
    """
    if options and not isinstance(id_or_env, str):
        raise Refusal(f"{', '.join(options)} can be given with an id only, not with an object")
    if isinstance(id_or_env, Mapping | list | tuple | np.ndarray):
        limit = DEFAULT_MAX_STEPS if max_steps is None else max_steps
        rows, states, actions, ends = _read(id_or_env)
        if flag("action_mask", action_mask):
            raise Refusal("action_mask was asked for, but a bare table has none")
        return labelled_task(
            rows, states, actions, start=start, end_states=ends, max_steps=limit, name="table"
        )
    env = _make(id_or_env, options) if isinstance(id_or_env, str) else id_or_env
    task = _from_environment(env, max_steps, start, flag("action_mask", action_mask))
    return with_origin(task, **_options_of(env), **({"action_mask": True} if action_mask else {}))


def _from_environment(env: Any, max_steps: int | None, start: Any, masked: bool) -> TabularTask:
    if isinstance(env, type):
        raise Refusal(f"{env.__name__} is a class: call it, as in {env.__name__}()")
    layers = layers_of(env)
    core, table = layers[-1], outermost(layers, "P")
    name = core.spec.id if getattr(core, "spec", None) else type(core).__name__
    if not isinstance(table, Mapping | list | tuple | np.ndarray):
        raise Refusal(
            f"{name} has no transition table P over discrete states and actions, so no table "
            "describes step: write it as an Environment"
        )
    rows, states, actions, ends = _read(table)
    limits = [x._max_episode_steps for x in layers if is_theirs(x, {"TimeLimit"})]
    limit = min(limits, default=DEFAULT_MAX_STEPS) if max_steps is None else max_steps
    options: dict[str, Any] = {
        "end_states": ends,
        "max_steps": limit,
        "name": name,
        "layout": _layout(core),
    }
    options["valid"] = _masks(core, name) if masked else None
    declared = outermost(layers, "initial_state_distrib", "isd")
    played = [layer for layer in layers[:-1] if not is_theirs(layer, PASSED_OVER)] + [core]
    is_stock = len(played) == 1 and has_their_moves(core)
    copied = copy_to_play(played, shared=[table] if is_stock else [])
    if not playing.can_reset(copied):
        if playing.has_step(core):
            raise Refusal(
                f"reset of {name} returns no state, so it cannot be played against its table: let "
                "it return one, or pass P itself, with start and max_steps"
            )
        start = declared if start is None else start
        return labelled_task(rows, states, actions, start=start, **options)
    with _blaming(name, played):
        counts = playing.starts_seen(copied, states)
    start = _start_of(name, counts, declared) if start is None else start
    task = labelled_task(rows, states, actions, start=start, **options)
    if not playing.has_step(core):
        return task
    player = playing.Player(copied, task, states, actions)
    with _blaming(name, played):
        player.play(thoroughly=not is_stock)
    if max_steps is None and player.own_limit:
        return with_origin(task.replace(max_steps=player.own_limit), **origin_of(task))
    return task


@contextlib.contextmanager
def _blaming(name: str, played: list[Any]) -> Iterator[None]:
    try:
        yield
    except Refusal as fault:
        inside = "".join(f" inside {type(layer).__name__}" for layer in reversed(played[:-1]))
        raise Refusal(
            f"the table of {name}{inside} does not describe step and reset, as far as playing "
            f"shows: {fault}. Correct the table, or use it as it is by passing P itself, with "
            "start and max_steps"
        ) from None


def _start_of(name: str, counts: np.ndarray, declared: Any) -> Any:
    """The probabilities that the environment declares, if `reset` keeps to them."""
    if np.shape(declared) == counts.shape and not playing.is_surprising(counts, declared):
        return declared
    if np.count_nonzero(counts) == 1:
        return counts / counts.sum()
    raise Refusal(
        f"reset of {name} starts in {np.count_nonzero(counts)} different states, and no "
        "initial_state_distrib gives their probabilities rightly: give them as start"
    )


def _read(table: Any) -> tuple[Outcomes, Numbering, Numbering, list[Any]]:
    """Its columns, its states, its actions, and the states for which it lists nothing."""

    def entries(listing: Any) -> Iterable[tuple[Any, Any]]:
        return listing.items() if isinstance(listing, Mapping) else enumerate(listing)

    try:
        rows = [
            (state, action, *outcome, *[False] * (len(outcome) == 3))
            for state, row in entries(table)
            for action, outcomes in entries(row)
            for outcome in outcomes
        ]
        state, action, chance, successor, reward, ends = zip(*rows, strict=True)
        successor = tuple(tuple(x) if isinstance(x, list) else x for x in successor)
        chances, rewards, flags = np.array([chance, reward, ends], float)
        listed = [state for state, _ in entries(table)]
        states, actions = Numbering("state", [*listed, *successor]), Numbering("action", action)
    except (TypeError, ValueError):
        raise Refusal(
            "P[state][action] must list (probability, successor, reward, terminated) for each "
            "state and action. For arrays of probabilities, use from_arrays"
        ) from None
    columns = Outcomes(state, action, chances, successor, rewards, flags)
    return columns, states, actions, list(set(listed) - set(state))


def _options_of(env: Any) -> dict[str, Any]:
    """Those that it was made with, and the version of the library that made it."""
    spec = getattr(layers_of(env)[-1], "spec", None)
    if spec is None:
        return {}
    library = type(spec).__module__.partition(".")[0]
    options = {name: x for name, x in getattr(spec, "kwargs", {}).items() if name != "render_mode"}
    return options | {library: sys.modules[library].__version__}


def _make(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise Refusal("Gymnasium is not installed: run pip install gymnasium") from None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The error says the same.
            return gymnasium.make(name, **_checked_options(gymnasium, name, options))
    except (gymnasium.error.Error, ImportError, KeyError, TypeError) as error:
        given = f" with {options}" if options else ""
        raise Refusal(f"Gymnasium cannot make {name!r}{given}: {error}") from None


def _checked_options(gymnasium: Any, name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Refuse a misspelt option by the nearest one, and text where a flag belongs."""
    if not options or name not in gymnasium.registry:
        return options
    maker = gymnasium.registry[name].entry_point
    maker = maker if callable(maker) else gymnasium.envs.registration.load_env_creator(maker)
    own = inspect.signature(maker).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
        return options
    known = [*own, "max_episode_steps", "disable_env_checker", "max_steps", "start", "action_mask"]
    named = {choose(key, known, f"option of {name}"): value for key, value in options.items()}
    flags = [key for key in named if key in own and isinstance(own[key].default, bool)]
    return named | {key: flag(key, named[key]) for key in flags}


def _masks(core: Any, name: str) -> np.ndarray:
    if not hasattr(core, "action_mask"):
        raise Refusal(f"action_mask was asked for, but {name} has none")
    return np.array([core.action_mask(state) for state in range(core.observation_space.n)], bool)


def _layout(core: Any) -> Layout | None:
    if is_theirs(core, {"FrozenLakeEnv"}):
        return Layout(tuple(b"".join(row).decode() for row in core.desc), LAKE_MOVES)
    return CLIFF_LAYOUT if is_theirs(core, {"CliffWalkingEnv"}) else None
