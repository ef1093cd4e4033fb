"""Grids from text maps."""

import numpy as np

from jaxvdbe.core.checks import finite_number
from jaxvdbe.envs.base import Layout, check_size
from jaxvdbe.envs.outcomes import Outcomes, build_task
from jaxvdbe.envs.tabular import TabularTask

LEFT, DOWN, RIGHT, UP = (0, -1), (1, 0), (0, 1), (-1, 0)
LAKE_MOVES = LEFT, DOWN, RIGHT, UP
CLIFF_LAYOUT = Layout(("F" * 12,) * 3 + ("S" + "C" * 10 + "G",), (UP, RIGHT, DOWN, LEFT))
_SYNONYMS = str.maketrans(".Wsfhgcw", "F#SFHGC#")
_LEGEND = "S (start), F or . (free), H (hole), G (goal), # or W (wall) and C (cliff)"


def cliff_walking(max_steps: int = 100) -> TabularTask:
    """Sutton and Barto's 4 × 12 cliff, with the states and actions of `CliffWalking-v1`.

    A step pays -1. A fall pays -100 and leads back to the start without ending the episode.
    """
    rewards = {"F": -1.0, "G": -1.0, "C": -100.0}
    return _grid_task(CLIFF_LAYOUT, rewards, 0.0, max_steps, "cliff_walking", stops="")


def gridworld(
    text: str,
    *,
    max_steps: int | None = None,
    slip: float = 0.0,
    step_reward: float = 0.0,
    goal_reward: float = 1.0,
    hole_reward: float = 0.0,
    cliff_reward: float = -100.0,
) -> TabularTask:
    """A task from a map, with FrozenLake's states and actions (left, down, right, up).

    The letters are S (a start), F or `.` (free), H (a hole) and G (a goal), which end the episode,
    `#` or W (a wall), and C (a cliff, which leads back to the first S). A step pays the reward of
    the cell that it enters. With probability `slip` it goes to one side or the other; FrozenLake
    has 2/3. `max_steps` is twice the number of cells unless given, and at least 100.
    """
    layout = Layout(read_map(text), LAKE_MOVES)
    rewards = {
        "F": finite_number("step_reward", step_reward),
        "G": finite_number("goal_reward", goal_reward),
        "H": finite_number("hole_reward", hole_reward),
        "C": finite_number("cliff_reward", cliff_reward),
    }
    if max_steps is None:
        max_steps = max(100, 2 * layout.shape[0] * layout.shape[1])
    slip = finite_number("slip", slip, least=0, most=1)
    return _grid_task(layout, rewards, slip, max_steps, "gridworld", stops="GH#")


def read_map(text: str) -> tuple[str, ...]:
    """The rows of a map in the letters SFHG#C. White space and empty lines mean nothing."""
    if not isinstance(text, str):
        raise ValueError("a map must be text: join a list of rows with newlines")
    if text.lower().endswith(".txt"):
        raise ValueError(f"gridworld takes a map's text, not its path: Path({text!r}).read_text()")
    rows: list[str] = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        row = "".join(line.split()).translate(_SYNONYMS)
        if unknown := set(row) - set("SFHG#C"):
            column = min(map(line.index, unknown))
            raise ValueError(
                f"map line {number}, column {column + 1}: unknown letter {line[column]!r}. "
                f"The letters are {_LEGEND}"
            )
        if row and rows and len(row) != len(rows[0]):
            raise ValueError(
                f"map line {number}, column {min(len(row), len(rows[0])) + 1}: this row has "
                f"{len(row)} cells, but the first has {len(rows[0])}"
            )
        if row:
            rows.append(row)
    if not any("S" in row for row in rows):
        lines = max(1, len(text.splitlines()))
        raise ValueError(f"the map has no start: no S from line 1, column 1 to line {lines}")
    return tuple(rows)


def _grid_task(
    layout: Layout, rewards: dict[str, float], slip: float, max_steps: int, name: str, stops: str
) -> TabularTask:
    """The agent stays for ever, at no reward, in cells whose letter is in `stops`."""
    height, width = layout.shape
    check_size(height * width, 4, max_steps, outcomes=3 if slip else 1)
    letters = np.array(list("".join(layout.rows)))
    turns, chances = ([0, -1, 1], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
    state, action, turn = np.ix_(np.arange(len(letters)), np.arange(4), np.array(turns))
    down, right = np.moveaxis(np.array(layout.moves)[(action + turn) % 4], -1, 0)
    y, x = state // width + down, state % width + right
    entered = y.clip(0, height - 1) * width + x.clip(0, width - 1)
    stopped = np.isin(letters, list(stops))[state]
    entered = np.where(stopped | (letters == "#")[entered], state, entered)
    pay = np.select([letters == letter for letter in rewards], list(rewards.values()), rewards["F"])
    starts = letters == "S"
    outcomes = Outcomes(
        state,
        action,
        probability=np.array(chances),
        successor=np.where((letters == "C")[entered], starts.argmax(), entered),
        reward=np.where(stopped, 0, pay[entered]),
        terminates=stopped | np.isin(letters, ["G", "H"])[entered],
    )
    shape, start = (len(letters), 4), starts / starts.sum()
    return build_task(
        outcomes, shape=shape, start=start, max_steps=max_steps, name=name, layout=layout
    )
