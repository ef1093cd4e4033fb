"""Reading a map as people draw it: as text, as a spreadsheet's cells, or as a list of rows."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.blanks import BLANK, MapRow, as_rectangle

_LETTERS = {letter: letter for letter in "SFHG#C"} | {".": "F", "W": "#"}
_MEANINGS = "S (start), F or . (free), H (hole), G (goal), # or W (wall) and C (cliff)"


def read_map(drawing: Any, legend: Mapping[Any, str] | None = None) -> tuple[str, ...]:
    """The rows of a map in the letters SFHG#C."""
    legend = _checked_legend(legend)
    lines = _cells_by_line(drawing, legend)
    rows = _translated(lines, legend)
    if not any("S" in row.cells for row in rows):
        raise Refusal(f"the map has no start: no S from line 1, column 1 to line {len(rows) or 1}")
    rows = as_rectangle(
        rows, said_to_be_cells=bool(legend.get(BLANK)), separated=isinstance(lines[0], list)
    )
    return tuple(row.cells.replace(BLANK, legend.get(BLANK, "F")) for row in rows)


def _checked_legend(legend: Any) -> dict[str, str]:
    if not isinstance(legend, Mapping | None):
        raise Refusal(f'legend must map your characters to ours, as {{"X": "#"}}, got {legend!r}')
    checked = {}
    for theirs, ours in (legend or {}).items():
        if str(ours).upper() not in (*_LETTERS, ""):
            raise Refusal(f"legend maps {theirs!r} to {ours!r}, but our letters are {_MEANINGS}")
        checked[_as_text(theirs)] = _LETTERS.get(str(ours).upper(), "")
    return checked


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode("latin-1")
    is_whole = not isinstance(cell, str) and hasattr(cell, "__float__") and cell % 1 == 0
    return str(int(cell)) if is_whole else str(cell).strip() or BLANK


def _cells_by_line(drawing: Any, legend: dict[str, str]) -> list[Any]:
    """Each line as a string with a character for each cell, or as a list of cells."""
    if isinstance(drawing, PurePath) or str(drawing)[-4:].lower() in (".txt", ".csv"):
        raise Refusal(f"gridworld takes a map's text, not its path: Path('{drawing}').read_text()")
    if isinstance(drawing, str):
        lines = drawing.removeprefix("\ufeff").splitlines()
        return _split(_dedented(lines) if lines[:1] == [""] else lines, legend)
    if hasattr(drawing, "columns"):
        if any(isinstance(name, str) for name in drawing.columns):
            raise Refusal(
                "this frame's header may be the map's first row: read it with header=None"
            )
        drawing = drawing.astype(object).where(drawing.notna(), "").to_numpy()
    rows: list[Any] = list(drawing) if isinstance(drawing, Iterable) else [None]
    if all(isinstance(row, str | bytes) for row in rows):
        lines = [row if isinstance(row, str) else _as_text(row) for row in rows]
        return _split([line.rstrip("\r\n") for line in lines], legend)
    if not all(isinstance(row, Iterable) for row in rows):
        raise Refusal(f"a map must be text or a list of rows, got {type(drawing).__name__}")
    return [[_as_text(cell) for cell in row] for row in rows]


def _dedented(lines: list[str]) -> list[str]:
    """Text that starts with a line break is in triple quotes, and indented like its program."""
    margin = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    return [line[margin:] for line in lines]


def _split(lines: list[str], legend: dict[str, str]) -> list[Any]:
    filled = [line for line in lines if line.strip()]
    for separator in ",;\t":
        if separator not in legend and 2 * sum(separator in x for x in filled) > len(filled):
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            cells = [[_as_text(cell) for cell in row] for row in rows]
            if any(len(row) - row.count(BLANK) > 1 for row in cells) or not _has_words(cells):
                return cells
            lines = ["".join(row).strip() for row in cells]  # One column, which holds whole rows.
    if any(len(key) > 1 for key in legend):
        return [line.split() for line in lines]
    return [re.sub(r"\s", BLANK, line) for line in lines]


def _has_words(rows: list[list[str]]) -> bool:
    return any(len(cell) > 1 for row in rows for cell in row)


def _translated(lines: list[Any], legend: dict[str, str]) -> list[MapRow]:
    used = set().union(*lines)
    # The legend's keys match in either case, unless the map has them just as they are written.
    any_case = {key.upper(): letter for key, letter in legend.items() if key not in used}
    letters = {
        cell: legend[cell] if cell in legend else (_LETTERS | any_case)[cell.upper()]
        for cell in used
        if cell in legend or cell.upper() in _LETTERS | any_case
    } | {BLANK: "" if legend.get(BLANK) == "" else BLANK}
    if unknown := used - letters.keys():
        raise _unknown_letters(lines, unknown)
    return [MapRow(n, "".join(map(letters.__getitem__, line))) for n, line in enumerate(lines, 1)]


def _unknown_letters(lines: list[Any], unknown: set[str]) -> Refusal:
    filled = [(n, line) for n, line in enumerate(lines, 1) if set(line) - {BLANK}]
    faulty = [(n, line) for n, line in filled if unknown & set(line)]
    number, line = faulty[0]
    column = min(line.index(cell) for cell in unknown & set(line))
    place = f"map line {number}, column {column + 1}: unknown letter {line[column]!r}"
    stands_out = len(faulty) == 1 or len(line) != len(filled[-1][1])
    may_be_header = stands_out and number == filled[0][0] and len(filled) > 1
    header = f" If line {number} is a header or a title, remove it." if may_be_header else ""
    example = ", ".join(f'"{cell}": "#"' for cell in sorted(unknown)[:6])
    return Refusal(
        f"{place}.{header} The letters are {_MEANINGS}. "
        f'Map others to these with a legend, as in legend={{{example}}}, or to "" to drop them'
    )
