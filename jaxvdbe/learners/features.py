"""Features of states, for linear values."""

from typing import Any

import numpy as np

from jaxvdbe.component import Component, data
from jaxvdbe.envs.base import Environment
from jaxvdbe.errors import whole_number


class Features(Component):
    """A matrix [state, feature], kept as the entries of each row that are not 0."""

    index: Any = data()  # [state, entry]
    weight: Any = data()  # [state, entry]
    count: int


def from_matrix(matrix: Any) -> Features:
    """Features from any matrix of numbers, shaped [state, feature]."""
    matrix = np.asarray(matrix)
    if matrix.dtype.kind not in "biuf" or matrix.ndim != 2 or not matrix.size:
        raise ValueError("features must be a matrix of numbers, shaped [state, feature]")
    for state, feature in np.argwhere(~np.isfinite(matrix)):
        raise ValueError(f"features: feature {feature} of state {state} is not finite")
    width = max(1, np.count_nonzero(matrix, axis=1).max())
    index = np.argsort(matrix == 0, axis=1, kind="stable")[:, :width]
    weight = np.take_along_axis(matrix, index, axis=1).astype(float)
    return Features(index.astype(np.int32), weight, matrix.shape[1])


def one_hot(env: Environment) -> Features:
    """One feature for each state. With plain SGD, linear values then equal the table."""
    return _grouped(np.arange(env.states))


def aggregate(env: Environment, rows: int, columns: int | None = None) -> Features:
    """One feature for each block of `rows` by `columns` cells of a grid. Blocks are square
    unless `columns` is given."""
    if env.layout is None:
        raise ValueError("features by aggregation need a grid, and this task is not one")
    rows = whole_number("rows", rows)
    columns = rows if columns is None else whole_number("columns", columns)
    y, x = np.divmod(np.arange(env.states), env.layout.shape[1])
    return _grouped(np.unique(y // rows * env.states + x // columns, return_inverse=True)[1])


def _grouped(group: np.ndarray) -> Features:
    return Features(group.astype(np.int32)[:, None], np.ones((len(group), 1)), int(group.max()) + 1)
