"""Printing a graph as C statements, with its tables changed in place.

A table is overwritten only where nothing will read its old entries again. Otherwise it is copied
first, which is slower and as right.
"""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxvdbe.engine.access import access_of
from jaxvdbe.engine.cuda import arithmetic, entries, moves, reductions
from jaxvdbe.engine.cuda.code import Code, Unprintable, literal
from jaxvdbe.engine.cuda.values import Home, Registers, Table, Value, of_names
from jaxvdbe.engine.graph import SHORT, Block, Op, Var

Known = dict[Var, Value]

# A long array is stored if one entry takes more operations than the first of these and several
# operations go over it, or if it takes more than the second.
_COST_TO_SHARE, _COST_TO_STORE = 12, 64
_RULES = moves.RULES | reductions.RULES
_NO_CHANGE = ("copy", "name", "optimization_barrier")
_RUNNING = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}


class Printer:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.temporaries: list[Table] = []
        self.constants: dict[Var, Table] = {}  # those that are passed to the kernel as arrays
        self.owned: set[Table] = set()  # the tables that the current block may overwrite

    def run(self, block: Block, known: Known) -> list[Value]:
        """Print the block's operations, and return its results."""
        ops = block.ops
        uses = [op.uses() for op in ops]
        last_use = {var: k for k, used in enumerate([*uses, block.results]) for var in used}
        sweeps = collections.Counter(
            var for op, used in zip(ops, uses, strict=True) if not access_of(op) for var in used
        )
        for k, op in enumerate(ops):
            operands = self._look_up(op.inputs, known)
            if op.is_control or op.is_scatter:
                later = [known[var] for var, last in last_use.items() if last > k and var in known]
                results = self._write(op, operands, known, later)
            else:
                results = self._compute(op, operands)
            for var, value in zip(op.outputs, results, strict=True):
                known[var] = (
                    self._settled(value, var.aval, sweeps[var]) if var in last_use else value
                )
        return self._look_up(block.results, known)

    def assign(self, homes: Sequence[Home], values: Sequence[Value]) -> None:
        """Store each value in its home, all at once. Tables of one size share one loop."""
        pairs = [(home, x) for home, x in zip(homes, values, strict=True) if x.table is not home]
        overwritten = {home for home, _ in pairs}
        by_size = collections.defaultdict(list)
        for home, value in pairs:
            if any(table in overwritten and not aligned for table, aligned in value.reads.items()):
                value = self._copy(value, home.aval).now()
            by_size[value.size].append((home, value))
        for size, group in by_size.items():
            for position in self.code.count(size):
                names = [value.entry(position) for _, value in group]
                for (home, _), entry in zip(group, names, strict=True):
                    home.store(position, entry)

    @contextlib.contextmanager
    def owning(self, homes: Iterable[Home]) -> Iterator[None]:
        outer, self.owned = self.owned, {home for home in homes if isinstance(home, Table)}
        yield
        self.owned = outer

    def _look_up(self, variables: Iterable[Var], known: Known) -> list[Value]:
        return [known[var] if var.block else self._constant(var) for var in variables]

    def _constant(self, var: Var) -> Value:
        if isinstance(var.constant, np.ndarray) and var.aval.size <= SHORT:
            literals = [literal(x, var.aval.dtype) for x in var.constant.flat]
            return of_names(self.code, var.aval, literals)
        if isinstance(var.constant, jax.core.Tracer) or hasattr(var.aval, "inner_aval"):
            raise Unprintable("a traced or mutable array that is no field of the class")
        if var not in self.constants:
            self.constants[var] = Table(self.code, var.aval, changes=False)
        return self.constants[var].now()

    def _new_home(self, aval: Any) -> Home:
        if aval.size <= SHORT:
            return Registers(self.code, aval)
        self.temporaries.append(table := Table(self.code, aval))
        self.owned.add(table)
        return table

    def _copy(self, value: Value, aval: Any) -> Home:
        self.assign([home := self._new_home(aval)], [value])
        return home

    def _settled(self, value: Value, aval: Any, sweeps: int) -> Value:
        """The value in the form in which later operations will use it."""
        if aval.size <= SHORT:
            return of_names(self.code, aval, [value.entry(k) for k in range(aval.size)])
        # A part of a table is stored, or the whole would have to be copied before a write.
        is_part = any(table.aval.size > aval.size for table in value.reads)
        if is_part or value.cost > (_COST_TO_SHARE if sweeps > 1 else _COST_TO_STORE):
            return self._copy(value, aval).now()
        return value

    def _claim(self, value: Value, aval: Any, still_needed: Iterable[Value]) -> Home:
        """A home that holds the value and may be overwritten: its own, if that is free."""
        table = value.table
        if table in self.owned and not any(table in other.reads for other in still_needed):
            return table
        return self._copy(value, aval)

    def _compute(self, op: Op, operands: list[Value]) -> list[Value]:
        code, avals = self.code, [var.aval for var in op.outputs]
        if op.name in _NO_CHANGE or _keeps_its_type(op):
            return operands
        if access := access_of(op):
            return [entries.read(code, avals[0], access, operands)]
        if op.name in _RUNNING:
            parameters = _understood(op, self._running)
            return [self._running(_RUNNING[op.name], avals[0], operands[0], **parameters)]
        if (rule := _RULES.get(op.name)) is None:
            return [entries.entrywise(code, op, operands)]
        if op.equation.primitive.multiple_results:
            return rule(code, avals, *operands, **_understood(op, rule))
        return [rule(code, avals[0], *operands, **_understood(op, rule))]

    def _running(self, name: str, aval: Any, x: Value, *, axis: int, reverse: bool) -> Value:
        """A cumulative sum, product, maximum or minimum."""
        code, home, length = self.code, self._new_home(aval), aval.shape[axis]
        lines = (*aval.shape[:axis], 1, *aval.shape[axis + 1 :])
        for line in code.count(aval.size // max(length, 1)):
            at, total = (
                code.unflat(line, lines),
                code.variable(x.dtype, reductions.neutral(name, x.dtype)),
            )
            for k in code.count(length):
                at[axis] = code.total((k, -1), (length - 1, 1)) if reverse else k
                entry = arithmetic.apply(
                    code, name, x.dtype, code.declare(x.dtype, total), x.at(at)
                )
                code.line(f"{total} = {entry};")
                home.store(code.flat(at, aval.shape), entry)
        return home.now()

    def _write(
        self, op: Op, operands: list[Value], known: Known, later: list[Value]
    ) -> list[Value]:
        """An operation that can change tables. `later` are the values that are needed after it."""
        if op.is_scatter:
            homes = [self._scatter(op, operands, known, later)]
        elif op.name == "cond":
            homes = self._branches(op, operands[0], known, later)
        else:
            homes = self._loop(op, operands, known, later)
        return _contents(homes, op.outputs)

    def _scatter(self, op: Op, operands: list[Value], known: Known, later: list[Value]) -> Home:
        code, access, values = self.code, access_of(op), operands[2]
        home = self._claim(operands[0], op.outputs[0].aval, later + operands[1:])
        if not values.size:
            return home
        if access is None:
            raise Unprintable(f"this form of the operation {op.name}")
        for k in code.count(values.size):
            batch, within = access.locate(code.unflat(k, values.shape))
            corner, inside = entries.window_start(code, access, operands, batch)
            position = code.total((corner, 1), (code.flat(within, access.shape), 1))
            entry = values.entry(k)
            with code.braces(f"if ({'true' if access.clamps else inside})"):
                for combine in op.blocks:
                    pair = zip(combine.parameters, (home.now().entry(position), entry), strict=True)
                    given = {var: of_names(code, var.aval, [name]) for var, name in pair}
                    entry = self.run(combine, known | given)[0].entry(0)
                home.store(position, entry)
        return home

    def _branches(self, op: Op, index: Value, known: Known, later: list[Value]) -> list[Home]:
        homes, inside, used = [], dict(known), [var for var in op.uses() if var.block]
        for output in op.outputs:
            if output.earlier is None or output.aval.size <= SHORT:
                homes.append(self._new_home(output.aval))
                continue
            others = [known[var] for var in used if var is not output.earlier]
            homes.append(self._claim(known[output.earlier], output.aval, later + others))
            (inside[output.earlier],) = _contents(homes[-1:], [output])
        which = index.entry(0)
        for number, branch in enumerate(op.blocks):
            test = f"if ({which} == {number})" if number + 1 < len(op.blocks) else ""
            with self.code.braces(f"else {test}" if number else test), self.owning(homes):
                self.assign(homes, self.run(branch, dict(inside)))
        return homes

    def _loop(self, op: Op, starts: list[Value], known: Known, later: list[Value]) -> list[Home]:
        (test, body), homes = op.blocks, []
        fixed = [known[var] for var in test.from_outside() | body.from_outside() if var.block]
        for k, output in enumerate(op.outputs):
            others = later + fixed + starts[:k] + starts[k + 1 :]
            homes.append(self._claim(starts[k], output.aval, others))
        with self.code.braces("while (true)"):
            carry = _contents(homes, op.outputs)
            with self.owning([]):
                (goes_on,) = self.run(test, known | dict(zip(test.parameters, carry, strict=True)))
            self.code.line(f"if (!{goes_on.entry(0)}) break;")
            with self.owning(homes):
                given = known | dict(zip(body.parameters, carry, strict=True))
                self.assign(homes, self.run(body, given))
        return homes


def _contents(homes: Sequence[Home], variables: Sequence[Var]) -> list[Value]:
    """What the homes hold now, in the shapes of the variables."""
    pairs = zip(homes, variables, strict=True)
    return [moves.reshaped(home.code, var.aval, home.now()) for home, var in pairs]


def _keeps_its_type(op: Op) -> bool:
    is_conversion = op.name == "convert_element_type"
    return is_conversion and op.inputs[0].aval.dtype == op.outputs[0].aval.dtype


def _understood(op: Op, rule: Any) -> dict[str, Any]:
    if (parameters := op.parameters_for(rule)) is None:
        raise Unprintable(f"this form of the operation {op.name}")
    return parameters
