"""Tasks from arrays of transition probabilities and rewards."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxvdbe.core.checks import check_not_traced, flag
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.outcomes import Outcomes, build_task, with_end_states
from jaxvdbe.envs.tabular import TabularTask

_ORDERS = {"[A, S, S]": (1, 0, 2), "[S, A, S]": (0, 1, 2), "[S, S, A]": (0, 2, 1)}
"""The axes of the state, the action and the successor in each order."""


class _Form(NamedTuple):
    states: int
    actions: int
    orders: list[str]  # that rewards with three axes may have


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    max_steps: int,
    start: Any = 0,
    action_first: bool | None = None,
    action_last: bool | None = None,
    end_states: Any = None,
    pay_end_states: bool | None = None,
    valid: Any = None,
    reward_noise: Any = 0.0,
) -> TabularTask:
    """A task from P(s' | s, a).

    Args:
        transitions: [A, S, S] as in pymdptoolbox, [S, A, S], [S, S, A] as in MATLAB and R, or a
            list or cell array of A sparse matrices. The successor's axis follows the state's.
        rewards: [S] for the state that is left, [S, A], or shaped like `transitions`.
        max_steps: The step limit of an episode.
        start: A state, or probabilities [S].
        action_first: Whether it is [A, S, S], and not [S, A, S]. It is needed only when S = A.
        action_last: Whether it is [S, S, A]. It is needed only when S = A.
        end_states: State numbers, or bools [S]. Entering one ends the episode.
        pay_end_states: If true, the episode ends one step later, which pays the end state's own
            reward. It must be given if that reward is neither 0 nor that of all other states.
        valid: Bools [S, A]. The rows of invalid actions and of end states are not read.
        reward_noise: The standard deviation of normal noise: a number, or shaped as `rewards` may.
    """
    orders = _allowed_orders(action_first, action_last)
    form, at, probability = _entries(transitions, orders)
    shape = form.states, form.actions
    ends = _end_mask(end_states, form.states)
    valid = np.ones(shape, bool) if valid is None else _numbers("valid", valid)
    if valid.shape != shape or not np.isin(valid, (0, 1)).all():
        raise Refusal(f"valid must be bools shaped [S, A] = {list(shape)}")

    def outcomes(at: Any, probability: Any, terminates: Any) -> Outcomes:
        reward = _look_up("rewards", rewards, form, at)
        noise = _look_up("reward_noise", reward_noise, form, at)
        state, action, successor = at
        columns = state, action, probability, successor, reward, terminates, noise
        return Outcomes(*np.broadcast_arrays(*columns))

    usable = (valid[at[:2]] != 0) & ~ends[at[0]]
    given = outcomes([axis[usable] for axis in at], probability[usable], False)
    end, action = np.nonzero(np.broadcast_to(ends[:, None], shape))
    last_steps = outcomes((end, action, end), 1.0, True)
    if pay_end_states is None:
        _check_nothing_is_dropped(
            given, last_steps, bool(_matrices(rewards)) or np.ndim(rewards) == 3
        )
    if pay_end_states is not None and flag("pay_end_states", pay_end_states):
        every = Outcomes(*map(np.append, given, last_steps))
    else:
        every = with_end_states(given._replace(terminates=ends[given.successor]), ends, shape[1])
    valid = valid.astype(bool) | ends[:, None]
    return build_task(
        every, shape=shape, start=start, max_steps=max_steps, valid=valid, name="arrays"
    )


def _check_nothing_is_dropped(given: Outcomes, last_steps: Outcomes, by_successor: bool) -> None:
    """Textbooks pay the reward of an end state, and toolboxes often do not."""
    holds_reward = np.isfinite(last_steps.reward) & (last_steps.reward != 0)
    columns = last_steps.state, last_steps.action, last_steps.reward
    for state, action, reward in zip(*(x[holds_reward] for x in columns), strict=True):
        is_like_others = (given.reward[given.action == action] == reward).all()
        is_paid_on_entering = (given.reward[given.successor == state] == reward).all()
        if is_like_others or (by_successor and is_paid_on_entering):
            continue
        raise Refusal(
            f"end state {state} holds the reward {reward:g}, unlike other states. Is it paid? Give "
            "pay_end_states=True to pay it in one last step, or pay_end_states=False to drop it"
        )


def _matrices(table: Any) -> list[Any] | None:
    """The matrix of each action, if they come as a cell array or as a list of sparse ones."""
    if getattr(table, "dtype", None) == np.dtype(object):
        cells = list(np.ravel(table))
        return cells if cells and all(np.ndim(cell) == 2 for cell in cells) else None
    is_list = isinstance(table, list | tuple)
    return list(table) if is_list and any(hasattr(matrix, "tocoo") for matrix in table) else None


def _numbers(name: str, table: Any) -> np.ndarray:
    if isinstance(table, Mapping):
        raise Refusal(f"{name} must be an array: from_gymnasium takes a table P[state][action]")
    try:
        return np.asarray(table.toarray() if hasattr(table, "tocoo") else table, float)
    except (TypeError, ValueError):
        check_not_traced(name, table)
        raise Refusal(f"{name} must be a rectangular array of numbers") from None


def _allowed_orders(action_first: Any, action_last: Any) -> list[str]:
    orders = list(_ORDERS)
    for name, value, order in (
        ("action_first", action_first, "[A, S, S]"),
        ("action_last", action_last, "[S, S, A]"),
    ):
        if value is not None:
            is_so = flag(name, np.asarray(value).tolist())
            orders = [x for x in orders if (x == order) == is_so]
    if action_first is not None and action_last is None:
        return [x for x in orders if x != "[S, S, A]"]
    return orders


def _entries(transitions: Any, orders: list[str]) -> tuple[_Form, tuple[Any, ...], np.ndarray]:
    """The form of the table, and the (state, action, successor) and P of what is possible."""
    if hasattr(transitions, "tocoo"):
        transitions = [transitions]
    if matrices := _matrices(transitions):
        from scipy import sparse

        parts = [sparse.coo_array(matrix) for matrix in matrices]
        states = parts[0].shape[0]
        if any(part.shape != (states, states) for part in parts):
            raise Refusal("transitions must be square matrices of one size")
        columns = [(p.row, np.full(p.nnz, a), p.col, p.data) for a, p in enumerate(parts)]
        *where, probability = map(np.concatenate, zip(*columns, strict=True))
        # A list has the action first. Beside MATLAB's cells, an array's order is still open.
        is_cell_array = getattr(transitions, "ndim", 1) > 1 or "[A, S, S]" not in orders
        form = _Form(states, len(parts), orders if is_cell_array else ["[A, S, S]"])
        return form, tuple(x.astype(int) for x in where), probability
    dense = _numbers("transitions", transitions)
    if dense.ndim == 2:  # MATLAB drops the last axis if there is one action.
        dense = dense[..., None]
    order = _order("transitions", dense.shape, orders)
    dense = dense.transpose(_ORDERS[order])
    _check_not_transposed(dense)
    return _Form(len(dense), dense.shape[1], [order]), dense.nonzero(), dense[dense.nonzero()]


def _order(name: str, shape: tuple[int, ...], orders: list[str]) -> str:
    fits = [x for x in orders if len(shape) == 3 and shape[_ORDERS[x][0]] == shape[_ORDERS[x][2]]]
    if not fits:
        raise Refusal(
            f"{name} must be shaped [A, S, S] (action_first), [S, A, S] or [S, S, A] "
            f"(action_last), got {list(shape)} where the options allow {' or '.join(orders)}"
        )
    if len(fits) > 1 and shape[2] > 1:
        raise Refusal(
            f"{name} has {shape[2]} states and as many actions, so its order is ambiguous: "
            "give action_first=True for [A, S, S], action_first=False for [S, A, S], or "
            "action_last=True for [S, S, A]"
        )
    return fits[0]


def _check_not_transposed(dense: np.ndarray) -> None:
    if np.allclose(dense.sum(0), 1) and not np.allclose(dense.sum(2), 1, atol=1e-4):
        raise Refusal(
            "the probabilities in transitions sum to 1 over the state that is left, and not over "
            "the successor: swap the two axes of states"
        )


def _look_up(name: str, table: Any, form: _Form, at: Any) -> np.ndarray:
    """The entry of a table of rewards for each (state, action, successor)."""
    (states, actions, orders), (state, action, successor) = form, at
    if matrices := _matrices(table):
        from scipy import sparse

        if {(len(matrices), *matrix.shape) for matrix in matrices} != {(actions, states, states)}:
            raise Refusal(f"{name} must be {actions} matrices shaped [{states}, {states}]")
        stacked = sparse.csr_array(sparse.vstack([sparse.csr_array(x) for x in matrices]))
        return stacked[action * states + state, successor] if len(state) else np.zeros(0)
    table = _numbers(name, table)
    order = _order(name, table.shape, orders) if table.ndim == 3 and orders[1:] else orders[0]
    full = tuple(actions if letter == "A" else states for letter in order[1::3])
    if table.shape == full or (*table.shape, 1) == full == (states, states, 1):
        return table.reshape(full).transpose(_ORDERS[order])[state, action, successor]
    if table.shape == (states, actions):
        return table[state, action]
    if table.shape in ((), (1, 1)):
        return np.broadcast_to(table.ravel(), state.shape)
    if table.shape in ((states,), (states, 1), (1, states)):
        return table.ravel()[state]
    raise Refusal(
        f"{name} must be shaped [S] = [{states}], [S, A] = [{states}, {actions}] or like "
        f"transitions, {list(full)}, got {list(table.shape)}"
    )


def _end_mask(end_states: Any, states: int) -> np.ndarray:
    listed = sorted(end_states) if isinstance(end_states, set) else end_states
    ends = np.ravel([] if listed is None else listed)
    if ends.dtype == bool and len(ends) == states:
        return ends
    if ends.dtype.kind not in "iuf" or not np.isin(ends, np.arange(states)).all():
        raise Refusal(f"end_states must be states from 0 to {states - 1}, or {states} bools")
    if len(np.unique(ends)) < len(ends):
        raise Refusal("end_states repeats a state. If it is a mask, give it as bools")
    return np.isin(np.arange(states), ends)
