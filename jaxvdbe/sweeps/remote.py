"""A user's executor, and what can go wrong with one."""

import concurrent.futures
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from jaxvdbe.core.errors import Refusal, WorkersLost
from jaxvdbe.sweeps.hardware import Hardware, local_hardware
from jaxvdbe.sweeps.parcels import Parcel, carry_out
from jaxvdbe.sweeps.plan import Plan


class Remote:
    """Its futures fail with `WorkersLost` where the fault is the executor's, and not the work's."""

    def __init__(self, executor: Executor) -> None:
        if not isinstance(executor, Executor):
            raise Refusal(
                "executor must be a concurrent.futures.Executor, such as Dask's "
                f"client.get_executor(), got {executor!r}"
            )
        context = getattr(executor, "_mp_context", None)
        if context is not None and context.get_start_method() == "fork":
            raise Refusal(
                "JAX hangs in a forked process: leave executor out to use all cores, or make it "
                'as ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))'
            )
        self.executor = executor

    def hardware(self) -> Hardware:
        return self._submit(_probe, uuid.uuid4().hex).result()

    def submit(self, call: Callable[[], Any], plan: Plan) -> Future:
        return self._submit(carry_out, Parcel(call, plan.setup, plan.precision))

    def _submit(self, function: Callable[[Any], Any], argument: Any) -> Future:
        try:
            theirs = self.executor.submit(function, argument)
        except Exception as error:
            raise _explained(error) from None
        ours: Future = Future()

        def pass_on(theirs: Future, parcel: Any = argument) -> None:  # The parcel must live on.
            if not ours.set_running_or_notify_cancel():
                return
            try:
                ours.set_result(theirs.result())
            except BaseException as error:
                ours.set_exception(_explained(error))

        ours.add_done_callback(lambda ours: ours.cancelled() and theirs.cancel())
        theirs.add_done_callback(pass_on)
        return ours


def _probe(name: str) -> Hardware:
    """`name` is new in each call, so that Dask hands back no answer that it has kept."""
    return local_hardware()


def _explained(error: BaseException) -> BaseException:
    lost = concurrent.futures.CancelledError, concurrent.futures.BrokenExecutor, ConnectionError
    if not (isinstance(error, lost) or type(error).__module__.startswith("distributed")):
        return error
    return WorkersLost(
        f"the workers or their scheduler were lost ({type(error).__name__}). A store keeps what "
        "was finished, and goes on with the same command"
    )
