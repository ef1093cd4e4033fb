"""A rewritten step computes what the plain one does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxvdbe.engine.tracing import graph_of
from jaxvdbe.engine.xla import compiling
from jaxvdbe.engine.xla.rewriting import for_lanes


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
@pytest.mark.slow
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
        return written, b.at[0].set(5, mode="clip") * 2, shared, shared, b, jnp.float32(0)

    def maybe(active, tables):
        return lax.cond(active, update, lambda same: same, tables)

    tables = (*jnp.arange(150.0).reshape(5, 30), jnp.float32(4))
    found = for_lanes(maybe, jnp.bool(active), tables, never=jnp.bool(False))
    jax.tree.map(np.testing.assert_array_equal, found, update(tables) if active else tables)


def test_an_index_past_the_largest_int32_reads_the_last_entry():
    table, far = jnp.arange(30), jnp.uint32(3_000_000_000)
    assert for_lanes(lambda t, i: t[i], table, far, never=jnp.bool(False)) == 29


def test_a_rule_applies_only_if_it_knows_every_parameter():
    (op,) = graph_of(lambda x: lax.cumsum(x, reverse=True), jnp.ones(3))[0].ops
    assert op.parameters_for(lambda *, axis, reverse: None) == {"axis": 0, "reverse": True}
    assert op.parameters_for(lambda *, axis: None) is None


def test_mutable_arrays_keep_their_meaning():
    def counted(x):
        total = jax.new_ref(x)

        def add():
            total[...] += 10

        lax.cond(x > 0, add, lambda: None)
        return total[...]

    found = [for_lanes(counted, jnp.int32(x), never=jnp.bool(False)) for x in (-1, 1)]
    assert found == [-1, 11]


def test_an_option_that_xla_refuses_is_left_out(monkeypatch):
    assert compiling._are_accepted() and not compiling._are_accepted(("xla_no_such_option", 1))
    known = compiling.compiler_options()
    monkeypatch.setattr(
        compiling, "_are_accepted", lambda *options: 512 not in dict(options).values()
    )
    assert compiling.compiler_options() == {name: x for name, x in known.items() if x != 512}
