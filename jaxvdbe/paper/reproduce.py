"""Running, judging and drawing the whole paper."""

from pathlib import Path

from jaxvdbe.analysis.stats import to_csv
from jaxvdbe.paper import claims, figures, verdicts
from jaxvdbe.paper.experiments import BANDITS, CLIFF, LAST
from jaxvdbe.sweeps.describe import backends_of


def reproduce(folder: Path, seeds: int | None = None, file_format: str = "png") -> str:
    """Write the figures and the claims into `folder`, and return the claims' report."""
    cliff, bandits = CLIFF.run(seeds), BANDITS.run(seeds)
    judged = claims.evaluate(cliff, bandits)
    preface = (
        f"A run's score is its mean return in the last {LAST} episodes, unless stated.\n"
        f"Seeds: {seeds or CLIFF.seeds} on the cliff, {seeds or BANDITS.seeds} in the bandit world."
        "\nDifferences are paired by seed. A question mark: the interval crosses the bound."
        f"\n{backends_of([*cliff.values(), *bandits.values()])}."
    )
    report = verdicts.as_markdown(judged, preface)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "claims.md").write_text(report, encoding="utf-8")
    to_csv(verdicts.as_table(judged), folder / "claims.csv")
    for name, figure in figures.draw_all(cliff, bandits):
        figure.savefig(folder / f"{name}.{file_format}", dpi=200)
    return report
