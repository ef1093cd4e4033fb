"""The text of a whole kernel: its arguments, where its tables lie, and the loop of turns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax import Array, lax

from jaxvdbe.core.setup import Setup
from jaxvdbe.engine.cuda.arithmetic import PRELUDE
from jaxvdbe.engine.cuda.code import Code, Unprintable, c_type
from jaxvdbe.engine.cuda.printer import Printer
from jaxvdbe.engine.cuda.values import Home, Registers, Table, Value, of_names
from jaxvdbe.engine.graph import SHORT
from jaxvdbe.engine.tiles import FOREVER, size_in_bytes
from jaxvdbe.engine.tracing import graph_of
from jaxvdbe.training.program import Program

THREADS = 32
"""In a block: one warp, so that a few runs spread widely and a slow run holds up few others."""

_SHARED_BYTES = 48 * 1024 // THREADS
"""What one run may have of a block's shared memory."""


class Kernel(NamedTuple):
    """Its arguments are `lanes`, a `share` for each input, and pointers to all the arrays.

    The arrays are the inputs, then the leaves of the carry [lane, ...], then the scratch. The
    inputs are the setup's leaves and then the constants. Each has a leading axis, one entry of
    which serves `share` lanes in a row.
    """

    text: str
    constants: tuple[Any, ...]
    scratch: tuple[Any, ...]  # the shapes of what each run needs beside its carry


def take_turns(program: Program, setup: Setup, turns: Array, carry: Any) -> tuple[Array, Any]:
    """What a thread does: at most `turns` turns, or `FOREVER`. Also returns the turns left."""
    return lax.while_loop(
        lambda loop: (loop[0] > 0) & program.running(loop[1]),
        lambda loop: (loop[0] - (loop[0] < FOREVER), program.turn(setup, loop[1])),
        (turns, carry),
    )


def print_kernel(program: Program, setup: Any, carry: Any) -> Kernel:
    """From the shapes of one run's setup and carry. It raises `Unprintable` if it cannot."""
    turns = jax.ShapeDtypeStruct((), "int32")
    graph, _ = graph_of(lambda *xs: take_turns(program, *xs), setup, turns, carry)
    if effects := [op.name for op in graph.all_ops() if op.has_effects and not op.is_control]:
        raise Unprintable(f"the operation {effects[0]}")
    code, count = Code(), len(jax.tree.leaves(setup))
    printer = Printer(code)
    inputs = [Table(code, var.aval, changes=False) for var in graph.parameters[:count]]
    carried = [Table(code, var.aval) for var in graph.parameters[count:]]
    homes = [table if table.aval.size > SHORT else Registers(code, table.aval) for table in carried]
    printer.assign(homes, [table.now() for table in carried])
    values = [*map(_loaded_if_short, inputs), *(home.now() for home in homes)]
    with printer.owning(homes):
        results = printer.run(graph, dict(zip(graph.parameters, values, strict=True)))
        printer.assign(homes, results)
    printer.assign(carried, [home.now() for home in homes])

    inputs += printer.constants.values()
    near = _in_shared_memory([*homes, *printer.temporaries])
    scratch = [table for table in printer.temporaries if table not in near]
    return Kernel(
        text=_whole_text(code.lines, inputs, carried, scratch, near),
        constants=tuple(var.constant for var in printer.constants),
        scratch=tuple(jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in scratch),
    )


def _loaded_if_short(table: Table) -> Value:
    value = table.now()
    if value.size > SHORT:
        return value
    return of_names(table.code, table.aval, [value.entry(k) for k in range(value.size)])


def _in_shared_memory(homes: Sequence[Home]) -> list[Table]:
    """The smallest tables, as many as fit. A curve is only written to, and gains nothing there."""
    tables = [home for home in homes if isinstance(home, Table) and home.is_read]
    near, room = [], _SHARED_BYTES
    for table in sorted(tables, key=lambda table: size_in_bytes(table.aval)):
        room -= size_in_bytes(table.aval)
        if room >= 0:
            near.append(table)
    return near


def _whole_text(
    body: list[str],
    inputs: list[Table],
    carried: list[Table],
    scratch: list[Table],
    near: list[Table],
) -> str:
    arguments = ["int lanes", *(f"int {table.name}_share" for table in inputs)]
    for table in inputs + carried + scratch:
        kind = ("" if table.changes else "const ") + c_type(table.aval.dtype)
        arguments.append(f"{kind}* __restrict__ {table.name}_all")
    before, after = [], []
    for table in inputs + carried:
        name, size = table.name, table.aval.size
        row = "lane" if table.changes else f"lane / {name}_share"
        before.append(f"auto* {name}_own = {name}_all + (long long)({row}) * {size};")
        if table not in near:
            before.append(f"#define {name}(i) {name}_own[i]")
    # In scratch and in shared memory the same entry of neighbouring runs lies side by side, so
    # that a warp which goes over whole tables reads them in one piece.
    for table in scratch:
        before.append(f"#define {table.name}(i) {table.name}_all[(long long)(i) * lanes + lane]")
    for table in near:
        name, size = table.name, table.aval.size
        before.append(f"__shared__ {c_type(table.aval.dtype)} {name}_near[{size * THREADS}];")
        before.append(f"#define {name}(i) {name}_near[(i) * {THREADS} + threadIdx.x]")
        if table in carried:
            before.append(f"for (int i = 0; i < {size}; i++) {name}(i) = {name}_own[i];")
            after.append(f"for (int i = 0; i < {size}; i++) {name}_own[i] = {name}(i);")
    heading = (
        f'extern "C" __global__ void __launch_bounds__({THREADS}) run({", ".join(arguments)}) {{'
    )
    start = [
        f"const int lane = blockIdx.x * {THREADS} + threadIdx.x;",
        "if (lane >= lanes) return;",
    ]
    return "\n".join([PRELUDE, heading, *start, *before, *body, *after, "}", ""])
