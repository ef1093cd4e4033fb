"""An environment of Gymnasium's kind as its layers: the wrappers, and what they wrap."""

import copy
from collections.abc import Iterable
from typing import Any

PASSED_OVER = frozenset(
    {"HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"}
    | {"RecordVideo", "RenderCollection", "TimeLimit"}
)
"""Gymnasium's wrappers that change no step. Playing leaves them out, so it records no video."""


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and last the environment itself."""
    layers = [env]
    while layers[-1] is not getattr(env, "unwrapped", env):
        layers.append(layers[-1].env)
    return layers


def outermost(layers: list[Any], *names: str) -> Any:
    """Of the outermost layer that has one of the names."""
    return next((getattr(x, name) for x in layers for name in names if hasattr(x, name)), None)


def is_theirs(layer: Any, names: Iterable[str]) -> bool:
    return type(layer).__name__ in names and has_their_moves(layer)


def has_their_moves(layer: Any) -> bool:
    """Whether `step` and `reset` are those that Gymnasium, or the old gym, wrote."""
    modules = (getattr(getattr(layer, x, None), "__module__", "") for x in ("step", "reset"))
    return all(str(module).startswith(("gymnasium.", "gym.")) for module in modules)


def copy_to_play(layers: list[Any], shared: list[Any]) -> Any:
    """The layers, joined anew and without a window, so that the user's own stay as they are."""
    inner, kept = None, {id(value): value for value in shared}
    for layer in reversed(layers):
        if inner is not None:
            kept[id(layer.env)] = inner
        inner = kept[id(layer)] = copy.copy(layer)
        for name, value in getattr(layer, "__dict__", {}).items():
            try:
                vars(inner)[name] = copy.deepcopy(value, kept)
            except Exception:  # An open window or file cannot be copied, and playing needs none.
                vars(inner)[name] = value
            if name == "render_mode" and value == "human":
                vars(inner)[name] = "ansi"
    return inner
