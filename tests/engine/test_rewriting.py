"""A rewritten step computes what the plain one does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.random import threefry_2x32
from jaxvdbe.lanes import for_lanes, update_if
from scipy import stats
from support import KEY

from jaxvdbe.core.noise import Noise, sweep_words, threefry
from jaxvdbe.training.inputs import seed_words


def many_operations(table, i):
    """`i` may be negative or out of range."""
    row, j = table[i], jnp.abs(i) % 2
    pair = jnp.stack([row, row[::-1]])
    return (
        (row.sum(), row.max(), row.min(), (row > 0).any(), (row > 0).all(), (row > 0).sum()),
        (row.argmax(), row.argmin(), row.cumsum(), lax.cumsum(row, reverse=True), jnp.sort(row)),
        (pair.sum(0), pair.max(1), pair.T, pair.reshape(-1, 2), pair[:, 1:], pair.cumsum(1)),
        (row @ row, pair @ row, row @ pair.T, pair @ pair.T, jax.nn.softmax(row), row.std()),
        (table[i, j], table[:, j], table[jnp.stack([i, j])], row[j], (2 * row)[i], table.sum()),
        (table.at[i, j].set(7), table.at[i].add(row), (2 * row).at[i].add(1), table.at[i].max(0)),
        (table.at[:, j].set(1), table.at[i].set(0, mode="clip"), jnp.take(row, i, fill_value=9)),
        lax.while_loop(lambda x: x.sum() < 50, lambda x: x + jnp.abs(row) + 1, row),
        lax.cond(i > 0, jnp.sin, jnp.cos, row),
    )


@pytest.mark.parametrize("shape", [(2, 3), (7, 4), (3, 37)])
def test_rewriting_keeps_the_meaning(shape):
    tables = np.random.default_rng(0).normal(size=(5, *shape)).astype(np.float32).round(1)
    tables[1, 1, 1] = np.nan
    indices = np.int32([0, 1, -1, 50, -50])

    def rewritten(table, i):
        return for_lanes(many_operations, table, i, never=i > 99)

    def same(found, wanted):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, wanted)

    plain = jax.jit(many_operations)
    wanted = [plain(table, i) for table, i in zip(tables, indices, strict=True)]
    found = jax.device_get(jax.jit(jax.vmap(rewritten))(tables, indices))
    for lane in range(5):
        same(jax.tree.map(lambda x, lane=lane: x[lane], found), wanted[lane])
    same(jax.jit(rewritten)(tables[3], indices[3]), wanted[3])


@pytest.mark.parametrize("active", [True, False])
def test_a_conditional_update(active):
    def update(tables):
        a, b, c, _, _, _ = tables
        written, shared = a.at[1].set(9).at[2].add(1), c + 1
        return (written, b.at[0].set(5, mode="clip") * 2, shared, shared, b, 0.0), written.sum()

    tables = (*jnp.arange(15.0).reshape(5, 3), jnp.float32(4))
    found, extra = update_if(jnp.bool(active), update, tables)
    jax.tree.map(np.testing.assert_array_equal, found, update(tables)[0] if active else tables)
    assert not active or extra == 12


def test_the_generator_is_threefry():
    words = np.random.default_rng(0).integers(2**32, size=(4, 1), dtype=np.uint32)
    found = np.ravel(threefry(words[:2], words[2], words[3]))
    np.testing.assert_array_equal(found, threefry_2x32(words[:2, 0], words[2:, 0]))


def test_a_million_seeds_have_distinct_keys_that_are_those_of_jax():
    seeds = np.arange(10**6, dtype=np.uint32)
    first, second = sweep_words(seeds)
    assert len(np.unique(first.astype(np.uint64) << 32 | second)) == len(seeds)
    np.testing.assert_array_equal(seed_words(KEY, seeds[-9:]), (first[-9:], second[-9:]))


def test_noise_has_the_right_distributions_and_independent_streams():
    def draws(episode, age):
        noise = Noise((jnp.uint32(1), jnp.uint32(2)), episode, age)
        return noise.uniform(), noise.normal(1), jax.random.uniform(noise.key)

    samples = np.array(jax.jit(jax.vmap(draws))(*np.indices((200, 200)).reshape(2, -1)))
    for sample, name in zip(samples, ["uniform", "norm", "uniform"], strict=True):
        assert stats.kstest(sample, name).pvalue > 1e-3
    assert (abs(np.corrcoef(samples) - np.eye(3)) < 4 / 200).all()
