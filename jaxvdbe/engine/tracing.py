"""From a function in plain JAX to its graph.

Calls are opened, a `scan` becomes a `while`, and what is computed twice is computed once.
"""

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvdbe.core.settings import is_key, is_traced
from jaxvdbe.engine import stand_ins
from jaxvdbe.engine.graph import SHORT, Block, Op, Var, signature
from jaxvdbe.engine.tidying import tidy

_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call", "closed_call"), "call_jaxpr"),
}


def graph_of(
    function: Callable[..., Any], *arguments: Any, keep_maps: bool = False, quiet: bool = False
) -> tuple[Block, Any]:
    """The graph of `function` over the leaves of `arguments`, and the tree of its results.

    `keep_maps` leaves a `scan` without a carry as it is, with its body as its block. `quiet` drops
    what `jax.debug` would print.
    """
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    graph = _Tracer(keep_maps, quiet).block(jaxpr, [], ChainMap())
    tidy(graph)
    return graph, jax.tree.structure(results)


class _Scope(NamedTuple):
    block: Block
    computed: ChainMap  # from a signature to its results, in this block and those around it


class _Tracer:
    def __init__(self, keep_maps: bool, quiet: bool) -> None:
        self.keep_maps, self.quiet = keep_maps, quiet
        self.constants: dict[Any, Var] = {}

    def block(self, jaxpr: Any, given: Sequence[Var], computed: ChainMap) -> Block:
        """A jaxpr whose first inputs are `given`. The others become the block's parameters."""
        block = Block()
        inputs = getattr(jaxpr, "jaxpr", jaxpr).invars
        block.parameters = [Var(variable.aval, block) for variable in inputs[len(given) :]]
        scope = _Scope(block, computed.new_child())
        block.results = self.inline(jaxpr, [*given, *block.parameters], scope)
        return block

    def inline(self, jaxpr: Any, inputs: Sequence[Var], scope: _Scope) -> list[Var]:
        constants, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=True):
            known[variable] = self.constant(value, variable.aval)

        def look_up(atoms: Sequence[Any]) -> list[Var]:
            return [self.constant(x.val, x.aval) if hasattr(x, "val") else known[x] for x in atoms]

        for equation in jaxpr.eqns:
            outputs = self.add(equation, look_up(equation.invars), scope)
            known.update(zip(equation.outvars, outputs, strict=True))
        return look_up(jaxpr.outvars)

    def constant(self, value: Any, aval: Any) -> Var:
        name: Any = id(value)
        if not (is_traced(value) or is_key(aval) or _is_mutable(aval)) and aval.size <= SHORT:
            value = np.asarray(value, aval.dtype)
            name = aval.dtype, aval.shape, value.tobytes()
        return self.constants.setdefault(name, Var(aval, constant=value))

    def add(self, equation: Any, inputs: list[Var], scope: _Scope) -> list[Var]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.inline(params[_CALLS[name]], inputs, scope)
        if self.quiet and name.startswith("debug_"):
            return []
        if name == "stop_gradient":
            return inputs
        outputs = [Var(variable.aval, scope.block) for variable in equation.outvars]
        op = Op(equation, inputs, outputs)
        if not any(_is_mutable(var.aval) for var in inputs + outputs):
            if (stand_in := self.open(op, scope)) is not None:
                return stand_in
            if not (op.has_effects or op.is_control or op.is_scatter):
                earlier = scope.computed.setdefault(signature(equation, inputs), outputs)
                if earlier is not outputs:
                    return earlier
        scope.block.ops.append(op)
        return outputs

    def open(self, op: Op, scope: _Scope) -> list[Var] | None:
        """Give the operation its blocks, or return the results of others that stand in for it."""
        params, inputs, computed = op.equation.params, op.inputs, scope.computed
        if op.name == "cond" and op.parameters_for(_known_cond) is not None:
            op.blocks = [self.block(branch, inputs[1:], computed) for branch in params["branches"]]
            op.inputs = inputs[:1]
        elif op.name == "while" and op.parameters_for(_known_while) is not None:
            first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            test = self.block(params["cond_jaxpr"], inputs[:first], computed)
            op.blocks = test, self.block(params["body_jaxpr"], inputs[first:second], computed)
            op.inputs = inputs[second:]
        elif op.is_scatter and params["update_jaxpr"] is not None and not params["update_consts"]:
            op.blocks = [self.block(params["update_jaxpr"], [], computed)]
        elif op.name == "dynamic_update_slice" and not params:
            return self.stand_in(stand_ins.as_scatter, op, scope) if inputs[2:] else inputs[1:2]
        elif op.name == "scan" and params["length"]:
            return self.open_scan(op, scope)
        elif op.name == "call_hi_primitive" and _has_only_arrays(op):
            # JAX itself knows this one in simpler terms. `jnp.searchsorted` is an example.
            simpler = functools.partial(op.equation.primitive.to_lojax, **params)
            return self.inline(jax.make_jaxpr(simpler)(*op.shapes()), inputs, scope)
        elif op.name in stand_ins.RANDOM and _draws_as_usual(op):
            return self.stand_in(stand_ins.RANDOM[op.name], op, scope)
        return None

    def open_scan(self, op: Op, scope: _Scope) -> list[Var] | None:
        params = op.equation.params
        if op.parameters_for(stand_ins.as_while) is None:
            return None
        fixed, carried = stand_ins.scan_counts(op.equation.invars, params)
        if self.keep_maps and not carried and not op.has_effects:
            op.blocks = [self.block(params["jaxpr"], op.inputs[:fixed], scope.computed)]
            op.inputs = op.inputs[fixed:]
            return None
        outputs = self.stand_in(stand_ins.as_while, op, scope)
        scope.block.ops[-1].counted = True
        return outputs

    def stand_in(self, rule: Callable[..., Any], op: Op, scope: _Scope) -> list[Var] | None:
        if (parameters := op.parameters_for(rule)) is None:
            return None
        jaxpr = jax.make_jaxpr(functools.partial(rule, **parameters))(*op.shapes())
        return self.inline(jaxpr, op.inputs, scope)


def _draws_as_usual(op: Op) -> bool:
    """Whether a primitive of `jax.random` has the default kind of key and the default settings."""
    with op.equation.ctx.manager:
        is_default = jax.config.jax_threefry_partitionable
    one_stream = op.equation.params.get("num_streams", 1) == 1
    same_rank = len({var.aval.ndim for var in op.inputs}) == 1
    kinds = {str(var.aval.dtype) for var in op.inputs + op.outputs if is_key(var.aval)}
    return is_default and one_stream and same_rank and kinds == {"key<fry>"}


def _has_only_arrays(op: Op) -> bool:
    return all(isinstance(var.aval, jax.core.ShapedArray) for var in op.inputs + op.outputs)


def _is_mutable(aval: Any) -> bool:
    """Whether it is a `jax.Ref`. What touches one keeps its order, and is left to JAX."""
    return hasattr(aval, "inner_aval")


def _known_cond(*, branches: Any) -> None:
    """Names the parameters of "cond" that are understood."""


def _known_while(*, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int) -> None:
    """Names the parameters of "while" that are understood."""
