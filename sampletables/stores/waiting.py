"""Waiting for requests in a way that can be given up.

A call into obstore cannot be interrupted. So it runs on a daemon thread, which nobody has to join, while its
caller waits in Python. There Ctrl-C reaches the main thread, and the end of a `Demand` reaches any other.
"""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from sampletables.errors import StoreError

_Result = TypeVar("_Result")

_CHECK_SECONDS = 0.1


class Demand:
    """The wish for some work that other threads do. Once it has ended, that work stops waiting for stores.

    End it before joining those threads. One that is made during the work of another also ends with that
    other. One that is sent to another process with a task is made anew there.
    """

    def __init__(self) -> None:
        self._outer, self._ended = _current.get(), False

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def end(self) -> None:
        self._ended = True

    @property
    def has_ended(self) -> bool:
        return self._ended or (self._outer is not None and self._outer.has_ended)

    def run(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call the function on this thread, as work for this demand."""
        token = _current.set(self)
        try:
            return function(*arguments)
        finally:
            _current.reset(token)

    def claim_thread(self) -> None:
        """Make all that this thread does from now on work for this demand."""
        _current.set(self)


_current: ContextVar[Demand | None] = ContextVar("demand", default=None)


def require_wanted() -> None:
    """The error is a `StoreError`, so that work that was given up is never taken for a bad file."""
    if (demand := _current.get()) is not None and demand.has_ended:
        raise StoreError("a request was given up, because the work that needed it has been stopped")


def wait_for(future: Future[_Result]) -> _Result:
    while not futures.wait([future], _CHECK_SECONDS).done:
        require_wanted()
    return future.result()


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _CHECK_SECONDS))
        require_wanted()


def call_aside(function: Callable[[], _Result]) -> _Result:
    """Call a function that blocks on a thread of its own, and wait for it."""
    require_wanted()
    future: Future[_Result] = Future()
    with Demand() as demand:
        call = future, demand.run, (function,)
        threading.Thread(target=_settle, args=call, name="sampletables-request", daemon=True).start()
        return wait_for(future)


class DaemonPool:
    """Like a `ThreadPoolExecutor`, but the interpreter does not wait for its work when it exits."""

    def __init__(self, count: int, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]] = SimpleQueue()
        for number in range(count):
            threading.Thread(target=self._serve, name=f"{name}-{number}", daemon=True).start()

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._calls.put((future, function, arguments))
        return future

    def _serve(self) -> None:
        while True:
            _settle(*self._calls.get())


def _settle(future: Future[_Result], function: Callable[..., _Result], arguments: tuple[Any, ...]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
