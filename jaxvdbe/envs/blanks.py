"""Whether the blanks in a map are free cells, or only lay its letters out."""

import collections
import re
from typing import NamedTuple

from jaxvdbe.core.errors import Refusal

BLANK = " "
_IF_SPACES_ARE_CELLS = 'If spaces are free cells, say so with legend={" ": "."}'


class MapRow(NamedTuple):
    line: int  # counted from 1
    cells: str  # one of the letters SFHG#C for each, or `BLANK`


def as_rectangle(rows: list[MapRow], *, said_to_be_cells: bool, separated: bool) -> list[MapRow]:
    """Rows of one width, with only those blanks that are cells.

    `separated` says that the blanks are a spreadsheet's empty cells, and not spaces.
    """
    has_empty_cells = separated and any(BLANK in row.cells.strip() for row in rows)
    if said_to_be_cells or (has_empty_cells and not _has_free_letters(rows)):
        return _as_drawn(rows)
    if (closed_up := _without_separators(rows)) is not None:
        _check_widths(closed_up)
        return closed_up
    _check_spaces_are_cells(rows)
    return _as_drawn(rows)


def _without_separators(rows: list[MapRow]) -> list[MapRow] | None:
    """The rows less their blanks, if those only lay the letters out. None if they are cells."""
    filled = [row for row in rows if row.cells.strip()]
    closed_up = [row._replace(cells=row.cells.replace(BLANK, "")) for row in filled]
    has_free_letters = _has_free_letters(rows)
    if not has_free_letters and _is_rectangle(rows) and any(x.cells.isspace() for x in rows):
        return None  # A whole row of spaces has been drawn.
    if not any(BLANK in row.cells.rstrip() for row in filled):
        is_field = _is_rectangle(filled) and not _is_rectangle(closed_up)
        return None if is_field else closed_up
    if len({_columns_of(row.cells.rstrip()) for row in filled}) == 1:
        if not has_free_letters and any(BLANK * 2 in row.cells.strip() for row in filled):
            raise Refusal(
                "this map's spaces may be free cells, or may only separate its letters. "
                f"{_IF_SPACES_ARE_CELLS}, and otherwise remove them"
            )
        return closed_up
    is_only_indented = len({_columns_of(row.cells.strip()) for row in filled}) == 1
    return (
        closed_up if is_only_indented and has_free_letters and not _is_rectangle(filled) else None
    )


def _has_free_letters(rows: list[MapRow]) -> bool:
    return any("F" in row.cells for row in rows)


def _columns_of(cells: str) -> str:
    """Where its letters stand."""
    return re.sub(r"\S", "x", cells)


def _is_rectangle(rows: list[MapRow]) -> bool:
    return len({len(row.cells) for row in rows if row.cells}) == 1


def _check_spaces_are_cells(rows: list[MapRow]) -> None:
    """A map with letters for its free cells, and rows of uneven length, has a slip of the hand."""
    if _has_free_letters(rows) and not _is_rectangle(rows):
        filled = [row for row in rows if row.cells.strip()]
        _check_widths([row._replace(cells=row.cells.replace(BLANK, "")) for row in filled])
        raise Refusal(
            "this map's letters do not stand in the same columns in every row, so its spaces may "
            f"be cells. {_IF_SPACES_ARE_CELLS}, and otherwise line the letters up"
        )


def _as_drawn(rows: list[MapRow]) -> list[MapRow]:
    """With blanks as cells. Those that an editor has cut from the ends of lines are put back."""
    while not rows[0].cells:
        rows = rows[1:]
    while not rows[-1].cells:
        rows = rows[:-1]
    if _is_rectangle(rows):  # Nothing was cut, so an empty line is no row.
        rows = [row for row in rows if row.cells]
    width = max(len(row.cells) for row in rows)
    return _inside_its_walls([row._replace(cells=row.cells.ljust(width)) for row in rows])


def _inside_its_walls(rows: list[MapRow]) -> list[MapRow]:
    """Blank margins around a walled map are no cells."""
    filled = [row for row in rows if row.cells.strip()]
    left = min(len(row.cells) - len(row.cells.lstrip()) for row in filled)
    right = max(len(row.cells.rstrip()) for row in filled)
    inside = [row._replace(cells=row.cells[left:right]) for row in filled]
    sides = "".join(row.cells[0] + row.cells[-1] for row in inside)
    return inside if set(sides + inside[0].cells + inside[-1].cells) == {"#"} else rows


def _check_widths(rows: list[MapRow]) -> None:
    ((width, _),) = collections.Counter(len(row.cells) for row in rows).most_common(1)
    for row in rows:
        if len(row.cells) != width:
            hint = ". If it is a header, remove it" if row is rows[0] else ""
            raise Refusal(
                f"map line {row.line}, column {min(len(row.cells), width) + 1}: this row has "
                f"{len(row.cells)} cells, but others have {width}{hint}"
            )
