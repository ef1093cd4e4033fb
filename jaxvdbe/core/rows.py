"""Operations on one state's row of action values. Shapes are [action] unless stated."""

import chex
import jax.numpy as jnp
from jax import Array


def highest(q: Array, valid: Array) -> Array:
    """The maximum over valid actions, a scalar."""
    return jnp.where(valid, q, -jnp.inf).max()


def normalised(weights: Array) -> Array:
    """`weights / sum(weights)`."""
    weights = weights.astype(float)
    return weights * (1 / weights.sum())


def greedy(q: Array, valid: Array) -> Array:
    """Probabilities that are uniform over the valid actions of exactly the highest value."""
    chex.assert_equal_shape([q, valid])
    return normalised(valid & (q == highest(q, valid)))


def logits(q: Array, valid: Array, beta: Array) -> Array:
    """`β (Q - max Q)`, and -∞ for invalid actions. Subtracting first keeps a large β finite."""
    chex.assert_equal_shape([q, valid])
    gaps = jnp.where(valid, q - highest(q, valid), 0)
    return jnp.where(valid, beta * gaps, -jnp.inf)


def softmax(q: Array, valid: Array, beta: Array) -> Array:
    """Probabilities proportional to `exp(β Q)` over the valid actions."""
    return normalised(jnp.exp(logits(q, valid, beta)))


def sample(weights: Array, uniform: Array) -> Array:
    """Draw an index in proportion to `weights`, from one uniform number in [0, 1).

    It descends a tree of partial sums and never enters a branch of weight 0, so rounding
    cannot select an impossible action. Weights that are all 0, or NaN, give -1.
    """
    weights = jnp.asarray(weights)
    padding = (1 << (len(weights) - 1).bit_length()) - len(weights)
    level = jnp.concatenate([weights, jnp.zeros(padding, weights.dtype)]) if padding else weights
    tree = []
    while half := len(level) // 2:
        tree.append((level[:half], level[half:]))
        level = level[:half] + level[half:]
    index, rest = jnp.int32(0), uniform * level[0]
    for lefts, rights in reversed(tree):
        left = lefts[index]
        go_right = (rest >= left) & (rights[index] > 0)
        rest = jnp.where(go_right, rest - left, rest)
        index = jnp.where(go_right, index + len(lefts), index)
    return jnp.where(level[0] > 0, index, -1)
