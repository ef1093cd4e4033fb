"""The cells of a table's column, as labels, numbers or flags. Nothing ambiguous is guessed."""

import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxvdbe.core.errors import Refusal

FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "x", "wahr", "vrai"), True),
    **{"ja": True, "nein": False, "oui": True, "non": False},
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "", "falsch", "faux"), False),
}
_DECIMAL = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(rf"({_DECIMAL})\s*(?:/\s*([1-9]\d*)|(%))?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '\xa0\u202f])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d+)?")


class Column(NamedTuple):
    heading: str
    cells: Sequence[Any]
    places: Sequence[str]  # of each cell, such as "line 7"

    def read(self, parse: Callable[[Any], Any]) -> list[Any]:
        """`parse` gives a cell's value, or raises a refusal that says what is wrong with it."""
        values = {}
        for cell in dict.fromkeys(self.cells):
            try:
                values[cell] = parse(cell)
            except Refusal as fault:
                place = self.places[self.cells.index(cell)]
                raise Refusal(f"{place}: {self.heading} is {cell!r}, {fault}") from None
        return [values[cell] for cell in self.cells]


def read_labels(column: Column) -> list[Any]:
    def label(cell: Any) -> Any:
        if not str(cell).strip():
            raise Refusal("but every row must give it")
        return cell

    return column.read(label)


def read_flags(column: Column) -> np.ndarray:
    def flag(cell: Any) -> bool:
        if (word := str(cell).strip().casefold()) not in FLAGS:
            raise Refusal("not true or false")
        return FLAGS[word]

    return np.array(column.read(flag))


def read_numbers(columns: dict[str, Column], usual_mark: str | None) -> dict[str, np.ndarray]:
    """With a decimal point or comma, as a fraction, or in percent.

    Whether 1.234 has decimals is told by the other numbers, or else by `usual_mark`.
    """
    texts = {
        x.strip() for column in columns.values() for x in set(column.cells) if isinstance(x, str)
    }
    clear = [text for text in texts if not _MAY_BE_THOUSANDS.fullmatch(text)]
    marks = {mark for mark in ".," if any(mark in _ungrouped(text) for text in clear)}
    decimal_mark = marks.pop() if len(marks) == 1 else usual_mark

    def number(cell: Any) -> float:
        if isinstance(cell, numbers.Real):
            return float(cell)
        text = _ungrouped(str(cell).strip().replace("\u2212", "-"))
        if not (parts := _NUMBER.fullmatch(text)):
            raise Refusal("not a number: write it plainly, as 0, -1.5 or 1/3")
        if _MAY_BE_THOUSANDS.fullmatch(text) and text[-4] != decimal_mark:
            raise Refusal("which may be in thousands or have decimals: write it as 1234 or 1.2340")
        return float(parts[1].replace(",", ".")) / (100 if parts[3] else int(parts[2] or 1))

    return {name: np.array(column.read(number)) for name, column in columns.items()}


def _ungrouped(text: str) -> str:
    """Without the marks between thousands, where they can be nothing else."""
    parts = _GROUPED.fullmatch(text)
    if not parts or _MAY_BE_THOUSANDS.fullmatch(text):
        return text
    return parts[1].replace(parts[2], "") + (parts[3] or "")
