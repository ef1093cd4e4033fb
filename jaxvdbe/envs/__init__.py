"""Tasks: the paper's two, and the ways to make your own."""

from jaxvdbe.envs.array_files import from_npz
from jaxvdbe.envs.arrays import from_arrays
from jaxvdbe.envs.bandits import bandit_world, testbed
from jaxvdbe.envs.grids import cliff_walking, gridworld
from jaxvdbe.envs.gym import from_gymnasium
from jaxvdbe.envs.tables import from_table

__all__ = [
    "bandit_world",
    "cliff_walking",
    "from_arrays",
    "from_gymnasium",
    "from_npz",
    "from_table",
    "gridworld",
    "testbed",
]
