"""From a flat list of outcomes to a checked task. Every source of tables goes through here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Layout, check_size
from jaxvdbe.envs.tabular import TabularTask, thresholds_of

SUM_TOLERANCE = 1e-5
"""How far probabilities may sum from 1. Rows of float32 are well inside it."""


class Outcomes(NamedTuple):
    """One entry for each way that an action can turn out. The fields broadcast together."""

    state: Any
    action: Any
    probability: Any
    successor: Any
    reward: Any
    terminates: Any = False
    reward_noise: Any = 0.0


def build_task(
    outcomes: Outcomes,
    *,
    shape: tuple[int, int],
    start: Any,
    max_steps: int,
    name: str,
    valid: np.ndarray | None = None,
    layout: Layout | None = None,
    names: tuple[Sequence[Any], Sequence[Any]] | None = None,
) -> TabularTask:
    """A task of `shape` = (states, actions). `start` is a state, or probabilities [state].

    Outcomes of invalid actions are ignored. JAX reports no bad index, so all are checked here.
    Refusals call the states and the actions by their `names`.
    """
    check_size(*shape, max_steps)
    valid = np.ones(shape, bool) if valid is None else valid
    outcomes = Outcomes(*(column.ravel() for column in np.broadcast_arrays(*outcomes)))
    outcomes = _where(
        outcomes, valid[outcomes.state, outcomes.action] & (outcomes.probability != 0)
    )
    _check(outcomes, valid, *(names or (range(shape[0]), range(shape[1]))))
    table = _padded(outcomes, shape, max_steps)
    table.probability[~valid, 0] = 1
    probability = table.probability / table.probability.sum(-1, keepdims=True)
    table, threshold = _shared_if_alike(table, thresholds_of(probability))
    start_states, chances = _starts(start, shape[0])
    return TabularTask(
        probability=probability,
        threshold=threshold,
        arrival=(2 * table.successor + table.terminates).astype(np.int32),
        reward=table.reward,
        reward_noise=table.reward_noise if table.reward_noise.any() else None,
        valid_bits=None if valid.all() else _packed(valid),
        start_states=start_states,
        start_probability=chances,
        start_threshold=thresholds_of(chances) if np.ptp(chances) or len(chances) > 4096 else None,
        max_steps=int(max_steps),
        layout=layout,
        name=name,
    )


def with_end_states(outcomes: Outcomes, ends: np.ndarray, actions: int) -> Outcomes:
    """In the states `ends` [state], every action terminates at no reward, whatever was given."""
    end, action = np.nonzero(np.broadcast_to(ends[:, None], (len(ends), actions)))
    final = np.broadcast_arrays(*Outcomes(end, action, 1.0, end, 0.0, True))
    others = _where(outcomes, ~ends[outcomes.state])
    return Outcomes(*(np.append(a, b) for a, b in zip(others, final, strict=True)))


def _where(outcomes: Outcomes, chosen: np.ndarray) -> Outcomes:
    return Outcomes(*(column[chosen] for column in outcomes))


def _check(
    outcomes: Outcomes, valid: np.ndarray, states: Sequence[Any], actions: Sequence[Any]
) -> None:
    def refusal(s: int, a: int, fault: str) -> Refusal:
        return Refusal(f"state {states[s]!r}, action {actions[a]!r}: {fault}")

    state, action, probability, successor, reward, _, noise = outcomes
    largest = np.finfo(np.float32).max
    for bad, column, fault in (
        (~(probability >= 0), probability, "the probability {:g} is not between 0 and 1"),
        (~(abs(reward) <= largest), reward, "the reward {:g} is not a finite float32"),
        (~((noise >= 0) & (noise <= largest)), noise, "reward_noise is {:g}, not 0 or more"),
        ((successor < 0) | (successor >= len(valid)), successor, "there is no state {}"),
    ):
        if bad.any():
            at = bad.argmax()
            raise refusal(state[at], action[at], fault.format(column[at]))
    pair = state * valid.shape[1] + action
    sums = np.bincount(pair, probability, valid.size).reshape(valid.shape)
    if (faulty := np.argwhere(valid & ~(abs(sums - 1) <= SUM_TOLERANCE))).size:
        s, a = faulty[0]
        raise refusal(s, a, f"the probabilities sum to {sums[s, a]:g}, not 1{_advice(sums[s, a])}")
    if not valid.any(1).all():
        raise Refusal(f"state {states[valid.any(1).argmin()]!r} has no valid action")


def _advice(total: float) -> str:
    if total == 0:
        return ". If it cannot be taken there, say so with valid, or name the state in end_states"
    if abs(total - 1) < 0.03:
        return ". If they are rounded, give at least six digits"
    return ". If they are in percent, divide them by 100" if abs(total - 100) < 3 else ""


def _padded(outcomes: Outcomes, shape: tuple[int, int], max_steps: int) -> Outcomes:
    """The same columns as float tables [state, action, outcome], with zeros at the end of rows."""
    pair = outcomes.state * shape[1] + outcomes.action
    counts = np.bincount(pair, minlength=shape[0] * shape[1])
    check_size(*shape, max_steps, outcomes=int(counts.max()))
    order = np.argsort(pair, kind="stable")
    place = np.arange(len(pair)) - np.repeat(counts.cumsum() - counts, counts)

    def table(column: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(counts), counts.max()))
        padded[pair[order], place] = column[order]
        return padded.reshape(*shape, -1)

    return Outcomes(None, None, *map(table, outcomes[2:]))


def _shared_if_alike(table: Outcomes, thresholds: np.ndarray) -> tuple[Outcomes, np.ndarray]:
    """One row of thresholds for all, as on a slippery grid, saves reading them at each step.

    A certain outcome fits any thresholds, once it fills its whole row.
    """
    certain = (table.probability[..., 1:] == 0).all(-1, keepdims=True)
    random = thresholds[~certain[..., 0]]
    if not len(random) or (random != random[0]).any():
        return table, thresholds
    effects = (np.where(certain, column[..., :1], column) for column in table[3:])
    return Outcomes(*table[:3], *effects), random[0]


def _packed(valid: np.ndarray) -> np.ndarray:
    padded = np.pad(valid, ((0, 0), (0, -valid.shape[1] % 32)))
    return np.packbits(np.ascontiguousarray(padded), axis=1, bitorder="little").view("<u4")


def _starts(start: Any, states: int) -> tuple[np.ndarray, np.ndarray]:
    start = np.asarray(start)
    numeric = start.dtype.kind in "iuf"
    if numeric and start.ndim == 0 and start % 1 == 0 and 0 <= start < states:
        return np.array([start], np.int32), np.ones(1)
    if not numeric or start.shape != (states,):
        raise Refusal(
            f"start must be a state from 0 to {states - 1}, or {states} probabilities, got {start}"
        )
    if not ((start >= 0).all() and abs(start.sum() - 1) <= SUM_TOLERANCE):
        raise Refusal(f"start must hold probabilities that sum to 1, not to {start.sum():g}")
    (possible,) = start.nonzero()
    return possible.astype(np.int32), start[possible] / start.sum(dtype=float)
