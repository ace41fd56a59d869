"""Running this rank's share of a job's parts, and telling when all are there to be merged."""

import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass

from sampletables.pipeline.corpus.catalog import this_release
from sampletables.pipeline.corpus.pools import as_finished
from sampletables.pipeline.jobs.parts import PassingParts, find_part, read_part, write_part
from sampletables.pipeline.jobs.tasks import Order, Outcome, Receipt, Task, digest, perform, state_of

#: Gives the outcome of the part with a number.
Outcomes = Callable[[int], Outcome]


@dataclass(frozen=True)
class Tally:
    """Of a job's `parts`, this call `ran` some, `skipped` some as done, and left `missing` to other ranks."""

    parts: int = 0
    ran: int = 0
    skipped: int = 0
    missing: int = 0


@dataclass
class Runner:
    """Workers only compute. Their parts are published here, so they need not share the work folder."""

    work_dir: str | None
    executor: Executor | None
    rank: int
    world_size: int
    progress: Callable[[int, int], None] | None
    tally: Tally = Tally()

    @contextmanager
    def run(self, kind: str, count: int, task: Callable[[int], Task]) -> Iterator[Outcomes | None]:
        """Yields the outcomes of all `count` parts, or None while some of another rank's are missing."""
        if self.work_dir is None:
            with tempfile.TemporaryFile() as file:
                parts = PassingParts(file)
                ran = self._run_share(range(count), lambda n: Order(task(n), None, False), parts.add)
                self.tally = Tally(count, ran)
                yield parts.outcome
            return
        os.makedirs(self.work_dir, exist_ok=True)
        # Named by what they hold, so that parts of other jobs, settings or releases are never taken.
        names = (digest([this_release(), task(number).identity()]) for number in range(count))
        paths = [os.path.join(self.work_dir, f"{kind}-{name}.arrow") for name in names]

        def order(number: int) -> Order:
            found = find_part(paths[number])
            return Order(task(number), found[1] if found and found[0].settled else None, True)

        mine = range(self.rank, count, self.world_size)
        ran = self._run_share(mine, order, lambda n, outcome, receipt: write_part(paths[n], outcome, receipt))
        missing = _count_missing([n for n in range(count) if n not in mine], task, paths)
        self.tally = Tally(count, ran, len(mine) - ran, missing)
        yield None if missing else lambda number: read_part(paths[number])[0]

    def _run_share(
        self, mine: range, order: Callable[[int], Order], keep: Callable[[int, Outcome, Receipt], None]
    ) -> int:
        ran = 0
        with closing(as_finished(perform, map(order, mine), self.executor)) as finished:
            for done, (position, result) in enumerate(finished, 1):
                if result is not None:
                    keep(mine[position], *result)
                    ran += 1
                if self.progress:
                    self.progress(done, len(mine))
        return ran


def _count_missing(numbers: list[int], task: Callable[[int], Task], paths: list[str]) -> int:
    """A part from an earlier run is missing too if its files have changed: its rank has yet to redo it."""

    def is_current(number: int) -> bool:
        found, its = find_part(paths[number]), task(number)
        return found is not None and found[1] == (state_of(its.inputs()), state_of(its.outputs()))

    absent = sum(not os.path.exists(paths[number]) for number in numbers)
    return absent or sum(not is_current(number) for number in numbers)
