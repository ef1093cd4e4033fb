"""What the plots share: colours that colour-blind readers tell apart, labels and legends."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxvdbe.analysis.results import axes_of, shown, swept_axes
from jaxvdbe.core.errors import Refusal

OKABE_ITO = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
DASHES = "-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (3, 1, 1, 1, 1, 1))
MARKERS = "os^Dv"
MAX_LINES = 30

_SYMBOLS = {"alpha": "α", "gamma": "γ", "epsilon": "ε", "sigma": "σ", "tau": "τ", "delta": "δ"}
_SYMBOLS |= {"lambda_": "λ", "omega": "ω", "q_init": "Q₀"}
_NAMES = {
    **{"q_learning": "Q-learning", "sarsa": "Sarsa", "expected_sarsa": "Expected Sarsa"},
    **{"double_q_learning": "Double Q", "sarsa_lambda": "Sarsa(λ)", "greedy": "Greedy"},
    **{"state_value_td": "State values", "linear_q_learning": "Linear Q", "ucb": "UCB"},
    **{"linear_sarsa": "Linear Sarsa", "epsilon_greedy": "ε-greedy", "softmax": "Softmax"},
    **{"max_boltzmann": "Max-Boltzmann", "vdbe": "VDBE", "vdbe_softmax": "VDBE-Softmax"},
    **{"decaying_epsilon": "Decaying ε", "mellowmax": "Mellowmax", "epsilon_bmc": "ε-BMC"},
}


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (7.5, 4.5)) -> Axes:
    if not isinstance(ax, Axes | None):
        raise Refusal(f"the second argument is Matplotlib axes, not {ax!r}: name other options")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    return ax


def symbol(axis: str) -> str:
    return _SYMBOLS.get(axis, axis)


def display_name(label: str) -> str:
    """A built-in name as the literature spells it. A user's label is kept from becoming maths."""
    return textwrap.fill(_NAMES.get(label, label), 36).replace("$", r"\$")


def pair_names(found: Sequence[xr.Dataset]) -> list[str]:
    """What tells each pair from the others."""
    kinds = [k for k in ("learner", "strategy") if len({pair.attrs[k] for pair in found}) > 1]
    names = [", ".join(display_name(pair.attrs[kind]) for kind in kinds) for pair in found]
    return [
        line_label(name, pair.attrs["differences"], 0)
        for name, pair in zip(names, found, strict=True)
    ]


def title(found: Sequence[xr.Dataset]) -> str:
    """What all pairs have in common."""
    kinds = [k for k in ("learner", "strategy") if len({pair.attrs[k] for pair in found}) == 1]
    return " with ".join(display_name(found[0].attrs[kind]) for kind in kinds)


