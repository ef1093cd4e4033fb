"""The commands."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from jaxvdbe.cli import process

app = typer.Typer(
    help="Study exploration in tabular reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Format(enum.StrEnum):
    png = "png"
    svg = "svg"
    pdf = "pdf"


class BackendName(enum.StrEnum):
    auto = "auto"
    cuda = "cuda"
    xla = "xla"


class Table(enum.StrEnum):
    settings = "settings"
    best = "best"
    worst = "worst"


SweepFile = Annotated[Path, typer.Argument(metavar="FILE", help="A sweep file in TOML.")]
Store = Annotated[Path, typer.Argument(metavar="STORE", help="A store that `run` wrote.")]
FileFormat = Annotated[Format, typer.Option("--format", help="Of the figures.")]
Last = Annotated[int | None, typer.Option(help="Score the last N episodes.", metavar="N")]


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="The folder for figures and claims.")] = Path(
        "reproduction"
    ),
    seeds: Annotated[int | None, typer.Option(help="Fewer seeds, for a quick look.")] = None,
    file_format: FileFormat = Format.png,
) -> None:
    """Run both experiments of Tokic and Palm (2011), draw them, and judge twelve claims."""
    out = process.writable_folder(out)
    process.cache_programs()
    from jaxvdbe.paper.reproduce import reproduce

    print(reproduce(out, seeds, file_format))
    print(f"The figures and claims are in {out}")


@app.command()
def run(
    file: SweepFile,
    out: Annotated[Path, typer.Option(metavar="STORE", help="The Zarr store to write.")],
    workers: Annotated[int | None, typer.Option(help="By default one per core or GPU.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Send the work to a Dask cluster.")
    ] = None,
    backend: Annotated[BackendName, typer.Option(help="Insist on one.")] = BackendName.auto,
) -> None:
    """Run a sweep file into a store. The same command goes on after an interruption."""
    from jaxvdbe.cli import cluster
    from jaxvdbe.sweeps.files import sweep_file

    plans = sweep_file.read(file).plans()
    out = process.writable_folder(out)
    process.cache_programs()
    with cluster.connected(scheduler) as (executor, threads):
        from jaxvdbe.sweeps.api import run_plans
        from jaxvdbe.sweeps.describe import backends_of

        workers = threads if workers is None else workers
        results = run_plans(plans, workers, out, executor, backend=backend)
    print(backends_of(results.values()))
    print(f"{out} holds {sum(plan.runs for plan in plans):,} runs")


@app.command()
def summary(
    store: Store,
    csv: Annotated[bool, typer.Option("--csv", help="Print one table as CSV.")] = False,
    table: Annotated[Table | None, typer.Option(help="Print just this table.")] = None,
    last: Last = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="SETTING", help='Compare all with one: "strategy=vdbe, sigma=1".'),
    ] = None,
) -> None:
    """Print each setting's statistics, and each pair's best setting and worst case."""
    from jaxvdbe.cli import tables

    tables.print_summary(store, table, csv=csv, last=last, against=against)


@app.command()
def plot(
    store: Store,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the figures.")],
    file_format: FileFormat = Format.png,
    last: Last = None,
    smooth: Annotated[int, typer.Option(min=1, help="Average N points of a curve.")] = 1,
) -> None:
    """Draw every plot that a store's results allow."""
    out = process.writable_folder(out)
    from jaxvdbe.cli import gallery

    for name, figure in gallery.draw_all(store, last, smooth):
        out.mkdir(parents=True, exist_ok=True)
        figure.savefig(path := out / f"{name}.{file_format}", dpi=150)
        print(path)


@app.command()
def tune(
    file: SweepFile,
    over: Annotated[list[str] | None, typer.Option(help="A parameter to tune; repeatable.")] = None,
    runs: Annotated[int | None, typer.Option(help="The budget for each pair.")] = None,
    seed: int | None = None,
) -> None:
    """Tune the parameters of each pair in a sweep file. Options override its [tune] table."""
    from jaxvdbe.cli import tuning
    from jaxvdbe.sweeps.files import sweep_file

    given = {"over": over, "runs": runs, "seed": seed}
    options = {name: value for name, value in given.items() if value is not None}
    jobs = tuning.prepare(sweep_file.read(file), options)
    process.cache_programs()
    for job in jobs:
        print(tuning.report(job))


def main() -> None:
    with process.plain_messages():
        app(prog_name="jaxvdbe")
