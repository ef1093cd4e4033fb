"""Tasks from arrays of transition probabilities and rewards."""

import inspect
import os
import zipfile
from typing import Any

import numpy as np

from jaxvdbe.core.checks import choose, flag
from jaxvdbe.envs.outcomes import Outcomes, build_task
from jaxvdbe.envs.tabular import TabularTask

MAX_FILE_BYTES = 2**31
"""The most that a `.npz` file may hold, unpacked."""


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    max_steps: int,
    start: Any = 0,
    action_first: bool | None = None,
    end_states: Any = None,
    valid: Any = None,
    reward_noise: Any = 0.0,
) -> TabularTask:
    """A task from P(s' | s, a).

    Args:
        transitions: [A, S, S] as in pymdptoolbox, [S, A, S], or a list of A sparse matrices.
        rewards: [S] for the state that is left, [S, A], or shaped like `transitions`.
        max_steps: The step limit of an episode.
        start: A state, or probabilities [S].
        action_first: Whether the first axis is the action. It is needed only when S = A.
        end_states: State numbers, or bools [S]. Entering one ends the episode.
        valid: Bools [S, A]. The rows of invalid actions and of end states are not read.
        reward_noise: The standard deviation of normal noise: a number, or shaped as `rewards` may.
    """
    shape, action_first, (state, action, successor), probability = _entries(
        transitions, action_first
    )
    ends = _end_mask(end_states, shape[0])
    valid = np.ones(shape, bool) if valid is None else _numbers("valid", valid)
    if valid.shape != shape or not np.isin(valid, (0, 1)).all():
        raise ValueError(f"valid must be bools shaped [S, A] = {list(shape)}")
    reward, noise = (
        _look_up(name, table, shape, action_first, (state, action, successor))
        for name, table in (("rewards", rewards), ("reward_noise", reward_noise))
    )
    given = Outcomes(state, action, probability, successor, reward, ends[successor], noise)
    end, any_action = np.nonzero(np.broadcast_to(ends[:, None], shape))
    final = np.broadcast_arrays(*Outcomes(end, any_action, 1.0, end, 0.0, True))
    columns = (np.append(a[~ends[state]], b) for a, b in zip(given, final, strict=True))
    return build_task(
        Outcomes(*columns),
        shape=shape,
        start=start,
        max_steps=max_steps,
        valid=valid.astype(bool) | ends[:, None],
        name="arrays",
    )


def from_npz(path: str | os.PathLike[str], **options: Any) -> TabularTask:
    """A task from a `.npz` file whose arrays are named as the arguments of `from_arrays`.

    `P` and `R` stand for `transitions` and `rewards`. `options` take precedence over the file.
    """
    arguments = inspect.signature(from_arrays).parameters
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")
        with np.load(path, allow_pickle=False) as file:
            names = ({"P": "transitions", "R": "rewards"}.get(key, key) for key in file)
            given = {
                choose(n, arguments, "array"): file[k] for n, k in zip(names, file, strict=True)
            }
    except (zipfile.BadZipFile, ValueError) as error:
        raise ValueError(f"{path} is no usable .npz file: {error}") from None
    for name in ("transitions", "rewards", "max_steps"):
        if name not in given | options:
            raise ValueError(f"{name} is neither in {path} nor given beside it")
    return from_arrays(**given | options)


def _is_sparse_list(table: Any) -> bool:
    listed = isinstance(table, list | tuple) or getattr(table, "dtype", None) == np.dtype(object)
    return listed and len(table) > 0 and all(hasattr(matrix, "tocoo") for matrix in table)


def _numbers(name: str, table: Any) -> np.ndarray:
    try:
        return np.asarray(table, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a rectangular array of numbers") from None


def _entries(
    transitions: Any, action_first: bool | None
) -> tuple[tuple[int, int], bool, tuple[np.ndarray, ...], np.ndarray]:
    """(S, A), the order of axes, and (state, action, successor) and P of what is possible."""
    if _is_sparse_list(transitions):
        parts = [matrix.tocoo() for matrix in transitions]
        states = parts[0].shape[0]
        if any(part.shape != (states, states) for part in parts):
            raise ValueError("transitions must be square matrices of one size")
        columns = [(p.row, np.full(p.nnz, a), p.col, p.data) for a, p in enumerate(parts)]
        *where, probability = map(np.concatenate, zip(*columns, strict=True))
        return (states, len(parts)), True, tuple(x.astype(int) for x in where), probability
    dense = _numbers("transitions", transitions)
    action_first = _order(dense.shape, action_first)
    dense = dense.swapaxes(0, 1) if action_first else dense
    return dense.shape[:2], action_first, dense.nonzero(), dense[dense.nonzero()]


def _order(shape: tuple[int, ...], action_first: bool | None) -> bool:
    fits = {first for first in (True, False) if len(shape) == 3 and shape[first] == shape[2]}
    if action_first is not None:
        fits &= {flag("action_first", np.asarray(action_first).tolist())}
    if not fits:
        raise ValueError(
            "transitions must be shaped [A, S, S] (action_first) or [S, A, S], "
            f"got {list(shape)} with action_first={action_first}"
        )
    if len(fits) == 2 and shape[2] > 1:
        raise ValueError(
            f"transitions has {shape[2]} states and as many actions, so its order is ambiguous: "
            "give action_first=True for [A, S, S], or action_first=False for [S, A, S]"
        )
    return fits.pop()


def _look_up(
    name: str, table: Any, shape: tuple[int, int], action_first: bool, at: tuple[np.ndarray, ...]
) -> np.ndarray:
    """The entry of a table of rewards for each outcome."""
    (states, actions), (state, action, successor) = shape, at
    full = (actions, states, states) if action_first else (states, actions, states)
    if _is_sparse_list(table) and {(len(table), *matrix.shape) for matrix in table} == {full}:
        from scipy import sparse

        return sparse.csr_array(sparse.vstack(list(table)))[action * states + state, successor]
    table = _numbers(name, table)
    if table.shape == full:
        return table[action, state, successor] if action_first else table[at]
    if table.shape in ((), (states,), shape):
        return np.broadcast_to(table[at[: table.ndim]], state.shape)
    raise ValueError(
        f"{name} must be shaped [S] = [{states}], [S, A] = {list(shape)} or like transitions, "
        f"{list(full)}, got {list(table.shape)}"
    )


def _end_mask(end_states: Any, states: int) -> np.ndarray:
    ends = np.ravel([] if end_states is None else end_states)
    if ends.dtype == bool and len(ends) == states:
        return ends
    if ends.dtype.kind not in "iuf" or not np.isin(ends, np.arange(states)).all():
        raise ValueError(f"end_states must be states from 0 to {states - 1}, or {states} bools")
    if len(np.unique(ends)) < len(ends):
        raise ValueError("end_states repeats a state. If it is a mask, give it as bools")
    return np.isin(np.arange(states), ends)
