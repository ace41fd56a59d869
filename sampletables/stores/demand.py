"""Waiting for requests in a way that can be given up.

A call into obstore cannot be interrupted. So it runs on a daemon thread, which nobody has to join, while its
caller waits in Python. There Ctrl-C reaches the main thread, and the end of a `Demand` reaches any other.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from sampletables import system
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


_current: ContextVar[Demand | None] = ContextVar("demand", default=None)


def require_wanted() -> None:
    """The error is a `StoreError`, so that work that was given up is never taken for a bad file."""
    if (demand := _current.get()) is not None and demand.has_ended:
        raise StoreError("a request was given up, because the work that needed it has been stopped")


def wait_for(future: Future[_Result]) -> _Result:
    while not future.done():
        require_wanted()
        with suppress(TimeoutError):
            future.exception(_CHECK_SECONDS)
    return future.result()


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _CHECK_SECONDS))
        require_wanted()


class DaemonPool:
    """Like a `ThreadPoolExecutor`, but the interpreter does not wait for its work when it exits."""

    def __init__(self, name: str, most_threads: float = math.inf) -> None:
        self._name, self._most_threads = name, most_threads
        self._empty()
        system.after_fork(self._empty)  # A child has none of the threads.

    def _empty(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        with self._lock:
            self._unfinished += 1
            if self._threads < min(self._unfinished, self._most_threads):
                threading.Thread(
                    target=self._serve, name=f"{self._name}-{self._threads}", daemon=True
                ).start()
                self._threads += 1
        self._calls.put((future, partial(function, *arguments)))
        return future

    def _serve(self) -> None:
        while True:
            _settle(*self._calls.get())
            with self._lock:
                self._unfinished -= 1


def _settle(future: Future[_Result], call: Callable[[], _Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


# Without a limit, so that calls that were given up but are still blocked hold up no other.
_aside = DaemonPool("sampletables-request")


def call_aside(function: Callable[[], _Result]) -> _Result:
    """Call a function that blocks on another thread, and wait for it."""
    require_wanted()
    with Demand() as demand:
        future: Future[_Result] = _aside.submit(demand.run, function)
        return wait_for(future)
