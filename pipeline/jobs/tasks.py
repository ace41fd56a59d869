"""One part of a job, and what a worker does with it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from sampletables.errors import MediaError, raise_if_outage
from sampletables.pipeline.corpus.pools import map_locations
from sampletables.stores.resolve import status_of


@dataclass(frozen=True)
class Outcome:
    """`facts` are plain JSON. A part that is not `settled` met a fault that may pass, and is run again."""

    table: pa.Table
    facts: dict[str, Any] = field(default_factory=dict)
    settled: bool = True

    @classmethod
    def of_records(cls, records: Iterable[dict[str, Any]], *, settled: bool) -> "Outcome":
        """As JSON, which unlike Arrow's text can hold a file name that is not UTF-8."""
        return cls(pa.table({"record": pa.array(map(json.dumps, records), pa.string())}), {}, settled)

    @property
    def records(self) -> list[dict[str, Any]]:
        return [json.loads(record) for record in self.table["record"].to_pylist()]


class Task(Protocol):
    """It is pickled, and may be run twice, even at the same time."""

    def identity(self) -> object:
        """Everything that decides the outcome, apart from the content of the files, as plain JSON."""

    def inputs(self) -> list[str]: ...

    def outputs(self) -> list[str]: ...

    def run(self) -> Outcome: ...


class Receipt(NamedTuple):
    """Digests of the sizes and versions of a task's inputs before it ran, and of its outputs after."""

    inputs: str
    outputs: str


class Order(NamedTuple):
    """`done` is the receipt of an earlier, settled run. No receipt is made for a part that is not `kept`."""

    task: Task
    done: Receipt | None
    kept: bool


def perform(order: Order) -> tuple[Outcome, Receipt] | None:
    """Run the task, unless nothing that it read or wrote has changed since it was done."""
    task, done, kept = order
    if not kept:
        return task.run(), Receipt("", "")
    inputs = state_of(task.inputs())
    if done is not None and done == (inputs, state_of(task.outputs())):
        return None
    return task.run(), Receipt(inputs, state_of(task.outputs()))


def state_of(locations: list[str]) -> str:
    return digest([locations, map_locations(_status, locations)])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _status(location: str) -> tuple[int, int] | None:
    try:
        return status_of(location)
    except (MediaError, OSError, ValueError) as error:
        raise_if_outage(error)
        return None
