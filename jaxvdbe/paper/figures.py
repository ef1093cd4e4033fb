"""The paper's Figures 1 to 4, and two that it lacks."""

from collections.abc import Iterator

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from jaxvdbe.analysis import plots
from jaxvdbe.analysis.plots.style import OKABE_ITO, display_name
from jaxvdbe.envs.bandits import LEVER_MEANS
from jaxvdbe.paper.experiments import (
    ADAPTIVE,
    BANDITS,
    CLIFF,
    LAST,
    LEARNERS,
    STRATEGIES,
    Experiment,
    Sweeps,
)

BLUE, VERMILION = OKABE_ITO[:2]


def draw_all(cliff: Sweeps, bandits: Sweeps) -> Iterator[tuple[str, Figure]]:
    """Each figure, by the name of its file."""
    yield "figure1_cliff", _cliff_map()
    yield "figure2_cliff_curves", _curves(CLIFF, cliff)
    yield "figure3_bandit_world", _bandit_map()
    yield "figure4_bandit_curves", _curves(BANDITS, bandits)
    yield "figure5_sensitivity", _sensitivity({CLIFF: cliff, BANDITS: bandits})
    yield "figure6_exploration_map", _exploration_map(cliff)


def _cliff_map() -> Figure:
    figure = Figure(figsize=(7, 2.7), layout="constrained")
    ax = plots.task(CLIFF.task(), figure.subplots())
    ax.add_patch(Rectangle((0.5, 2.5), 10, 1, color="0.8", zorder=4))
    ax.text(5.5, 3, "The cliff: −100, and back to S", ha="center", va="center", zorder=5)
    for row, side, colour, name in ((2, 0.12, VERMILION, "optimal"), (0, -0.12, BLUE, "safe")):
        ax.plot([side, side, 11 - side], [2.65, row, row], color=colour, linewidth=2)
        arrow = {"arrowstyle": "-|>", "color": colour, "linewidth": 2, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (11 - side, 2.75), (11 - side, row), arrowprops=arrow)
        label = f"{name} path: −{13 + 2 * (2 - row)}"
        ax.text(5.5, row, label, ha="center", va="center", color=colour, backgroundcolor="white")
    ax.set_title("Cliff walking: every step pays −1")
    return figure


def _bandit_map() -> Figure:
    figure = Figure(figsize=(7, 1.9), layout="constrained")
    ax, last = figure.subplots(), BANDITS.task().states - 1
    names = {0: ("$B_1$", "#F7DDB0"), last // 2: ("S", "#CFE6F5"), last: ("$B_2$", "#F7DDB0")}
    for cell in range(last + 1):
        name, fill = names.get(cell, ("", "white"))
        ax.add_patch(Rectangle((cell - 0.5, -0.5), 1, 1, facecolor=fill, edgecolor="0.3"))
        ax.text(cell, 0, name, ha="center", va="center", fontsize=12)
    for x, side, means in zip((-0.5, last + 0.5), ("left", "right"), LEVER_MEANS, strict=True):
        levers = ", ".join(map(str, means)).replace("-", "−")
        ax.text(x, -0.7, f"Three levers pay N(μ, 1)\nμ = {levers}", ha=side, va="top")
    ax.set(xlim=(-0.6, last + 0.6), ylim=(-1.6, 0.6), aspect="equal")
    ax.set_title("Bandit world: every move pays −1")
    ax.set_axis_off()
    return figure


def _scale_returns(ax: Axes, experiment: Experiment) -> None:
    """The cliff's returns span two decades, all of them below 0."""
    if experiment is CLIFF:
        ax.set_yscale("symlog", linthresh=1)
        ax.set_ylim(-1500, -11)
        ax.set_yticks([-13, -30, -100, -300, -1000])
        ax.yaxis.set_major_formatter(ticker.ScalarFormatter())
    else:
        ax.set_ylim(-75, 400)


def _tidy(ax: Axes, experiment: Experiment, *, legend: bool) -> None:
    _scale_returns(ax, experiment)
    if not legend and (drawn := ax.get_legend()):
        drawn.remove()


def _seeds(sweeps: Sweeps) -> str:
    return f"{next(iter(sweeps.values())).sizes['seed']:,} seeds"


def _curves(experiment: Experiment, sweeps: Sweeps) -> Figure:
    figure = Figure(figsize=(8.5, 9.5))
    margins = {"left": 0.1, "right": 0.83, "top": 0.925, "bottom": 0.055}
    spacing = {"hspace": 0.22, "wspace": 0.07}
    panels = figure.subplots(4, 2, sharex=True, sharey=True, gridspec_kw=margins | spacing)
    for letter, strategy, row in zip("abcd", STRATEGIES, panels, strict=True):
        for learner, ax in zip(LEARNERS, row, strict=True):
            plots.learning_curves(sweeps[learner, strategy], ax)
            ax.set_title(f"({letter}) {ax.get_title()}", fontsize="medium")
            _tidy(ax, experiment, legend=ax is row[-1])
            ax.label_outer()
    figure.suptitle(f"{experiment.title}: mean of {_seeds(sweeps)}, with 95% confidence bands")
    return figure


def _sensitivity(experiments: dict[Experiment, Sweeps]) -> Figure:
    figure = Figure(figsize=(9.5, 6.2))
    margins = {"left": 0.09, "right": 0.8, "top": 0.89, "bottom": 0.085}
    spacing = {"hspace": 0.22, "wspace": 0.07}
    panels = figure.subplots(2, 2, sharex=True, sharey="row", gridspec_kw=margins | spacing)
    for (experiment, sweeps), row in zip(experiments.items(), panels, strict=True):
        for learner, ax in zip(LEARNERS, row, strict=True):
            plots.sensitivity([sweeps[learner, name] for name in STRATEGIES], ax, last=LAST)
            title = f"{experiment.title}, {display_name(learner)} ({_seeds(sweeps)})"
            ax.set_title(title, fontsize="medium")
            _tidy(ax, experiment, legend=ax is row[-1])
            ax.label_outer()
    figure.suptitle("Return against each strategy's parameter, with 95% confidence bands")
    return figure


def _exploration_map(cliff: Sweeps) -> Figure:
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    panels, norm = figure.subplots(2, 2), LogNorm(1e-3, 1, clip=True)
    for strategy, row in zip(ADAPTIVE, panels, strict=True):
        for learner, ax in zip(LEARNERS, row, strict=True):
            runs = cliff[learner, strategy].sel(sigma=1)
            plots.grid(runs, ax, show="epsilon", path=True, colorbar=False, norm=norm)
            ax.set_title(ax.get_title(), fontsize="medium")
    figure.colorbar(ax.images[0], ax=panels, label="ε(s)", extend="min", shrink=0.9, pad=0.02)
    figure.suptitle(f"Final ε(s), and the greedy actions and path of Q (means of {_seeds(cliff)})")
    return figure