def line_styles(count: int, *, ordered: bool) -> list[dict[str, Any]]:
    """Dark to light for values in order, with neighbours dashed apart where there are many."""
    if ordered and count > 1:
        colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.88, count))
        dashes = 1 if count <= 7 else 3
        return [{"color": c, "linestyle": DASHES[i % dashes]} for i, c in enumerate(colours)]
    size = len(OKABE_ITO)
    return [
        {"color": OKABE_ITO[i % size], "linestyle": DASHES[i // size % 5]} for i in range(count)
    ]


def setting_styles(found: Sequence[xr.Dataset], values: list[dict[str, Any]]) -> list[dict]:
    """A style for each of `values`. Of one pair's two axes, one gets colours and one dashes."""
    axes = sorted(swept_axes(found[0]), key=found[0].sizes.__getitem__) if len(found) == 1 else []
    if len(axes) != 2 or found[0].sizes[axes[0]] > len(DASHES):
        return line_styles(len(values), ordered=len(axes) == 1)
    dash, shade = (np.unique([v[axis] for v in values], return_inverse=True)[1] for axis in axes)
    colours = line_styles(int(shade.max()) + 1, ordered=True)
    return [colours[i] | {"linestyle": DASHES[j]} for i, j in zip(shade, dash, strict=True)]


def thinned(count: int) -> np.ndarray:
    """Evenly spaced positions among `count` lines, as many as stay readable."""
    return np.linspace(0, count - 1, min(count, MAX_LINES)).round().astype(int)


def dress(ax: Axes, x: str, y: str) -> None:
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def add_legend(ax: Axes, lines: list[Any], total: int) -> None:
    """Beside the axes. The labels are passed by hand, or one that starts with _ would be lost."""
    lines = [line for line in lines if line.get_gid()]
    if lines:
        ax.legend(
            lines,
            [line.get_gid() for line in lines],
            title=f"{MAX_LINES} of {total:,} shown" if total > MAX_LINES else None,
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            frameon=False,
            fontsize="small" if len(lines) <= 16 else 6.5,
            labelspacing=0.5 if len(lines) <= 16 else 0.25,
            handlelength=2.8,
            borderaxespad=0,
        )


def optima(found: Sequence[xr.Dataset]) -> dict[str, float]:
    """The optimum of each task that knows it, by its label. It depends on the step limit."""
    levels = {}
    for pair in found:
        if "optimal_return" in pair.attrs:
            level, task = pair.attrs["optimal_return"], pair.attrs["differences"].get("task")
            of = f" of {_named('task', task)}" if task else ""
            limit = pair.attrs.get("max_steps")
            steps = f"\nin {limit:,} step{'s' * (limit > 1)}" if limit else ""
            levels[f"optimum{of}, {level:.4g}{steps}"] = level
    return levels


def add_optima(ax: Axes, levels: dict[str, float]) -> list[Any]:
    lines = []
    for number, (label, level) in enumerate(levels.items()):
        dashes = (0, (6, 3, *[1, 3] * number))
        lines.append(ax.axhline(level, color="0.35", linewidth=0.8, linestyle=dashes, zorder=1))
        lines[-1].set(label="optimum", gid=label)
    return lines


def line_label(name: str, values: dict[str, Any], diverged: int) -> str:
    parts = [name, *(_named(axis, value) for axis, value in values.items())]
    return ", ".join(filter(None, parts)) + (f" ({diverged:,} diverged)" if diverged else "")


def _named(name: str, value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{symbol(name)} = {shown(value)}"
    text = textwrap.fill(str(value), 36).replace("$", r"\$")
    return text if name == "task" else f"{symbol(name)} = {text}"


def note_divergence(ax: Axes, found: Sequence[xr.Dataset]) -> None:
    """Say why there is nothing to see."""
    if all(pair.diverged.values.all() for pair in found):
        box = {"facecolor": "white", "linewidth": 0}
        ax.text(0.5, 0.4, "All runs diverged", transform=ax.transAxes, ha="center", bbox=box)


def some_settings(
    found: Sequence[xr.Dataset], along: Sequence[str | None] | None = None
) -> tuple[list[tuple[str, dict[str, Any], xr.Dataset]], int]:
    """(pair's name, values of axes, runs) for the lines to draw, and how many there could be.

    `along` names for each pair an axis that a line runs along, and that is therefore not split.
    """
    found = [pair.sortby(axes) if (axes := _unsorted(pair)) else pair for pair in found]
    keep = along or [None] * len(found)
    split = [
        [a for a in axes_of(pair) if a != kept] for pair, kept in zip(found, keep, strict=True)
    ]
    shapes = [[pair.sizes[a] for a in axes] for pair, axes in zip(found, split, strict=True)]
    starts, names = np.cumsum([0, *map(math.prod, shapes)]), pair_names(found)
    settings = []
    for line in thinned(starts[-1]):
        i = int(np.searchsorted(starts, line, side="right")) - 1
        runs = found[i].isel(
            dict(zip(split[i], np.unravel_index(line - starts[i], shapes[i]), strict=True))
        )
        settings.append((names[i], {axis: runs[axis].item() for axis in split[i]}, runs))
    return settings, int(starts[-1])


def _unsorted(pair: xr.Dataset) -> list[str]:
    return [axis for axis in axes_of(pair) if (np.diff(pair[axis]) < 0).any()]
