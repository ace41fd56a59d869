"""Worker threads. Jobs start in the order given, and those that share a key run one after another."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from sampletables.stores.demand import Demand


class Job(NamedTuple):
    """`run` must not raise."""

    key: Hashable | None
    run: Callable[[], None]


class Workers:
    def __init__(self, count: int) -> None:
        self.stopping = False
        self._demand = Demand()
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._busy: set[Hashable] = set()
        # Daemons, so that an iterator that is never closed does not keep the interpreter from exiting.
        self._threads = [
            threading.Thread(target=self._serve, name=f"sampletables-worker-{number}", daemon=True)
            for number in range(count)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def submit(self, jobs: Iterable[Job]) -> None:
        with self._changed:
            self._queue.extend(jobs)
            self._changed.notify_all()

    def close(self) -> None:
        """Drop the jobs that have not started, and wait for the others, which watch `stopping`.

        A job that is waiting for a store gives up.
        """
        self.stopping = True
        self._demand.end()
        if os.getpid() != self._process:  # A forked child has no threads, and perhaps a lock that is held.
            return
        with self._changed:
            self._queue.clear()
            self._changed.notify_all()
        # The garbage collector may close an abandoned iterator from one of its own workers.
        if threading.current_thread() not in self._threads:
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join()

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            while not (job := self._first_ready()):
                if self.stopping:
                    return False
                self._changed.wait()
            self._busy.update([] if job.key is None else [job.key])
        self._demand.run(job.run)
        if job.key is not None:
            with self._changed:
                self._busy.remove(job.key)
                self._changed.notify_all()
        return True

    def _first_ready(self) -> Job | None:
        for position, job in enumerate(self._queue):
            if job.key not in self._busy:
                del self._queue[position]
                return job
        return None
