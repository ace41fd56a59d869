"""Running this rank's share of a job's tasks, and telling when all parts are there to be merged."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from sampletables.atomic import OnProgress
from sampletables.errors import MediaError, raise_if_outage
from sampletables.pipeline.corpus.catalog import this_release
from sampletables.pipeline.corpus.pools import as_finished, map_locations
from sampletables.pipeline.jobs.parts import (
    Outcome,
    Receipt,
    TemporaryParts,
    find_part,
    read_part,
    write_part,
)
from sampletables.stores.resolve import status_of

_Result = TypeVar("_Result")

#: Gives the outcome of the part with a number.
Outcomes = Callable[[int], Outcome]


class Task(Protocol):
    """The work of one part. It is pickled, and may be run twice, even at the same time."""

    def identity(self) -> object:
        """Everything that decides the outcome, apart from the content of the files, as plain JSON."""

    def inputs(self) -> list[str]:
        """The files that it reads. If one changes, it is run again."""

    def outputs(self) -> list[str]:
        """The files that it writes, of which the same holds."""

    def run(self) -> Outcome: ...


class _Assignment(NamedTuple):
    """`done` is the receipt of an earlier, settled run. No receipt is made for a part that is not `kept`."""

    task: Task
    done: Receipt | None
    kept: bool


@dataclass(frozen=True)
class Tally:
    """What one call of a job did.

    Attributes:
        parts: How many parts the job has.
        ran: How many this process ran.
        skipped: How many of its share were done already.
        missing: How many of other ranks' shares were not yet there.
    """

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
    progress: OnProgress | None
    tally: Tally = Tally()

    @contextmanager
    def run(self, kind: str, count: int, task: Callable[[int], Task]) -> Iterator[Outcomes | None]:
        """Yields the outcomes of all `count` parts, or None while some of another rank's are missing."""
        if self.work_dir is None:
            with tempfile.TemporaryFile() as file:
                parts = TemporaryParts(file)
                ran = self._run_share(range(count), lambda n: _Assignment(task(n), None, False), parts.add)
                self.tally = Tally(count, ran)
                yield parts.outcome
            return
        os.makedirs(self.work_dir, exist_ok=True)
        # Named by what they hold, so that parts of other jobs, settings or releases are never taken.
        names = (_digest([this_release(), task(number).identity()]) for number in range(count))
        paths = [os.path.join(self.work_dir, f"{kind}-{name}.arrow") for name in names]

        def assignment(number: int) -> _Assignment:
            found = find_part(paths[number])
            return _Assignment(task(number), found[1] if found and found[0].settled else None, True)

        mine = range(self.rank, count, self.world_size)
        ran = self._run_share(
            mine, assignment, lambda n, outcome, receipt: write_part(paths[n], outcome, receipt)
        )
        missing = _count_missing([n for n in range(count) if n not in mine], task, paths)
        self.tally = Tally(count, ran, len(mine) - ran, missing)
        yield None if missing else lambda number: read_part(paths[number])[0]

    def collect(
        self, kind: str, tasks: Sequence[Task], convert: Callable[[dict[str, Any]], _Result]
    ) -> list[_Result] | None:
        """`run`, for tasks whose outcomes are records. Gives all of them in order, each converted."""
        with self.run(kind, len(tasks), tasks.__getitem__) as outcomes:
            if outcomes is None:
                return None
            return [convert(record) for number in range(len(tasks)) for record in outcomes(number).records]

    def _run_share(
        self,
        mine: range,
        assignment: Callable[[int], _Assignment],
        keep: Callable[[int, Outcome, Receipt], None],
    ) -> int:
        ran = 0
        with closing(as_finished(_perform, map(assignment, mine), self.executor)) as finished:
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
        return found is not None and found[1] == (_state_of(its.inputs()), _state_of(its.outputs()))

    absent = sum(not os.path.exists(paths[number]) for number in numbers)
    return absent or sum(not is_current(number) for number in numbers)


def _perform(assignment: _Assignment) -> tuple[Outcome, Receipt] | None:
    """Run the task, unless nothing that it read or wrote has changed since it was done."""
    task, done, kept = assignment
    if not kept:
        return task.run(), Receipt("", "")
    inputs = _state_of(task.inputs())
    if done is not None and done == (inputs, _state_of(task.outputs())):
        return None
    return task.run(), Receipt(inputs, _state_of(task.outputs()))


def _state_of(locations: list[str]) -> str:
    return _digest([locations, map_locations(_status, locations)])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _status(location: str) -> tuple[int, int] | None:
    try:
        return status_of(location)
    except (MediaError, OSError, ValueError) as error:
        raise_if_outage(error)
        return None
