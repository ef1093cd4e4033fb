"""From outcomes whose states and actions have any labels to a task, where they have numbers."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import MAX_STATES
from jaxvdbe.envs.outcomes import Outcomes, build_task, with_end_states
from jaxvdbe.envs.tabular import TabularTask, with_origin

# Not 01, which may be a string of bits.
_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9]\d*))([.,]00?)?")
_MOST_NAMES_KEPT = 1000


class Numbering:
    """Whole numbers from 0 stand for themselves. Others are counted in rising order, and labels
    that are no whole numbers in the order in which they first appear."""

    def __init__(self, kind: str, labels: Iterable[Any]) -> None:
        self.kind, self.names = kind, list(dict.fromkeys(map(_plain, dict.fromkeys(labels))))
        if all(isinstance(name, int) for name in self.names):
            self.names.sort()
            if self.names[0] == 0 and self.names[-1] < MAX_STATES:
                self.names = list(range(self.names[-1] + 1))
        self.numbers = {name: number for number, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, label: Any) -> bool:
        return _plain(label) in self.numbers

    def number(self, label: Any) -> int:
        if label not in self:
            some = ", ".join(map(repr, self.names[:5])) + ", …" * (len(self) > 5)
            raise Refusal(f"there is no {self.kind} {label!r}: the table has {some}")
        return self.numbers[_plain(label)]

    def of(self, labels: Sequence[Any]) -> np.ndarray:
        known = {label: self.number(label) for label in set(labels)}
        return np.fromiter(map(known.__getitem__, labels), int, len(labels))


def _plain(label: Any) -> Any:
    """3, 3.0 and " 3" are one label."""
    if isinstance(label, int | np.integer):
        return int(label)
    if isinstance(label, str):
        whole = _WHOLE_NUMBER.fullmatch(label := label.strip())
        return int(whole[1]) if whole else label
    if isinstance(label, list | np.ndarray):
        return _plain(label.item()) if np.ndim(label) == 0 else tuple(map(_plain, label))  # type: ignore[union-attr]
    return int(label) if isinstance(label, numbers.Real) and label % 1 == 0 else label  # type: ignore[call-overload]


def labelled_task(
    rows: Outcomes,
    states: Numbering,
    actions: Numbering,
    *,
    start: Any,
    end_states: Iterable[Any] = (),
    valid: np.ndarray | None = None,
    **options: Any,
) -> TabularTask:
    """A task from columns of equal length. An action without rows in some state is invalid there.

    `start` is a label, a mapping from labels to probabilities, probabilities [state], or None for
    the first state in which anything can happen. The other options are those of `build_task`.
    """
    state, successor = states.of(rows.state), states.of(rows.successor)
    given = rows._replace(state=state, action=actions.of(rows.action), successor=successor)
    given = Outcomes(*np.broadcast_arrays(*given))
    has_rows = np.zeros((len(states), len(actions)), bool)
    has_rows[given.state, given.action] = True
    ends = np.isin(np.arange(len(states)), [states.number(label) for label in end_states])
    given = given._replace(terminates=(given.terminates != 0) | ends[successor])
    _check_ends(given, ends, has_rows.any(1), states)
    ends |= ~has_rows.any(1)
    is_live = ~ends[given.state] & (~given.terminates | (given.reward != 0))
    first = given.state[is_live].min() if is_live.any() else 0
    task = build_task(
        with_end_states(given, ends, len(actions)),
        shape=has_rows.shape,
        start=first if start is None else _numbered(start, states),
        valid=(has_rows if valid is None else has_rows & valid) | ends[:, None],
        names=(states.names, actions.names),
        **options,
    )
    renamed = {
        f"{x.kind}s": x.names
        for x in (states, actions)
        if len(x) <= _MOST_NAMES_KEPT and x.names != list(range(len(x)))
    }
    return with_origin(task, **renamed)


def _check_ends(rows: Outcomes, ends: np.ndarray, has_rows: np.ndarray, states: Numbering) -> None:
    leads_nowhere = ~rows.terminates & ~has_rows[rows.successor] & (rows.probability != 0)
    if leads_nowhere.any():
        name = states.names[rows.successor[leads_nowhere.argmax()]]
        raise Refusal(
            f"state {name!r} can be entered, but has no outcomes of its own. If it ends the "
            f"episode, mark the outcomes that enter it as done, or give end_states=[{name!r}]"
        )
    unpaid = ends[rows.state] & (rows.reward != 0)
    if unpaid.any():
        raise Refusal(
            f"end state {states.names[rows.state[unpaid.argmax()]]!r} has outcomes with a reward, "
            "which would never be paid: to pay it, mark those outcomes as done instead"
        )


def _numbered(start: Any, states: Numbering) -> Any:
    """As `build_task` takes it."""
    if isinstance(start, Mapping):
        return np.bincount(states.of(list(start)), list(start.values()), len(states))
    is_label = np.ndim(start) == 0 or (isinstance(start, tuple) and start in states)
    return states.number(start) if is_label else start
