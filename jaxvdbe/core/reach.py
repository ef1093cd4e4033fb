"""All the Python that a user's code can reach: its methods, closures, globals and modules.

Looking at these is far quicker than tracing them, and tells when a trace is due.
"""

import dis
import functools
import gc
import hashlib
import logging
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
    *("_functools", "_operator", "_collections", "ml_dtypes", "types", "logging", "warnings"),
    *("flax", "equinox", "gymnax", "rlax", "distrax"),
}
"""What these compute depends on their arguments alone, apart from the names below."""

_IMPURE_MODULES = ("numpy.random", "numpy.lib._npyio", "scipy.io", "scipy.datasets")
_IMPURE_NAMES = {
    *("open", "input", "eval", "exec", "globals", "__import__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "memmap", "loadmat", "load_npz"),
}
_BY_ANY_NAME = {"getattr", "vars", "__dict__", "attrgetter"}
"""With these, code can read an attribute of a module that it does not name."""

_KEEPING_TRACES = {"jit", "cond", "switch", "scan", "map", "fori_loop", "while_loop", "checkpoint"}

_PLAIN_TYPES = {type(None), type(...), bool, int, float, complex, str, bytes, bytearray, range}
_SHOWN_BY_REPR = np.dtype, np.ufunc, types.GenericAlias, jax.tree_util.PyTreeDef, logging.Logger
_BOOKKEEPING = {
    *("__doc__", "__repr__", "__dict__", "__weakref__", "__slotnames__", "__annotations__"),
    *("__annotate_func__", "__firstlineno__", "__orig_bases__", "__parameters__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__setattr__", "__delattr__"),
    *("__match_args__", "__abstractmethods__", "__module__"),
}
"""What Python and `dataclass` add to a class, and no computation reads."""

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Reach(NamedTuple):
    digest: str  # changes whenever anything that was seen does
    instructions: str  # a digest of the user's functions alone, without what they read
    is_complete: bool  # False if the code may also read what cannot be seen, such as a file
    keeps_traces: bool  # whether it hands functions to JAX, which traces each only once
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
    digest, instructions = (x.hexdigest()[:32] for x in (walk.digest, walk.instructions))
    return Reach(
        digest=digest,
        instructions=instructions,
        is_complete=walk.is_complete,
        keeps_traces=bool(walk.names & _KEEPING_TRACES),
        has_tracers=walk.has_tracers,
        modules=modules,
        arrays=arrays,
    )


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
        self.instructions = hashlib.sha256()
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
                self.is_complete = False
                self.note(uuid.uuid4())
                return
            # Of a module, only the attributes that some function names can matter.
            for module in self.used_modules:
                for name in sorted(self.names & vars(module).keys()):
                    if (module, name) not in done:
                        done.add((module, name))
                        waiting += [name, vars(module)[name]]
        self.is_complete &= not self.names & _IMPURE_NAMES
        self.is_complete &= not (self.used_modules and self.names & _BY_ANY_NAME)

    def note(self, *facts: Any) -> list[Any]:
        self.digest.update(repr(facts).encode())
        return []

    def visit(self, value: Any) -> list[Any]:
        """Note what the value holds by itself, and return the values that it leads to."""
        if type(value) in _PLAIN_TYPES or isinstance(value, _SHOWN_BY_REPR):
            return self.note(value)
        if id(value) in self.seen:
            return self.note("again", self.seen[id(value)][0])
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, jax.core.Tracer):
            self.has_tracers = True
            return self.note(value.aval)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self.visit_array(value)
        if isinstance(value, types.ModuleType):
            return self.visit_module(value)
        if isinstance(value, type):
            return self.visit_class(value)
        if isinstance(value, types.FunctionType):
            return self.visit_function(value)
        if isinstance(value, types.CodeType):
            return self.visit_code(value)
        return self.visit_object(value)

    def visit_array(self, array: Any) -> list[Any]:
        entries = [array.tolist()] if array.dtype == object else self.note(hash_of_arrays(array))
        return [*entries, vars(array)] if isinstance(array, np.ma.MaskedArray) else entries

    def visit_module(self, module: types.ModuleType) -> list[Any]:
        if self.belongs_to_user(module.__name__):
            self.used_modules.append(module)
        return self.note(module.__name__)

    def visit_code(self, code: types.CodeType) -> list[Any]:
        plain = [constant for constant in code.co_consts if type(constant) in _PLAIN_TYPES]
        self.instructions.update(repr((code.co_code, code.co_names, plain)).encode())
        self.names.update(code.co_names)
        return [code.co_code, *code.co_names, *code.co_consts, *self.imported_in(code)]

    def imported_in(self, code: types.CodeType) -> list[Any]:
        """A library that a function imports inside itself. Any other module is not followed."""
        names = _imports_in(code)
        self.is_complete &= names <= sys.modules.keys() and not any(map(_is_users, names))
        return [sys.modules[name] for name in sorted(names & sys.modules.keys())]

    def belongs_to_user(self, module_name: str | None) -> bool:
        """Also keeps the user's module, or notes that a library may have a state of its own."""
        if not _is_users(module_name):
            is_pure = str(module_name).partition(".")[0] in _PURE_LIBRARIES
            self.is_complete &= is_pure and not str(module_name).startswith(_IMPURE_MODULES)
            return False
        if module_name in sys.modules:
            self.modules[module_name] = sys.modules[module_name]
        return True

    def visit_class(self, kind: type) -> list[Any]:
        self.note(kind.__module__, kind.__qualname__)
        if not self.belongs_to_user(kind.__module__):
            return []
        members = {name: x for name, x in vars(kind).items() if name not in _BOOKKEEPING}
        return [*kind.__bases__, members]

    def visit_function(self, function: types.FunctionType) -> list[Any]:
        self.note(function.__qualname__)
        own = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if not self.belongs_to_user(function.__globals__.get("__name__")):
            # What a library made for the user, such as an optimiser, holds the user's arguments.
            is_made = _is_users(function.__module__) or "<locals>" in function.__qualname__
            return own if is_made else []
        names = sorted(_names_in(function.__code__))
        scope = function.__globals__
        used = {name: scope[name] for name in names if name in scope}
        return [function.__code__, *own, vars(function), used]

    def visit_object(self, value: Any) -> list[Any]:
        kind = type(value)
        self.is_complete &= not isinstance(value, Iterator)
        if kind in (dict, types.MappingProxyType):
            return [len(value), *value.keys(), *value.values()]
        if kind in (set, frozenset):  # Their order differs between processes.
            return [len(value), *sorted(value, key=repr)]
        if kind.__module__.startswith("jax") and hasattr(value, "__wrapped__"):  # As of `jax.jit`.
            self.names.add("jit")
            rules = [x for x in vars(value).values() if isinstance(x, types.FunctionType)]
            return [kind, value.__wrapped__, *rules]
        if isinstance(value, types.BuiltinFunctionType):
            self.names.add(value.__name__)
            return [value.__qualname__, value.__self__]
        # A subclass of a plain type holds its entries where the garbage collector does not look.
        bases: list[Any] = [base for base in kind.__mro__[1:] if base in _PLAIN_TYPES]
        own = [base.__repr__(value) for base in bases]
        own += list(value) if isinstance(value, dict) else []
        attributes, held = getattr(value, "__dict__", None), gc.get_referents(value)
        return [kind, attributes, len(held), *held, *own]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


@functools.lru_cache(1024)
def _imports_in(code: types.CodeType) -> frozenset[str]:
    return frozenset(x.argval for x in dis.get_instructions(code) if x.opname == "IMPORT_NAME")
