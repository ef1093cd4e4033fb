"""Plots of results. Each takes Matplotlib axes, or makes them, and returns them."""

from jaxvdbe.analysis.plots.curves import exploration, learning_curves, regret
from jaxvdbe.analysis.plots.grids import grid, task
from jaxvdbe.analysis.plots.parameters import heat_map, sensitivity

__all__ = ["exploration", "grid", "heat_map", "learning_curves", "regret", "sensitivity", "task"]
