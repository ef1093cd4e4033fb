"""Sending work to an executor, together with the user's code as it is now."""

import contextlib
import functools
import io
import pickle
import uuid
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import cloudpickle

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.reach import reach_of
from jaxvdbe.core.settings import Precision, in_precision
from jaxvdbe.core.setup import Setup


class Parcel:
    """A call for a worker, which any executor can pickle.

    Its `name` is new each time. Dask takes two equal calls for one, and would hand back a result
    that it has kept.
    """

    def __init__(self, call: Callable[[], Any], setup: Setup, precision: Precision) -> None:
        self.name, self.precision = uuid.uuid4().hex, precision
        self.pickled = _pickled(call, reach_of(setup).modules if setup.code else [])
        self.call: Callable[[], Any] | None = call
        _sent_from_here[self.name] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"call": None}


_sent_from_here: weakref.WeakValueDictionary[str, Parcel] = weakref.WeakValueDictionary()


def carry_out(parcel: Parcel) -> Any:
    """What a worker does with a parcel."""
    # Unpickled where it came from, a class would get copies of its methods, tied to copies of its
    # globals, and would never see an edit again.
    call = _sent_from_here.get(parcel.name, parcel).call
    with in_precision(parcel.precision):  # Or else unpickling would cut JAX's arrays to float32.
        return (call or cloudpickle.loads(parcel.pickled))()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A cached function would go by its name, under which a worker has none or an old one."""
        if isinstance(value, functools._lru_cache_wrapper):
            is_ours = value.__module__ in {"__main__", *cloudpickle.list_registry_pickle_by_value()}
            if is_ours:
                return functools.cache, (value.__wrapped__,)
        return super().reducer_override(value)


def _pickled(call: Callable[[], Any], modules: list[ModuleType]) -> bytes:
    """A worker may lack the user's modules or hold old ones, so their code travels if it can."""
    for sent in modules, []:
        try:
            with _by_value(sent):
                _Pickler(file := io.BytesIO()).dump(call)
                return file.getvalue()
        except (pickle.PicklingError, TypeError) as error:
            fault = error
    raise Refusal(f"your class cannot be sent to the workers: {fault}")


@contextlib.contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    new = [module for module in modules if module.__name__ not in already]
    for module in new:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in new:
            cloudpickle.unregister_pickle_by_value(module)
