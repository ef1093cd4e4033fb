"""Where does Sarsa with VDBE keep exploring on the cliff, over α and σ?"""

import numpy as np
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from output import save

import jaxvdbe as vd

ALPHAS = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
SIGMAS = np.geomspace(0.01, 100, 21)
TICKS = [-13, -30, -100, -300, -1000]

figure, tables = Figure(figsize=(11, 4.4), layout="constrained"), []
for episodes, ax in zip((400, 2000), figure.subplots(1, 2, sharey=True), strict=True):
    agent = vd.Sarsa(ALPHAS, gamma=1), vd.VDBE(SIGMAS)
    result = vd.sweep(vd.envs.cliff_walking(), *agent, episodes=episodes, seeds=200, bin=50)
    vd.plots.heat_map(result, ax, last=50, norm=SymLogNorm(1, vmin=-1100, vmax=-13))
    ax.images[0].colorbar.set_ticks(TICKS, labels=[f"−{-x}" for x in TICKS])
    ax.set_title(f"Sarsa with VDBE after {episodes:,} episodes")
    # The lowest σ from which on no setting loses 100 an episode.
    diverged = result.returns.isel(episode=-1).mean("seed") < -100
    edge = (diverged * np.arange(1, len(SIGMAS) + 1)[None]).max("sigma")
    ax.plot(
        np.repeat(edge - 0.5, 2),
        np.repeat(np.arange(len(ALPHAS) + 1) - 0.5, 2)[1:-1],
        color="#D55E00",
    )
    tables.append(edge.copy(data=SIGMAS[edge]).to_series().rename(f"lowest_sigma_{episodes}"))
figure.suptitle("Left of the line, the last 50 episodes lose more than 100 each (200 seeds)")
save("divergence_map", figure, tables[0].to_frame().join(tables[1]).reset_index())
