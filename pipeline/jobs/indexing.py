"""The index job. Its parts are merged through a file, so that memory does not grow with the items."""

import dataclasses
import tempfile
from collections.abc import Iterable, Iterator

import pyarrow as pa

from sampletables.pipeline.corpus.catalog import Catalog, Rejected
from sampletables.pipeline.corpus.index import map_file
from sampletables.pipeline.corpus.merging import Labels, Merger
from sampletables.pipeline.corpus.probing import Part, Probed
from sampletables.pipeline.corpus.scanning import Parts, probe_part
from sampletables.pipeline.jobs.running import Runner
from sampletables.pipeline.jobs.tasks import Outcome
from sampletables.stores.locations import is_shard

_POSITION = "_position"
# Larger batches cost memory here; smaller ones slow a loader's look-ups.
_BATCH_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True)
class IndexTask:
    part: Part

    def identity(self) -> object:
        part = self.part
        requests = [
            (r.path, r.start, r.end, r.features and (r.features.start, r.features.stop))
            for r in part.requests
        ]
        return part.root, requests, part.frame_period, part.features_only, dataclasses.astuple(part.limits)

    def inputs(self) -> list[str]:
        return list(dict.fromkeys(self.part.locate(request.path) for request in self.part.requests))

    def outputs(self) -> list[str]:
        return []

    def run(self) -> Outcome:
        probed = probe_part(self.part)
        # First, and so apart from any label of the same name.
        table = probed.items.add_column(0, _POSITION, pa.array(probed.kept, pa.int32()))
        # A file that could not even be read, for want of permission say, may be readable next time.
        if is_shard(self.part.requests[0].path):
            settled = bool(probed.kept)
        else:
            settled = all(path in probed.bad_stamps for path, _ in probed.rejected)
        return Outcome(table, {"rejected": probed.rejected, "bad_stamps": probed.bad_stamps}, settled)


def probed_of(outcome: Outcome) -> Probed:
    return Probed(
        outcome.table.remove_column(0),
        outcome.table[0].to_pylist(),
        [Rejected(*entry) for entry in outcome.facts["rejected"]],
        {path: (size, time) for path, (size, time) in outcome.facts["bad_stamps"].items()},
    )


def run_index(runner: Runner, parts: Parts, labels: Labels, origin: str) -> Catalog | None:
    if parts.listing.unwritten:
        raise ValueError("a job cannot index an edit that is not written; store it first, or use Corpus.scan")
    with runner.run("index", len(parts), lambda number: IndexTask(parts[number])) as outcomes:
        if outcomes is None:
            return None
        merger = Merger(parts, lambda number: probed_of(outcomes(number)), labels)
        with tempfile.TemporaryFile(dir=runner.work_dir) as file:
            with pa.ipc.new_file(file, merger.schema) as writer:
                for batch in _batches(merger.tables()):
                    writer.write_table(batch)
            file.flush()
            mapped, release = map_file(file)
    reader = pa.ipc.open_file(pa.py_buffer(mapped), options=pa.ipc.IpcReadOptions(use_threads=False))
    return dataclasses.replace(merger.catalog(reader.read_all(), origin), release=release)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = 0
    for table in tables:
        if rows >= _BATCH_ROWS:
            yield pa.concat_tables(held).combine_chunks()
            held, rows = [], 0
        held.append(table)
        rows += len(table)
    yield pa.concat_tables(held).combine_chunks()
