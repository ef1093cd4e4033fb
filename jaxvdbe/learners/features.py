"""Features of states, for linear values."""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvdbe.core.checks import whole_number
from jaxvdbe.core.component import Component, data
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Environment

_FEW = 16


class Features(Component, ABC):
    """A matrix [state, feature], and its products with flat weights `w` [features · actions]."""

    weight: Any = data()
    count: int

    @abstractmethod
    def row(self, w: Array, state: Array) -> Array:
        """features(s) · w(a) for every action."""

    @abstractmethod
    def value(self, w: Array, state: Array, action: Array) -> Array:
        """features(s) · w(a)."""

    @abstractmethod
    def gradient(self, w: Array, state: Array, action: Array, scale: Array) -> Array:
        """`scale` times the derivative of `value` by w."""


class Dense(Features):
    """`weight` is the whole matrix, and w is ordered [action, feature]."""

    def row(self, w: Array, state: Array) -> Array:
        return (w.reshape(-1, self.count) * self.weight[state][None]).sum(1)

    def value(self, w: Array, state: Array, action: Array) -> Array:
        return (w.reshape(-1, self.count)[action] * self.weight[state]).sum()

    def gradient(self, w: Array, state: Array, action: Array, scale: Array) -> Array:
        chosen = jnp.arange(len(w) // self.count) == action
        return jnp.where(chosen[:, None], scale * self.weight[state][None], 0).ravel()


class Sparse(Features):
    """`weight` and `index` [state, entry] hold what is not 0. w is ordered [feature, action]."""

    index: Any = data()

    def row(self, w: Array, state: Array) -> Any:
        active, weight, w = self.index[state], self.weight[state], w.reshape(self.count, -1)
        if len(active) <= _FEW:  # Row by row, every array stays short, which is faster.
            return sum(weight[k] * w[active[k]] for k in range(len(active)))
        return (weight[:, None] * w[active]).sum(0)

    def value(self, w: Array, state: Array, action: Array) -> Array:
        return (self.weight[state] * w[self._entries(w, state, action)]).sum()

    def gradient(self, w: Array, state: Array, action: Array, scale: Array) -> Any:
        at, slopes = self._entries(w, state, action), scale * self.weight[state]
        if len(at) <= _FEW:  # Comparisons fuse into the optimiser's step, and a scatter does not.
            return sum(jnp.where(jnp.arange(len(w)) == at[k], slopes[k], 0) for k in range(len(at)))
        return jnp.zeros_like(w).at[at].set(slopes, unique_indices=True)

    def _entries(self, w: Array, state: Array, action: Array) -> Array:
        return self.index[state] * (len(w) // self.count) + action


def from_matrix(matrix: Any) -> Features:
    """Features from any matrix of numbers, shaped [state, feature]."""
    matrix = np.asarray(matrix)
    if matrix.dtype.kind not in "biuf" or matrix.ndim != 2 or not matrix.size:
        raise Refusal("features must be a matrix of numbers, shaped [state, feature]")
    for state, feature in np.argwhere(~np.isfinite(matrix)):
        raise Refusal(f"features: feature {feature} of state {state} is not finite")
    width = max(1, np.count_nonzero(matrix, axis=1).max())
    if width > 2 and 4 * width > matrix.shape[1]:
        return Dense(matrix.astype(float), matrix.shape[1])
    index = np.argsort(matrix == 0, axis=1, kind="stable")[:, :width]
    weight = np.take_along_axis(matrix, index, axis=1).astype(float)
    return Sparse(weight, matrix.shape[1], index.astype(np.int32))


def one_hot(env: Environment) -> Features:
    """One feature for each state. With plain SGD, linear values then equal the table."""
    return _grouped(np.arange(env.states))


def aggregate(env: Environment, rows: int, columns: int | None = None) -> Features:
    """One feature for each block of `rows` by `columns` cells of a grid. Blocks are square
    unless `columns` is given."""
    if env.layout is None:
        raise Refusal("features by aggregation need a grid, and this task is not one")
    rows = whole_number("rows", rows)
    columns = rows if columns is None else whole_number("columns", columns)
    y, x = np.divmod(np.arange(env.states), env.layout.shape[1])
    return _grouped(np.unique(y // rows * env.states + x // columns, return_inverse=True)[1])


def _grouped(group: np.ndarray) -> Features:
    return Sparse(np.ones((len(group), 1)), int(group.max()) + 1, group.astype(np.int32)[:, None])
