"""Where the studies put their figures and tables."""

from pathlib import Path

import jaxvdbe as vd

FIGURES = Path(__file__).parent.parent / "figures"


def save(name, figure, table):
    """Write figures/NAME.png and figures/NAME.csv, and print the table."""
    figure.savefig(FIGURES / f"{name}.png", dpi=160)
    vd.stats.to_csv(table.round(4), FIGURES / f"{name}.csv")
    print(table.round(3).to_string(index=False, na_rep=""))


def keep_last_legend(panels):
    """Panels side by side share the legend of the last."""
    for ax in panels[:-1]:
        ax.get_legend().remove()


def log_returns(ax, ticks):
    """For returns that are all below 0 and span decades."""
    ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(1.5 * ticks[-1], 0.87 * ticks[0])
    ax.set_yticks(ticks, [f"−{-tick}" for tick in ticks])
