"""Making a write wait for the reads of the table that it overwrites.

XLA copies a table unless it can see that those reads come first. Mostly it can, since what is
written is computed from them. For the other reads, a write of nothing is put in between.
"""

from collections.abc import Iterable
from typing import Any

from jaxvdbe.core.settings import is_key
from jaxvdbe.engine.graph import SHORT, Op, Var
from jaxvdbe.engine.xla.indexing import Indexer
from jaxvdbe.engine.xla.scalars import is_short, split


class Ordering:
    def __init__(self, indexer: Indexer) -> None:
        self.indexer = indexer
        self.follows: dict[Var, set[Op]] = {}  # the reads that a variable is computed from
        self.reads: list[tuple[Any, Op, Any]] = []  # a table, an operation, and what it gave

    def note(self, op: Op, arrays: Iterable[Any], results: list[Any]) -> None:
        """Take note of an operation that has run, and of the arrays that it only read."""
        follows = self._before(op.uses())
        short = [x for var, x in zip(op.outputs, results, strict=True) if is_short(var.aval)]
        if short and op.name != "cond":  # The operations in its branches have been noted.
            for table in filter(_is_table, arrays):
                self.reads.append((table, op, short[0]))
                follows |= {op}
        for k, output in enumerate(op.outputs):
            branches = op.blocks if op.name == "cond" else []
            from_branches = [*op.inputs, *(branch.results[k] for branch in branches)]
            self.follows[output] = self._before(from_branches) if branches else follows

    def ready_for(self, op: Op, table: Any) -> Any:
        """The table, in a form that `op` can overwrite only after all reads of it so far."""
        if not _is_table(table):
            return table
        reads = {by: x for read, by, x in self.reads if read is table}
        if reads.keys() <= self._before(op.uses()):
            return table
        # The write of nothing is now the first, so it must wait for every read.
        return self.indexer.after(table, [entry for x in reads.values() for entry in split(x).flat])

    def _before(self, variables: Iterable[Var]) -> set[Op]:
        return set().union(*(self.follows.get(var, ()) for var in variables))


def _is_table(array: Any) -> bool:
    return getattr(array, "size", 1) > SHORT and not is_key(array)
