"""A strategy of one's own, which maze.toml names."""

import jax.numpy as jnp

import jaxvdbe as vd


class CountBased(vd.Mixture):
    """ε(s) = 1 / (1 + visits of s)^power."""

    power: float = vd.hyper(vd.POSITIVE, default=0.5)

    def init(self, states, actions):
        return jnp.zeros(states, int)

    def exploration(self, visits, view):
        return (1.0 + visits[view.state]) ** -self.power

    def update(self, visits, lesson, change):
        return visits.at[lesson.transition.state].add(1)
