"""Connecting to a Dask scheduler."""

import contextlib
import logging
from collections.abc import Iterator
from concurrent.futures import Executor

from jaxvdbe.core.errors import Refusal

_CONNECT_SECONDS, _WORKER_SECONDS = 3, 60


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[tuple[Executor | None, int | None]]:
    """The cluster's executor and its number of threads, or Nones without an address."""
    if address is None:
        yield None, None
        return
    try:
        from distributed import Client
    except ImportError:
        raise Refusal("--scheduler needs Dask: run pip install distributed") from None
    # A scheduler that is lost makes Dask log tracebacks, and our one message says as much.
    for name in "distributed", "distributed.client":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise Refusal(f"the scheduler at {address} has no workers") from None
        yield client.get_executor(pure=False), sum(client.nthreads().values())
