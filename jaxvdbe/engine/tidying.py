"""Passes over a graph that prepare its tables for being changed in place."""

from collections.abc import Sequence

from jaxvdbe.engine.graph import SHORT, Block, Op, Var


def tidy(graph: Block) -> None:
    """Drop what nothing needs, put reads before writes, and link each table's versions."""
    _prune(graph)
    for block in graph, *(inner for op in graph.all_ops() for inner in op.blocks):
        if not any(op.has_effects for op in block.ops):
            block.ops = _reads_first(block.ops)
    _link_versions(graph)


def _prune(block: Block) -> None:
    """Drop the operations, and the results of branches, that nothing needs."""
    needed, kept = set(block.results), []
    for op in reversed(block.ops):
        if not (op.has_effects or needed.intersection(op.outputs)):
            continue
        if op.is_control and op.name == "cond":
            wanted = [k for k, output in enumerate(op.outputs) if output in needed]
            op.outputs = [op.outputs[k] for k in wanted]
            for branch in op.blocks:
                branch.results = [branch.results[k] for k in wanted]
        for inner in op.blocks:
            _prune(inner)
        needed |= op.uses()
        kept.append(op)
    block.ops = kept[::-1]


def _link_versions(block: Block) -> None:
    for op in block.ops:
        for inner in op.blocks:
            _link_versions(inner)
        if op.is_scatter:
            op.outputs[0].earlier = op.inputs[0]
        elif op.is_control and op.name == "cond":
            _link_branches(op)
        elif op.is_control:
            body = op.blocks[1]
            for k, output in enumerate(op.outputs):
                if body.results[k].origin_in(body) is body.parameters[k]:
                    output.earlier = op.inputs[k]


def _link_branches(cond: Op) -> None:
    """A table that a branch writes to, or else one that it passes on, lives on in the output."""
    taken: set[Var] = set()
    for k, output in enumerate(cond.outputs):
        written: list[Var] = []
        passed: list[Var] = []
        for branch in cond.blocks:
            result = branch.results[k]
            origin = result.origin_in(branch)
            if output.aval.shape and origin.block not in (branch, None) and origin not in taken:
                (passed if origin is result else written).append(origin)
        if written or passed:
            output.earlier = (written + passed)[0]
            taken.add(output.earlier)


def _reads_first(ops: Sequence[Op]) -> list[Op]:
    """An order in which each write to a table comes as late as it can."""
    ordered: list[Op] = []
    uses = {op: op.uses() for op in ops}
    while ops:
        waiting: list[Op] = []
        not_made: set[Var] = set()
        for op in ops:
            makes_table = any(var.aval.size > SHORT for var in op.outputs)
            if (makes_table and (op.is_control or op.is_scatter)) or not_made & uses[op]:
                waiting.append(op)
                not_made.update(op.outputs)
            else:
                ordered.append(op)
        ordered += waiting[:1]
        ops = waiting[1:]
    return ordered
