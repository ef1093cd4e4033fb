"""Values, policies and exploration rates on the cells of a grid."""

import json
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from jaxvdbe.analysis.plots import style
from jaxvdbe.analysis.results import Results, over_seeds, pairs, swept_axes
from jaxvdbe.core.checks import choose
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Environment, Layout

_LETTERS = "FSGHC#"
_FILLS = "#FFFFFF", "#CFE6F5", "#BFE6D8", "#777777", "#C8C8C8", "#222222"
_ARROWS: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy"}
_ARROWS |= {"width": 0.07, "headwidth": 3.5, "headlength": 3.2, "headaxislength": 3, "zorder": 3}
_ARROWS |= {"color": "white", "edgecolor": "black", "linewidth": 0.4}
_MOST_LETTERS, _MOST_ARROWS = 1000, 2500


def task(env: Environment, ax: Axes | None = None) -> Axes:
    """The map of a grid task."""
    if env.layout is None:
        raise Refusal("this task is not a grid")
    ax = style.axes_or_new(ax, _size(env.layout))
    _draw_cells(ax, env.layout, _LETTERS)
    return ax


def grid(
    results: Results,
    ax: Axes | None = None,
    *,
    show: str = "value",
    arrows: bool = True,
    path: bool = False,
    colorbar: bool = True,
    **options: Any,
) -> Axes:
    """One setting's final tables on its grid, as means over the seeds that are selected.

    `show` colours cells by "value", max Q(s, ·), or by "epsilon". `arrows` shows the greedy actions
    of the mean Q, and `path` follows them from the start. `options` go to `imshow`.
    """
    pair, *more = pairs(results)
    show = choose(show, ("value", "epsilon"), "show")
    if more or swept_axes(pair):
        raise Refusal("a grid shows one setting: select it with .sel")
    if "layout" not in pair.attrs:
        raise Refusal("these results are not of a grid task")
    variable = "q" if show == "value" else "final_epsilon"
    if variable not in pair or (path and "q" not in pair):
        raise Refusal('these results have no final tables: sweep with record=["q", "epsilon"]')
    layout = Layout(*json.loads(pair.attrs["layout"]).values())
    letters = np.array([list(row) for row in layout.rows])
    free = np.isin(letters, ["F", "S"])
    ax = style.axes_or_new(ax, _size(layout))
    shade = over_seeds(pair, variable, (lambda q: q.max(-1)) if show == "value" else None)[1]
    defaults = {"cmap": "viridis"} if show == "value" else {"cmap": "cividis", "vmin": 0, "vmax": 1}
    defaults = {"cmap": defaults["cmap"]} if "norm" in options else defaults
    image = ax.imshow(np.where(free, shade.reshape(free.shape), np.nan), **defaults | options)
    _draw_cells(ax, layout, "GHC#")
    if colorbar:
        label = "max Q(s, a)" if show == "value" else "ε(s)"
        ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.03, 1)), label=label)
    style.note_divergence(ax, [pair])
    if "q" in pair and not pair.diverged.values.all():
        q = over_seeds(pair, "q")[1].reshape(*free.shape, -1)
        if arrows and free.size <= _MOST_ARROWS:
            _draw_arrows(ax, layout, q, free)
        if path:
            y, x = _greedy_path(layout, letters, q).T
            ax.plot(x, y, color="#D55E00", linewidth=3, solid_capstyle="round", zorder=2.5)
    values = {str(name): x.item() for name, x in pair.coords.items() if x.size == 1}
    values = {name: value for name, value in values.items() if name not in ("seed", "episode")}
    ax.set_title(style.line_label(style.title([pair]), values, int(pair.diverged.values.sum())))
    return ax


def _size(layout: Layout) -> tuple[float, float]:
    return 7.5, float(np.clip(6.2 * layout.shape[0] / layout.shape[1] + 0.7, 1.8, 7))


def _draw_cells(ax: Axes, layout: Layout, filled: str) -> None:
    letters, (height, width) = np.array([list(row) for row in layout.rows]), layout.shape
    kinds = np.select([letters == x for x in filled], [_LETTERS.index(x) for x in filled], np.nan)
    ax.imshow(kinds, cmap=ListedColormap(_FILLS), vmin=-0.5, vmax=5.5, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    if letters.size > _MOST_LETTERS:
        return
    ax.hlines(np.arange(1, height) - 0.5, -0.5, width - 0.5, color="0.6", linewidth=0.4)
    ax.vlines(np.arange(1, width) - 0.5, -0.5, height - 0.5, color="0.6", linewidth=0.4)
    size = min(11, 200 / max(height, width))
    for y, x in np.argwhere(np.isin(letters, list("SGHC"))):
        if letters[y, x] in filled:
            colour = "white" if letters[y, x] == "H" else "black"
            ax.text(x, y, letters[y, x], ha="center", va="center", color=colour, fontsize=size)
        else:  # In a corner, clear of the arrow.
            box = {"facecolor": "white", "linewidth": 0, "pad": 0.8}
            ax.text(x - 0.42, y + 0.44, "S", va="bottom", fontsize=0.7 * size, bbox=box)


def _draw_arrows(ax: Axes, layout: Layout, q: np.ndarray, free: np.ndarray) -> None:
    """All actions that tie for the highest value, unless every action does."""
    top = q == q.max(-1, keepdims=True)
    y, x, action = np.nonzero(top & (free & ~top.all(-1))[..., None])
    down, right = 0.5 * np.array(layout.moves)[action].T
    back = np.where(top.sum(-1)[y, x] > 1, 0.1, 0.5)
    ax.quiver(x - back * right, y - back * down, right, down, **_ARROWS)


def _greedy_path(layout: Layout, letters: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The cells [cell, 2] that the greedy actions aim at, until they end or come back."""
    cell = tuple(np.argwhere(letters == "S")[0])
    visited: dict[tuple[int, ...], None] = {}
    while cell not in visited and letters[cell] in "FS":
        visited[cell] = None
        aim = np.add(cell, layout.moves[q[cell].argmax()]).clip(0, np.subtract(layout.shape, 1))
        cell = cell if letters[tuple(aim)] == "#" else tuple(aim)
    return np.array([*visited, cell])
