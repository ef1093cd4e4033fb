"""All the Python that a user's code can reach: its methods, closures, globals and modules.

Looking at these takes a hundredth of the time of tracing them, and tells when a trace is due.
"""

import dis
import functools
import gc
import hashlib
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvdbe.core.hashing import hash_of_arrays

_MOST_OBJECTS = 20_000
_PURE_LIBRARIES = {
    *("jax", "jaxlib", "jaxvdbe", "chex", "optax", "numpy", "scipy", "builtins", "math", "abc"),
    *("collections", "dataclasses", "enum", "functools", "itertools", "operator", "typing"),
    *("_functools", "_operator", "_collections", "ml_dtypes"),
}
"""What these compute depends on their arguments alone, apart from the names below."""

_IMPURE_NAMES = {
    *("open", "input", "eval", "exec", "globals", "vars", "getattr", "__import__", "__dict__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "memmap", "io", "config", "next"),
}
_SHOWN_BY_REPR = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, bytearray, range, slice),
    *(np.dtype, np.ufunc, types.GenericAlias, types.UnionType),
)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Reach(NamedTuple):
    digest: str  # changes whenever anything that was seen does
    is_complete: bool  # False if the code may also read what cannot be seen, such as a file
    has_tracers: bool  # whether it holds a value that JAX is tracing just now
    modules: list[types.ModuleType]  # the user's own
    arrays: list[np.ndarray]


def reach_of(tree: Any) -> Reach:
    """From the classes and the static fields of a pytree. Its leaves play no part."""
    return reach_from(_static_parts(jax.tree.structure(tree)))


def reach_from(roots: Iterable[Any]) -> Reach:
    walk = _Walk()
    walk.visit_all(roots)
    modules = list(walk.modules.values())
    arrays = [value for _, value in walk.seen.values() if type(value) is np.ndarray]
    return Reach(walk.digest.hexdigest()[:32], walk.is_complete, walk.has_tracers, modules, arrays)


def _static_parts(structure: Any) -> Iterator[Any]:
    if node := structure.node_data():
        yield node
        for child in structure.children():
            yield from _static_parts(child)


@functools.cache
def _is_users(module_name: str | None) -> bool:
    """Whether a module is one that people edit, and not an installed library."""
    package = (module_name or "").partition(".")[0]
    if package in _PURE_LIBRARIES or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    return package == "__main__" or not (file.startswith(_INSTALLED) or "site-packages" in file)


class _Walk:
    def __init__(self) -> None:
        self.digest, self.is_complete, self.has_tracers = hashlib.sha256(), True, False
        self.seen: dict[int, tuple[int, Any]] = {}  # It holds each object, so no id is used twice.
        self.names: set[str] = set()  # of the globals and attributes that the user's code reads
        self.modules: dict[str, types.ModuleType] = {}
        self.used_modules: list[types.ModuleType] = []

    def visit_all(self, roots: Iterable[Any]) -> None:
        waiting, done = list(roots), set()
        while waiting:
            while waiting and len(self.seen) < _MOST_OBJECTS:
                waiting += self.visit(waiting.pop())
            if waiting:
                self.give_up()
                return
            # Of a module, only the attributes that some function names can matter.
            for module in self.used_modules:
                for name in sorted(self.names & vars(module).keys()):
                    if (module, name) not in done:
                        done.add((module, name))
                        waiting += [name, vars(module)[name]]
        self.is_complete &= not self.names & _IMPURE_NAMES

    def note(self, *facts: Any) -> list[Any]:
        self.digest.update(repr(facts).encode())
        return []

    def give_up(self) -> list[Any]:
        self.is_complete = False
        return self.note(uuid.uuid4())

    def visit(self, value: Any) -> list[Any]:
        """Note what the value holds by itself, and return the values that it leads to."""
        if isinstance(value, _SHOWN_BY_REPR):
            return self.note(value)
        if id(value) in self.seen:
            return self.note("again", self.seen[id(value)][0])
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, jax.core.Tracer):
            self.has_tracers = True
            return self.give_up()
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return [value.tolist()] if value.dtype == object else self.note(hash_of_arrays(value))
        if isinstance(value, types.ModuleType):
            self.used_modules += [value] if self.belongs_to_user(value.__name__) else []
            return self.note(value.__name__)
        if isinstance(value, type):
            return self.visit_class(value)
        if isinstance(value, types.FunctionType):
            return self.visit_function(value)
        if isinstance(value, types.CodeType):
            self.names.update(value.co_names)
            return [value.co_code, *value.co_names, *value.co_consts]
        return self.visit_object(value)

    def belongs_to_user(self, module_name: str | None) -> bool:
        """Also keeps the user's module, or notes that a library may have a state of its own."""
        if not _is_users(module_name):
            is_pure = str(module_name).partition(".")[0] in _PURE_LIBRARIES
            self.is_complete &= is_pure and not str(module_name).startswith("numpy.random")
            return False
        if module_name in sys.modules:
            self.modules[module_name] = sys.modules[module_name]
        return True

    def visit_class(self, kind: type) -> list[Any]:
        self.note(kind.__module__, kind.__qualname__)
        if not self.belongs_to_user(kind.__module__):
            return []
        members = {name: x for name, x in vars(kind).items() if not _is_bookkeeping(name, x)}
        return [*kind.__bases__, members]

    def visit_function(self, function: types.FunctionType) -> list[Any]:
        self.note(function.__qualname__)
        own = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if not self.belongs_to_user(function.__globals__.get("__name__")):
            # What a library made for the user, such as an optimiser, holds the user's arguments.
            is_made = _is_users(function.__module__) or "<locals>" in function.__qualname__
            return own if is_made else []
        names = sorted(set(_names_in(function.__code__)))
        scope = function.__globals__
        used = {name: scope[name] for name in names if name in scope}
        imported = [
            sys.modules[name] for name in _imports_in(function.__code__) & sys.modules.keys()
        ]
        return [function.__code__, *own, vars(function), used, *imported]

    def visit_object(self, value: Any) -> list[Any]:
        kind = type(value)
        if isinstance(value, dict | types.MappingProxyType):
            self.note(len(value))
            return [kind, *value.keys(), *value.values()]
        if kind.__module__.startswith("jax") and hasattr(value, "__wrapped__"):  # As of `jax.jit`.
            return [kind, value.__wrapped__]
        if isinstance(value, types.BuiltinFunctionType):
            return [value.__qualname__, value.__self__]
        attributes = getattr(value, "__dict__", None)
        held = gc.get_referents(value)
        self.note(len(held))
        return [kind, attributes, *held]


def _is_bookkeeping(name: str, member: Any) -> bool:
    """What Python and `dataclass` add to a class, and no computation reads."""
    is_special = name.startswith("__") and not isinstance(member, types.FunctionType)
    return is_special or name in ("__repr__", "__annotate_func__", "_abc_impl")


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _names_in(code: types.CodeType) -> Iterator[str]:
    return (name for inner in _codes_in(code) for name in inner.co_names)


@functools.lru_cache(1024)
def _imports_in(code: types.CodeType) -> frozenset[str]:
    """The modules that a function imports inside itself."""
    steps = (step for inner in _codes_in(code) for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME")
