"""Tasks from a table with a row for each outcome: a CSV file or a DataFrame."""

import csv
import difflib
import io
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxvdbe.core.errors import Refusal, within
from jaxvdbe.core.files import local_path, read_text
from jaxvdbe.envs.cells import FLAGS, Column, read_flags, read_labels, read_numbers
from jaxvdbe.envs.labelled import Numbering, labelled_task
from jaxvdbe.envs.outcomes import Outcomes
from jaxvdbe.envs.tabular import TabularTask

MAX_CHARACTERS = 2**27
_MOST_TITLE_LINES = 50
_SPELLINGS = {
    "state": "state s from fromstate statefrom source currentstate origin idstatefrom",
    "action": "action a act idaction",
    "next_state": "nextstate to tostate stateto successor next s' s′ state' sprime snext nexts ns "
    "s2 newstate destination target idstateto",
    "probability": "probability p prob probs pr probabilities transitionprobability",
    "reward": "reward r rewards payoff",
    "terminated": "terminated done terminal terminates isterminal isdone end ends",
    "reward_noise": "rewardnoise",
}
_MEANINGS = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
_ENDING = re.compile(r"(?i)termin|absorb|final|finish|done|(?<![a-z])(end|over|goal)")
_REQUIRED = ("state", "action", "next_state", "reward")
_NUMBERS = ("probability", "reward", "reward_noise")


def from_table(
    table: Any, *, max_steps: int, start: Any = None, end_states: Any = ()
) -> TabularTask:
    """A task from a row for each outcome.

    Args:
        table: The path of a CSV file, or a DataFrame. Its columns are `state`, `action`,
            `next_state` and `reward`, and may be `probability`, `terminated` and `reward_noise`.
            States and actions are numbers or names. An action without rows in a state is invalid.
        max_steps: The step limit of an episode.
        start: A state as the table calls it, or probabilities by state. By default it is the first
            that is no end.
        end_states: States, as the table calls them, whose entering ends the episode.
    """
    if hasattr(table, "columns"):
        return _as_task(_frame_columns(table), ".", max_steps, start, end_states)
    if not isinstance(table, str | os.PathLike):
        raise Refusal(f"table must be a CSV file's path or a DataFrame, got {type(table).__name__}")
    path = local_path(table)
    with within(path.name):
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise Refusal("save it as CSV, or pass pandas.read_excel(path)")
        columns, separator = _csv_columns(read_text(path, MAX_CHARACTERS))
        # Spreadsheets separate by semicolons just where the decimal mark is a comma.
        return _as_task(columns, None if separator == ";" else ".", max_steps, start, end_states)


def _as_task(
    columns: dict[str, Column], decimal_mark: str | None, max_steps: int, start: Any, ends: Any
) -> TabularTask:
    state, action, successor = (read_labels(columns[name]) for name in _REQUIRED[:3])
    numbers = read_numbers(
        {name: x for name, x in columns.items() if name in _NUMBERS}, decimal_mark
    )
    rows = Outcomes(
        state=state,
        action=action,
        probability=numbers.get("probability", 1.0),
        successor=successor,
        reward=numbers["reward"],
        terminates=read_flags(columns["terminated"]) if "terminated" in columns else False,
        reward_noise=numbers.get("reward_noise", 0.0),
    )
    states, actions = Numbering("state", [*state, *successor]), Numbering("action", action)
    for numbering in states, actions:
        _check_case(numbering)
    ends = () if ends is None else ends
    ends = [ends] if np.ndim(ends) == 0 and not isinstance(ends, set) else ends
    return labelled_task(
        rows, states, actions, start=start, end_states=ends, max_steps=max_steps, name="table"
    )


def _check_case(numbering: Numbering) -> None:
    seen: dict[str, str] = {}
    for name in numbering.names:
        if isinstance(name, str) and seen.setdefault(name.casefold(), name) != name:
            raise Refusal(
                f"the {numbering.kind}s {seen[name.casefold()]!r} and {name!r} differ only in "
                "letter case: spell them alike if they are one, and otherwise rename one"
            )


