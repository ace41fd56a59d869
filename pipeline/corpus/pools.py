"""Executors that start their workers only once a scan has shown that they would help."""

import multiprocessing
import signal
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# A new process takes about this long to import what it needs.
_PROCESS_START_SECONDS = 0.5


class _OnDemand(Executor):
    """Runs tasks in the caller's thread until `is_due(seconds, seconds waiting)` holds for those so far."""

    def __init__(self, make_pool: Callable[[], Executor], is_due: Callable[[float, float], bool]) -> None:
        self._make_pool, self._is_due = make_pool, is_due
        self._pool: Executor | None = None
        self._seconds = self._computing = 0.0

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        if self._pool is None and self._is_due(self._seconds, self._seconds - self._computing):
            self._pool = self._make_pool()
        if self._pool is not None:
            return self._pool.submit(fn, *args, **kwargs)
        future: Future[_Result] = Future()
        started, computed = time.perf_counter(), time.thread_time()
        future.set_result(fn(*args, **kwargs))
        self._seconds += time.perf_counter() - started
        self._computing += time.thread_time() - computed
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait, cancel_futures=cancel_futures)


def threads_on_demand(count: int) -> Executor:
    """Threads overlap waits for storage. On files in the page cache they only fight for the interpreter."""
    pool = partial(ThreadPoolExecutor, count, "sampletables-scan")
    return _OnDemand(pool, lambda seconds, waiting: waiting > 0.6 * seconds)


def processes_on_demand(count: int) -> Executor:
    """For a program whose main module is safe to import again, as a spawned process does."""
    context = multiprocessing.get_context("spawn")
    # Ctrl-C reaches every process of the terminal's group, and is the parent's to handle.
    pool = partial(ProcessPoolExecutor, count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    return _OnDemand(pool, lambda seconds, waiting: seconds > _PROCESS_START_SECONDS)
