"""A finished part on disk: an Arrow IPC file that appears whole or not at all."""

import io
import json
import os
from typing import Any, BinaryIO

import pyarrow as pa

from sampletables.atomic import atomic_output
from sampletables.errors import MalformedError, UnsupportedError, raise_if_outage
from sampletables.pipeline.jobs.tasks import Outcome, Receipt

PART_VERSION = 1
_METADATA_KEY = b"sampletables.part"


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


class PassingParts:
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
        reader = pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False))
        metadata: dict[str, Any] = json.loads(reader.schema.metadata[_METADATA_KEY])
        if metadata["version"] != PART_VERSION:
            raise UnsupportedError(
                f"{path}: is a job's part of version {metadata['version']}, and this release reads version "
                f"{PART_VERSION}; upgrade sampletables, or use another work folder"
            )
        table = reader.read_all().replace_schema_metadata()
        table.validate(full=True)
        return Outcome(table, metadata["facts"], metadata["settled"]), Receipt(
            metadata["inputs"], metadata["outputs"]
        )
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise_if_outage(error)
        raise MalformedError(f"{path}: the part is damaged ({error}); run the job again") from None
