"""A task as a sparse matrix, and what its graph says about where an agent can stay or get to."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxvdbe.envs.tabular import TabularTask


class Model(NamedTuple):
    """Masks over pairs are shaped [state, action]."""

    onward: sparse.csr_array  # [state · action, state], without the outcomes that terminate
    reward: np.ndarray  # [state, action], the mean
    valid: np.ndarray
    may_end: np.ndarray

    @classmethod
    def of(cls, task: TabularTask) -> "Model":
        probability, ends = np.asarray(task.probability, float), np.asarray(task.terminates)
        state, action, _ = at = np.nonzero(probability * ~ends)
        entries = probability[at], (state * task.actions + action, np.asarray(task.successor)[at])
        onward = sparse.csr_array(entries, shape=(task.states * task.actions, task.states))
        terms = probability * np.asarray(task.reward, float)
        # A fair bet must have a mean of exactly 0, or repeating it would seem to pay for ever.
        reward = np.where(abs(terms.sum(-1)) > 1e-14 * abs(terms).sum(-1), terms.sum(-1), 0)
        return cls(onward, reward, np.asarray(task.valid_actions), (probability * ends).any(-1))

    def expected(self, values: np.ndarray) -> np.ndarray:
        """E[V(s') | s, a], with 0 after termination."""
        return (self.onward @ values).reshape(self.reward.shape)

    def staying_in(self, states: np.ndarray) -> np.ndarray:
        """The valid pairs of `states` that never lead to another state."""
        return self.valid & states[:, None] & (self.expected(~states) == 0)

    def graph(self, pairs: np.ndarray) -> sparse.csr_array:
        """The edges [state, state] that `pairs` may take."""
        (chosen,) = pairs.ravel().nonzero()
        edges, states = self.onward[chosen].tocoo(), len(pairs)
        origins = chosen[edges.row] // pairs.shape[1]
        return sparse.csr_array((edges.data, (origins, edges.col)), shape=(states, states))

    def can_reach(self, targets: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The states from which `pairs` may lead to one of `targets`."""
        if not targets.any():
            return targets
        backwards, sources = self.graph(pairs).T, np.flatnonzero(targets)
        return np.isfinite(csgraph.dijkstra(backwards, indices=sources, min_only=True))

    def looping(self, pairs: np.ndarray) -> np.ndarray:
        """Those of `pairs` that an agent who takes only `pairs` can take again and again."""
        pairs, edges = pairs & ~self.may_end, self.onward.tocoo()
        while True:
            _, component = csgraph.connected_components(self.graph(pairs), connection="strong")
            leaving = edges.row[component[edges.row // pairs.shape[1]] != component[edges.col]]
            if not pairs.flat[leaving].any():
                return pairs
            pairs.flat[leaving] = False

    def can_settle(self) -> np.ndarray:
        """The states from which an agent can be sure to terminate, or to loop at no reward."""
        resting = self.looping(self.valid & (self.reward == 0)).any(1)
        states = np.ones(len(self.valid), bool)
        while True:
            pairs = self.staying_in(states)
            reaching = self.can_reach(resting | (pairs & self.may_end).any(1), pairs)
            if np.array_equal(reaching, states):
                return states
            states = reaching
