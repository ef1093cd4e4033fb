"""A maze whose wall moves: Sutton and Barto's blocking maze, with a cost for each step."""

import jax.numpy as jnp

import jaxvdbe as vd


class ChangingMaze(vd.Environment):
    """6 × 9 cells. After `change` episodes, the gap in the wall moves from right to left."""

    change: int = 200
    states, actions, max_steps = 54, 4, 200

    def init(self, noise):
        return {"cell": 0, "episode": 0}

    def reset(self, state, noise):
        return {"cell": 48, "episode": state["episode"] + 1}

    def step(self, state, action, noise):
        y = jnp.clip(state["cell"] // 9 + jnp.array([0, 1, 0, -1])[action], 0, 5)
        x = jnp.clip(state["cell"] % 9 + jnp.array([-1, 0, 1, 0])[action], 0, 8)
        gap = jnp.where(state["episode"] <= self.change, 8, 0)
        cell = jnp.where((y == 3) & (x != gap), state["cell"], 9 * y + x)
        return state | {"cell": cell}, -1.0, cell == 8

    def observe(self, state):
        return state["cell"]