def _bare(heading: Any) -> str:
    return re.sub(r"\(.*\)|[\s_.#-]", "", str(heading)).replace("’", "'").casefold()


def _frame_columns(frame: Any) -> dict[str, Column]:
    if any(_bare(name) in _MEANINGS for name in frame.index.names):
        frame = frame.reset_index()
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    rows = zip(frame.index, cells, strict=True)
    return _columns(list(frame.columns), [(f"row {label}", row) for label, row in rows])


def _csv_columns(text: str) -> tuple[dict[str, Column], str]:
    """The header is the line, and the separator the character, that give the most known names."""
    lines = list(itertools.islice(io.StringIO(text), _MOST_TITLE_LINES)) or [""]

    def known_names(candidate: tuple[int, str]) -> int:
        cells = lines[candidate[0]].replace('"', "").split(candidate[1])
        return len({_MEANINGS.get(_bare(cell)) for cell in cells} - {None})

    first, separator = max(itertools.product(range(len(lines)), ",;\t| "), key=known_names)
    rest = itertools.islice(io.StringIO(text), first, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=separator != "\t")
    try:
        header = next(reader, [])
        rows = [(f"line {first + reader.line_num}", row) for row in reader if row != header]
    except csv.Error as error:
        raise Refusal(f"line {first + reader.line_num}: {error}") from None
    return _columns(header, rows), separator


def _columns(header: list[Any], rows: list[tuple[str, list[Any]]]) -> dict[str, Column]:
    """The known columns by their proper names, from rows that each come with their place."""
    meanings = [_MEANINGS.get(_bare(heading)) for heading in header]
    for name in _SPELLINGS:
        if meanings.count(name) > 1:
            both = [x for x, meaning in zip(header, meanings, strict=True) if meaning == name]
            raise Refusal(f"the columns {both} all stand for {name}: keep one")
    if missing := [name for name in _REQUIRED if name not in meanings]:
        raise Refusal(
            f"there is no column {missing[0]} among {header[:12]}: the header must name state, "
            "action, next_state and reward, and may name probability and terminated"
        )
    rows = [(place, row) for place, row in rows if any(str(cell).strip() for cell in row)]
    if not rows:
        raise Refusal("the table has a header but no rows")
    width = max(at + 1 for at, heading in enumerate(header) if str(heading).strip())
    for place, row in rows:
        if len(row) > width and any(str(cell).strip() for cell in row[width:]):
            raise Refusal(
                f"{place} has more cells than the header's {width}. If commas are decimal marks, "
                "separate the cells by semicolons. If rows have names, as from R, leave them out"
            )
        row += [""] * (width - len(row))
    places, cells = zip(*rows, strict=True)
    found = {}
    for heading, meaning, column in zip(header, meanings, zip(*cells, strict=False), strict=False):
        if meaning:
            found[meaning] = Column(str(heading), column, places)
        else:
            _check_can_be_ignored(heading, column, meanings)
    return found


def _check_can_be_ignored(heading: Any, cells: Sequence[Any], meanings: list[Any]) -> None:
    """Notes and row numbers can. A column that may be a missing one under another name cannot."""
    absent = [word for word, name in _MEANINGS.items() if name not in meanings and len(word) > 3]
    near = difflib.get_close_matches(_bare(heading), absent, n=1, cutoff=0.8)
    words = {str(cell).strip().casefold() for cell in set(cells)}
    holds_flags = words <= FLAGS.keys() and any(FLAGS[word] for word in words) and words != {"1"}
    is_row_number = not _bare(heading) or _bare(heading).startswith("unnamed")
    looks_like_ends = _ENDING.search(str(heading)) or (holds_flags and not is_row_number)
    may_mark_ends = "terminated" not in meanings and looks_like_ends
    if near or may_mark_ends:
        meant = _MEANINGS[near[0]] if near else "terminated"
        raise Refusal(
            f"unknown column {heading!r}: name it {meant} if it is that, or else remove it"
        )
