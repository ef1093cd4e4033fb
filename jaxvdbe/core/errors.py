"""The errors that are no bugs. The command line prints these as one line, and others in full."""

import contextlib
import traceback
from collections.abc import Iterator


class Refusal(ValueError):
    """The input cannot be used. The message names the cause, and the way out if there is one."""


class WorkersLost(ConnectionError):
    """An executor or its cluster went away during a sweep."""


@contextlib.contextmanager
def within(place: object) -> Iterator[None]:
    """Put the place in front of a refusal's message."""
    try:
        yield
    except Refusal as error:
        raise type(error)(f"{place}: {error}") from error.__cause__


@contextlib.contextmanager
def asking_users_code() -> Iterator[None]:
    """Around a check or a constructor of the user's, which refuses by raising a ValueError.

    One that comes from anything but their own `raise` is a bug, and stays as it is.
    """
    try:
        yield
    except Refusal:
        raise
    except ValueError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        is_deliberate = (last.line or "raise").startswith("raise")
        if not is_deliberate or "site-packages" in last.filename:
            raise
        raise Refusal(str(error)) from None
