"""The index job. Its parts are merged through a file, so that memory does not grow with the items."""

import dataclasses
import tempfile
from collections.abc import Iterable, Iterator

import pyarrow as pa

from sampletables.pipeline.corpus.catalog import Catalog, Rejected
from sampletables.pipeline.corpus.index import map_file, open_arrow
from sampletables.pipeline.corpus.probe import Part, Probed
from sampletables.pipeline.corpus.scan import Merger, Scan, probe_part
from sampletables.pipeline.jobs.parts import Outcome
from sampletables.pipeline.jobs.runner import Runner
from sampletables.stores.locations import is_shard

_POSITION = "_position"
# Larger batches cost memory here; smaller ones slow a loader's look-ups.
_BATCH_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True)
class IndexTask:
    part: Part

    def identity(self) -> object:
        part = self.part
        entries = [
            (path, start, end, features and (features.start, features.stop))
            for path, _, start, end, features in part.entries
        ]
        return part.root, entries, part.frame_period, part.features_only, dataclasses.astuple(part.limits)

    def inputs(self) -> list[str]:
        return list(dict.fromkeys(self.part.locate(entry.path) for entry in self.part.entries))

    def outputs(self) -> list[str]:
        return []

    def run(self) -> Outcome:
        probed = probe_part(self.part)
        # First, and so apart from any label of the same name.
        table = probed.items.add_column(0, _POSITION, pa.array(probed.kept, pa.int32()))
        # A file that could not even be read, for want of permission say, may be readable next time.
        if is_shard(self.part.entries[0].path):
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


def run_index(runner: Runner, scan: Scan) -> Catalog | None:
    if scan.listing.unwritten:
        raise ValueError("a job cannot index an edit that is not written; store it first, or use Corpus.scan")
    with runner.run("index", len(scan.spans), lambda number: IndexTask(scan.part(number))) as outcomes:
        if outcomes is None:
            return None
        merger = Merger(scan, lambda number: probed_of(outcomes(number)))
        with tempfile.TemporaryFile(dir=runner.work_dir) as file:
            with pa.ipc.new_file(file, merger.schema) as writer:
                for batch in _batches(merger.tables()):
                    writer.write_table(batch)
            file.flush()
            mapped, drop_pages = map_file(file)
    return dataclasses.replace(scan.catalog(merger, open_arrow(mapped).read_all()), drop_pages=drop_pages)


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
