"""A finished part on disk: an Arrow IPC file that appears whole or not at all."""

import json
from typing import Any

import pyarrow as pa

from sampletables.atomic import atomic_output
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.pipeline.jobs.tasks import Outcome, Receipt

PART_VERSION = 1
_METADATA_KEY = b"sampletables.part"


def write_part(path: str, outcome: Outcome, receipt: Receipt, *, durable: bool = True) -> None:
    """A part that nobody else can see, and that no later run will, need not be `durable`."""
    metadata = {
        "version": PART_VERSION,
        **receipt._asdict(),
        "settled": outcome.settled,
        "facts": outcome.facts,
    }
    table = outcome.table.replace_schema_metadata({_METADATA_KEY: json.dumps(metadata)})
    with (
        atomic_output(path) if durable else open(path, "wb") as file,
        pa.ipc.new_file(file, table.schema) as writer,
    ):
        writer.write_table(table)


def read_part(path: str) -> tuple[Outcome, Receipt]:
    with open(path, "rb") as file:
        data = file.read()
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
        raise MalformedError(f"{path}: the part is damaged ({error}); run the job again") from None


def find_part(path: str) -> tuple[Outcome, Receipt] | None:
    """A damaged part counts as not done."""
    try:
        return read_part(path)
    except (FileNotFoundError, MalformedError):
        return None
