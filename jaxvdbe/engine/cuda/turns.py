"""Calling a printed kernel from inside a compiled JAX program, under any number of `vmap`s."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.backend import register_backend_cache

from jaxvdbe.core.settings import is_key
from jaxvdbe.core.setup import Setup
from jaxvdbe.core.structure import structure_of
from jaxvdbe.engine.cuda.cards import Card, Launch
from jaxvdbe.engine.cuda.kernel import Kernel, print_kernel
from jaxvdbe.engine.runs import Runs
from jaxvdbe.engine.tiles import BLOCK, FOREVER, run_shapes
from jaxvdbe.training.program import Program


def kernel_for(program: Program, setup: Setup) -> Kernel:
    """It depends on the setup's classes and shapes, and not on its numbers."""
    return _printed(program, structure_of(setup))


@functools.lru_cache(256)
def _printed(program: Program, structure: Any) -> Kernel:
    setup = structure.shapes()
    return print_kernel(program, setup, run_shapes(program, setup).carry)


register_backend_cache(_printed, "printed kernels")  # They hold constants of the user's code.


@functools.lru_cache(256)
def _loaded(card: Card, text: str) -> Launch:
    return card.load(text)


def advance(
    card: Card, program: Program, lanes: Runs, carry: Any, busy: Array, blocks: Array
) -> tuple[Any, Array]:
    """The carry [lane, ...] after up to `blocks` blocks of the busy lanes, and the blocks left."""
    first = lanes.first_setup()
    kernel = kernel_for(program, first)
    given = [*jax.tree.leaves(lanes.setup.with_numbers(lanes.numbers)), *kernel.constants]
    alone = [*jax.tree.leaves(first), *kernel.constants]
    inputs = [
        x if jnp.ndim(x) > jnp.ndim(one) else jnp.asarray(x)[None]
        for x, one in zip(given, alone, strict=True)
    ]
    endless = blocks >= FOREVER // BLOCK
    turns = jnp.where(endless, FOREVER, blocks * BLOCK)
    start = jnp.where(busy, turns, 0), carry
    leaves = jax.tree.leaves(start)
    call = _batchable(_loaded(card, kernel.text), kernel.scratch)
    results = call(list(map(_as_numbers, inputs)), list(map(_as_numbers, leaves)))
    left, carry = jax.tree.unflatten(jax.tree.structure(start), map(_in_type_of, leaves, results))
    taken = jnp.where(busy, turns - left, 0).max()
    return carry, blocks - (taken + BLOCK - 1) // BLOCK


def _as_numbers(array: Array) -> Array:
    return jax.random.key_data(array) if is_key(array) else array


def _in_type_of(old: Array, new: Array) -> Array:
    return jax.random.wrap_key_data(new, impl="threefry2x32") if is_key(old) else new


def _batchable(launch: Launch, scratch: tuple[Any, ...]) -> Any:
    """`call(inputs, carry)`. A `vmap` around it makes it one launch with more lanes."""

    @custom_vmap
    def call(inputs: list[Array], carry: list[Array]) -> list[Array]:
        lanes, count = len(carry[0]), len(inputs)
        numbers = [lanes, *(lanes // len(x) for x in inputs)]

        def on_stream(context: Any, results: list[Any], *arguments: Any) -> None:
            launch(context, numbers, [*arguments[:count], *results])

        spare = [jax.ShapeDtypeStruct((lanes, x.size, x.dtype.itemsize), "uint8") for x in scratch]
        in_place = {count + k: k for k in range(len(carry))}
        callback = buffer_callback(on_stream, [*carry, *spare], input_output_aliases=in_place)
        return callback(*inputs, *carry)[: len(carry)]

    @call.def_vmap
    def _(size: int, batched: Any, inputs: list[Array], carry: list[Array]) -> Any:
        def merged(x: Array, is_batched: bool) -> Array:
            x = x if is_batched else lax.broadcast(x, [size])
            return x.reshape(size * x.shape[1], *x.shape[2:])

        inputs = [
            merged(x, is_batched) if is_batched or len(x) > 1 else x
            for x, is_batched in zip(inputs, batched[0], strict=True)
        ]
        results = call(inputs, list(map(merged, carry, batched[1])))
        return [x.reshape(size, len(x) // size, *x.shape[1:]) for x in results], [True] * len(carry)

    return call
