"""Printing the statistics of a store."""

import itertools
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from jaxvdbe.analysis import stats
from jaxvdbe.analysis.results import pairs, shown
from jaxvdbe.core.errors import Refusal

_TABLES = {
    "settings": ("Mean return over seeds, with its 95% interval", stats.summary),
    "best": ("Best setting: chosen on half of the seeds, scored on the rest", stats.best),
    "worst": ("Worst case over the grid", stats.worst_case),
}
_FIGURES = ("mean", "difference", "se", "low", "high", "iqm")


def print_summary(
    store: Path, table: str | None, *, csv: bool, last: int | None, against: str | None
) -> None:
    results, scored = pairs(store), "all episodes" if last is None else f"last {last} episodes"
    if against is not None:
        title = f"Paired differences from {against} ({scored})"
        tables = {title: stats.compare(results, _setting(against), last=last)}
    else:
        one_seed = results[0].sizes["seed"] < 2
        default = ["settings"] if csv else [x for x in _TABLES if not (x == "best" and one_seed)]
        tables = {
            _TABLES[name][0] + f" ({scored})" * (name != "settings"): _TABLES[name][1](
                results, last=last
            )
            for name in ([table] if table else default)
        }
    for title, rows in tables.items():
        sys.stdout.write(stats.to_csv(rows) or "" if csv else f"{title}\n\n{_as_text(rows)}\n\n")


def _setting(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for part in text.split(","):
        name, _, value = map(str.strip, part.partition("="))
        try:
            found[name] = value if name in ("learner", "strategy") else float(value)
        except ValueError:
            raise Refusal(f'write a setting as "strategy=vdbe, sigma=1", not {text!r}') from None
    return found


def _as_text(table: pd.DataFrame) -> str:
    settings = list(itertools.takewhile(lambda name: name != "seeds", table))

    def cell(value: Any, name: str) -> str:
        if not isinstance(value, float):
            return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
        digits = 2 if name == "se" else 5 if name in _FIGURES else 4
        return "" if pd.isna(value) else shown(value) if name in settings else f"{value:.{digits}g}"

    columns = [[name, *(cell(value, name) for value in table[name])] for name in table]
    align = [str.rjust if table[name].dtype.kind in "iuf" else str.ljust for name in table]
    padded = []
    for column, justify in zip(columns, align, strict=True):
        width = max(map(len, column))
        padded.append([justify(entry, width) for entry in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
