"""From measurements to verdicts, and their report."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxvdbe.analysis.estimates import Estimate


class Check(NamedTuple):
    """A measurement, and the range in which a claim puts it. One without a range only informs."""

    what: str
    found: Estimate
    low: float = -np.inf
    high: float = np.inf

    @property
    def is_test(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    @property
    def passes(self) -> bool:
        return bool(self.low <= self.found.mean <= self.high)

    @property
    def is_clear(self) -> bool:
        """Whether the whole confidence interval lies on one side."""
        inside = self.low <= self.found.low and self.found.high <= self.high
        return bool(inside or self.found.high < self.low or self.found.low > self.high)

    @property
    def needs(self) -> str:
        if np.isfinite([self.low, self.high]).all():
            return f"{self.low:g} to {self.high:g}"
        ends = (("at least", self.low), ("at most", self.high))
        return "".join(f"{word} {end:g}" for word, end in ends if np.isfinite(end))

    @property
    def measured(self) -> str:
        _, mean, _, low, high = self.found
        return f"{mean:.1f}" + (f" [{low:.1f}, {high:.1f}]" if np.isfinite(low) else "")

    @property
    def outcome(self) -> str:
        if not self.is_test:
            return ""
        return ("yes" if self.passes else "no") + ("" if self.is_clear else "?")


class Claim(NamedTuple):
    words: str
    checks: list[Check]

    @property
    def verdict(self) -> str:
        """By the means. It says so if values within the intervals would give another."""
        tests = [check for check in self.checks if check.is_test]
        found = _verdict(check.passes for check in tests)
        kindest = _verdict(check.passes or not check.is_clear for check in tests)
        harshest = _verdict(check.passes and check.is_clear for check in tests)
        return found if kindest == harshest else f"{found}, but more seeds could change that"


def _verdict(passes: Iterable[bool]) -> str:
    outcomes = set(passes)
    return (
        "holds in part" if len(outcomes) > 1 else "holds" if True in outcomes else "does not hold"
    )


def as_markdown(claims: list[Claim], preface: str) -> str:
    """Aligned, so that it also reads well on a terminal."""
    lines = ["# The paper's twelve claims", "", preface]
    for number, claim in enumerate(claims, 1):
        rows = [("Measure", "Mean [95% interval]", "The claim needs", "Met")]
        rows += [(c.what, c.measured, c.needs, c.outcome) for c in claim.checks]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        cells = [list(map(str.ljust, row, widths)) for row in rows]
        cells.insert(1, ["-" * width for width in widths])
        lines += ["", f"## {number}. {claim.words}", "", f"Verdict: **{claim.verdict}**", ""]
        lines += [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join(lines) + "\n"


def as_table(claims: list[Claim]) -> pd.DataFrame:
    """A row for each check."""
    return pd.DataFrame(
        {"claim": number, "words": claim.words, "verdict": claim.verdict, "measure": check.what}
        | {name: round(float(getattr(check.found, name)), 3) for name in ("mean", "low", "high")}
        | {"needs_at_least": check.low, "needs_at_most": check.high, "met": check.outcome}
        for number, claim in enumerate(claims, 1)
        for check in claim.checks
    )
