"""A finished part of a job, and how it is stored: as an Arrow IPC file that appears whole or not at all."""

import io
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from sampletables.atomic import atomic_output
from sampletables.errors import MalformedError, UnsupportedError, raise_if_outage
from sampletables.pipeline.corpus.index import open_arrow

PART_VERSION = 1
_METADATA_KEY = b"sampletables.part"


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


class Receipt(NamedTuple):
    """Digests of the sizes and versions of a task's inputs before it ran, and of its outputs after."""

    inputs: str
    outputs: str


def write_part(path: str, outcome: Outcome, receipt: Receipt) -> None:
    with atomic_output(path) as file:
        file.write(_encode(outcome, receipt))


def read_part(path: str) -> tuple[Outcome, Receipt]:
    with open(path, "rb") as file:
        return _decode(file.read(), path)


def find_part(path: str) -> tuple[Outcome, Receipt] | None:
    """A damaged part counts as not done."""
    try:
        return read_part(path)
    except (FileNotFoundError, MalformedError):
        return None


class TemporaryParts:
    """Parts that no later run will need, in one `file` with no name, which not even a kill leaves behind."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int]] = {}

    def add(self, number: int, outcome: Outcome, receipt: Receipt) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._places[number] = offset, self._file.write(_encode(outcome, receipt))

    def outcome(self, number: int) -> Outcome:
        offset, size = self._places[number]
        self._file.seek(offset)
        return _decode(self._file.read(size), "a temporary file")[0]


def _encode(outcome: Outcome, receipt: Receipt) -> memoryview:
    metadata = {
        "version": PART_VERSION,
        **receipt._asdict(),
        "settled": outcome.settled,
        "facts": outcome.facts,
    }
    table = outcome.table.replace_schema_metadata({_METADATA_KEY: json.dumps(metadata)})
    data = io.BytesIO()
    with pa.ipc.new_file(data, table.schema) as writer:
        writer.write_table(table)
    return data.getbuffer()


def _decode(data: bytes, path: str) -> tuple[Outcome, Receipt]:
    try:
        reader = open_arrow(data)
        metadata: dict[str, Any] = json.loads(reader.schema.metadata[_METADATA_KEY])
        if metadata["version"] != PART_VERSION:
            raise UnsupportedError(
                f"{path}: is a job's part of version {metadata['version']}, and this release reads version "
                f"{PART_VERSION}; upgrade sampletables, or use another work folder"
            )
        table = reader.read_all().replace_schema_metadata()
        table.validate(full=True)
        receipt = Receipt(metadata["inputs"], metadata["outputs"])
        return Outcome(table, metadata["facts"], metadata["settled"]), receipt
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise_if_outage(error)
        raise MalformedError(f"{path}: the part is damaged ({error}); run the job again") from None
