"""Grids from text maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxvdbe.core.checks import finite_number, flag
from jaxvdbe.core.errors import Refusal
from jaxvdbe.envs.base import Layout, check_size
from jaxvdbe.envs.maps import read_map
from jaxvdbe.envs.outcomes import Outcomes, build_task
from jaxvdbe.envs.tabular import TabularTask, with_origin

LEFT, DOWN, RIGHT, UP = (0, -1), (1, 0), (0, 1), (-1, 0)
LAKE_MOVES = LEFT, DOWN, RIGHT, UP
CLIFF_LAYOUT = Layout(("F" * 12,) * 3 + ("S" + "C" * 10 + "G",), (UP, RIGHT, DOWN, LEFT))


def cliff_walking(max_steps: int = 100) -> TabularTask:
    """Sutton and Barto's 4 × 12 cliff, with the states and actions of `CliffWalking-v1`.

    A step pays -1. A fall pays -100 and leads back to the start without ending the episode.
    """
    rewards = {"F": -1.0, "G": -1.0, "C": -100.0}
    return _grid_task(CLIFF_LAYOUT, rewards, 0.0, max_steps, "cliff_walking", stops="")


def gridworld(
    text: Any,
    *,
    legend: Mapping[Any, str] | None = None,
    max_steps: int | None = None,
    slip: float = 0.0,
    step_reward: float = 0.0,
    goal_reward: float = 1.0,
    hole_reward: float = 0.0,
    cliff_reward: float = -100.0,
    needs_goal: bool = True,
) -> TabularTask:
    """A task from a map, with FrozenLake's states and actions (left, down, right, up).

    The letters are S (a start), F or `.` (free), H (a hole) and G (a goal), which end the episode,
    `#` or W (a wall), and C (a cliff, which leads back to the first S). A step pays the reward of
    the cell that it enters. With probability `slip` it goes to one side or the other; FrozenLake
    has 2/3. `max_steps` is twice the number of cells unless given, and at least 100.

    The map is text, or a list of rows. `legend` maps its own characters to those letters. One in
    which no goal can be reached is refused, unless `needs_goal` is false.
    """
    layout = Layout(read_map(text, legend), LAKE_MOVES)
    given = {"step": step_reward, "goal": goal_reward, "hole": hole_reward, "cliff": cliff_reward}
    pays = {f"{kind}_reward": finite_number(f"{kind}_reward", x) for kind, x in given.items()}
    rewards = dict(zip("FGHC", pays.values(), strict=True))
    if max_steps is None:
        max_steps = max(100, 2 * layout.shape[0] * layout.shape[1])
    slip = finite_number("slip", slip, least=0, most=1)
    task = _grid_task(layout, rewards, slip, max_steps, "gridworld", stops="GH#")
    if flag("needs_goal", needs_goal):
        _check_goal(layout)
    return with_origin(task, slip=slip, **pays)


def _check_goal(layout: Layout) -> None:
    """A goal out of reach is most often a letter that its author meant otherwise."""
    from scipy import ndimage

    letters = _letters(layout).reshape(layout.shape)
    rooms, _ = ndimage.label(np.isin(letters, ["S", "F", "G"]))
    if np.intersect1d(rooms[letters == "S"], rooms[letters == "G"]).size:
        return
    reason = "walls (#), holes (H) or cliffs (C) shut every G off from the start"
    raise Refusal(
        f"no goal can be reached: {reason if (letters == 'G').any() else 'the map has no G'}. If a "
        'letter means something else in this map, say so as in legend={"F": "G", "C": "."}. If '
        "that is what you want, give needs_goal=False"
    )


def _letters(layout: Layout) -> np.ndarray:
    return np.array(list("".join(layout.rows)))


def _grid_task(
    layout: Layout, rewards: dict[str, float], slip: float, max_steps: int, name: str, stops: str
) -> TabularTask:
    """The agent stays for ever, at no reward, in cells whose letter is in `stops`."""
    height, width = layout.shape
    check_size(height * width, 4, max_steps, outcomes=3 if slip else 1)
    letters = _letters(layout)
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
