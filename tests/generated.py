"""Classes as users might write them, drawn at random: indexing, scatters, loops, branches, types.

A *statement* is a function from a dict of tables and a list of integers to a new dict. Floats stay
small whole numbers, so that any order of a sum gives exactly the same result.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxvdbe as vd

SHAPES = [(3,), (2, 3), (20,), (6, 4), (3, 20), (4, 2, 3), (150, 4)]
TYPES = ["float32", "float32", "int32", "int32", "uint32", "int8", "uint8", "int16"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def tame(x, dtype):
    return (x.astype(jnp.int32) % 23 - 5).astype(dtype)


def an_index(rng):
    """Often in range, sometimes negative or far outside, and of any type."""
    which, span, shift = rng.integers(4), pick(rng, [3, 4, 9, 30]), pick(rng, [0, 0, 2, 7])
    dtype = pick(rng, ["int32", "int32", "int32", "uint32", "int16", "uint8"])
    return lambda numbers: (numbers[which] % span - shift).astype(dtype)


def a_place(rng, shape):
    """What goes between the brackets."""
    i, j = an_index(rng), an_index(rng)
    places = [
        lambda n: i(n),
        lambda n: (*[i(n)] * (len(shape) - 1), j(n)),
        lambda n: (*[i(n)] * (len(shape) - 1), j(n)),
        lambda n: (..., j(n)),
        lambda n: jnp.stack([i(n), i(n) + 1]),
        lambda n: slice(1, None, 2),
        lambda n: -1,
    ]
    return pick(rng, places)


WHOLE = [
    lambda x, i: x[::-1],
    lambda x, i: x.at[:].multiply(2),
    lambda x, i: lax.broadcast_in_dim(x, x.shape[::-1], range(x.ndim)[::-1]).reshape(x.shape),
    lambda x, i: jnp.searchsorted(jnp.arange(-4.0, 20, 3), x.astype(float)),
    lambda x, i: x.cumsum(-1),
    lambda x, i: lax.cummax(x, 0, reverse=True),
    lambda x, i: jnp.roll(x, i.astype(jnp.int32), 0),
    lambda x, i: x.T.reshape(x.shape),
    lambda x, i: x - x.max(-1, keepdims=True),
    lambda x, i: x.argmax(0)[None] + 0 * x,
    lambda x, i: jnp.where(x > x.ravel()[i], x * x, -x),
    lambda x, i: jnp.pad(x, 1)[(slice(2, None),) * x.ndim],
    lambda x, i: jnp.concatenate([x[1:], x[:1]]),
    lambda x, i: jnp.stack([*x][::-1]) if len(x) < 9 else jnp.tile(x[:10].T, len(x) // 10).T,
    lambda x, i: x.astype(jnp.int32) // (i.astype(jnp.int32) - 1),
    lambda x, i: x.astype(jnp.int32) << i.astype(jnp.int32) >> 1,
    lambda x, i: (x.astype(float) @ x.astype(float).reshape(-1, x.shape[-1])[0])[..., None] + 0 * x,
    lambda x, i: jnp.take_along_axis(x, abs(x.astype(jnp.int32)) % 4, -1, mode="clip"),
    lambda x, i: jnp.round(x.astype(float) / 4) ** 2 + jnp.sign(x),
    lambda x, i: lax.dynamic_update_slice(x, x[:2] + 1, [i] * x.ndim),
    lambda x, i: lax.map(lambda row: row + row.sum().astype(x.dtype), x),
    lambda x, i: jax.random.randint(jax.random.fold_in(jax.random.key(1), i), x.shape, 0, 9),
]


def a_value(rng, tables):
    """One number, read from some table."""
    name = pick(rng, list(tables))
    place, i = a_place(rng, tables[name].shape), an_index(rng)
    readers = [
        lambda x, n: x[place(n)].sum(),
        lambda x, n: x[place(n)].max(),
        lambda x, n: x.at[place(n)].get(mode="fill", fill_value=7).min(),
        lambda x, n: x.at[place(n)].get(mode="clip").argmin(),
        lambda x, n: lax.dynamic_slice_in_dim(x, i(n), 2).ravel()[-1],
        lambda x, n: (x > 3).sum(),
    ]
    read = pick(rng, readers)
    return lambda t, n: read(t[name], n).astype(jnp.int32) + n[0] % 5


def a_write(rng, tables):
    name, value = pick(rng, list(tables)), a_value(rng, tables)
    place, dtype = a_place(rng, tables[name].shape), tables[name].dtype
    how = pick(rng, ["set", "set", "add", "subtract", "multiply", "min", "max", "apply"])
    mode = pick(rng, [None, None, "clip", "drop"])

    def write(t, n):
        given = tame(value(t, n), dtype)
        given = {"apply": lambda x: 3 - x, "multiply": jnp.sign(given)}.get(how, given)
        return t | {name: getattr(t[name].at[place(n)], how)(given, mode=mode)}

    return write


def a_rewrite(rng, tables):
    name, change, i = pick(rng, list(tables)), pick(rng, WHOLE), an_index(rng)
    return lambda t, n: t | {name: tame(change(t[name], i(n)), t[name].dtype)}


def a_late_read(rng, tables):
    """Reads the old tables after a write, at a place that only the new ones tell."""
    write, value, again = a_write(rng, tables), a_value(rng, tables), a_write(rng, tables)

    def statement(t, n):
        new = write(t, n)
        return again(new, [value(t, [value(new, n)] * 4), *n[1:]])

    return statement


def a_swap(rng, tables):
    return lambda t, n: t | {"a": t["twin"], "twin": t["a"]}


def a_control(rng, tables, depth):
    first, second = (statements(rng, tables, rng.integers(1, 3), depth - 1) for _ in range(2))
    value, reverse = a_value(rng, tables), bool(rng.integers(2))

    def shifted(n, k):
        return [x + k for x in n]

    def scanned(t, n):
        def body(t, k):
            return first(t, shifted(n, k)), value(t, n)

        t, seen = lax.scan(body, t, jnp.arange(3), reverse=reverse)
        return second(t, shifted(n, seen[0] - seen[2]))

    def until(t, n):
        def body(loop):
            return loop[0] + 1, first(loop[1], shifted(n, loop[0]))

        return lax.while_loop(lambda x: (x[0] < 4) & (value(x[1], n) % 3 > 0), body, (0, t))[1]

    forms = [
        lambda t, n: lax.cond(value(t, n) % 2 == 0, first, lambda t, n: t, t, n),
        lambda t, n: lax.cond(n[1] % 3 == 0, lambda: first(t, n), lambda: second(t, n)),
        lambda t, n: lax.switch(n[2] % 5 - 1, [first, lambda t, n: t, second], t, n),
        lambda t, n: lax.fori_loop(0, 2, lambda k, t: first(t, shifted(n, k)), t),
        lambda t, n: lax.fori_loop(0, n[3] % 3, lambda k, t: first(t, shifted(n, k)), t),
        scanned,
        until,
    ]
    return pick(rng, forms)


def statements(rng, tables, count, depth):
    def one():
        if depth and rng.random() < 0.4:
            return a_control(rng, tables, depth)
        return pick(rng, [a_write] * 5 + [a_rewrite] * 3 + [a_late_read, a_swap])(rng, tables)

    drawn = [one() for _ in range(count)]

    def in_order(t, n):
        for statement in drawn:
            t = statement(t, n)
        return t

    return in_order


def generated_setup(seed):
    """An environment, a learner and a strategy, of which one keeps tables by generated code."""
    rng = np.random.default_rng(seed)
    tables = {
        name: rng.integers(0, 9, pick(rng, SHAPES)).astype(pick(rng, TYPES)) for name in "abc"
    }
    tables["twin"] = tables["a"][::-1].copy()
    code = statements(rng, tables, count=5, depth=2)

    def changed(t, uniform):
        bits = (uniform * 2**24).astype(jnp.int32)
        return code(t, [bits >> shift & 63 for shift in (0, 6, 12, 18)])

    class Task(vd.Environment):
        states, actions, max_steps = 3, 2, 4

        def init(self, noise):
            return 0, tables if seed % 3 == 0 else None

        def reset(self, state, noise):
            return 0, state[1]

        def step(self, state, action, noise):
            cell, own = state
            return (cell + action, own and changed(own, noise.uniform())), -1.0, cell + action == 2

        def observe(self, state):
            return state[0]

    class Learner(vd.Learner):
        def init(self, env):
            return tables

        def row(self, values, env, state):
            return values["b"].ravel()[:2].astype(float)

        def update(self, values, env, lesson):
            return vd.Update(changed(values, lesson.transition.coin), 0.0)

    class Strategy(vd.EpsilonGreedy):
        def init(self, states, actions):
            return tables

        def update(self, memory, lesson, change):
            return changed(memory, lesson.transition.coin)

    learner = Learner() if seed % 3 == 1 else vd.Sarsa(0.5, 1.0)
    return Task(), learner, (Strategy if seed % 3 == 2 else vd.EpsilonGreedy)(0.5)
