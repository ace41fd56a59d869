"""The verify job: a report for each file, and for each media file in a shard."""

import dataclasses
from collections.abc import Iterator

from sampletables.errors import MediaError, Problem, UnsupportedError
from sampletables.formats import readable_suffixes
from sampletables.limits import Limits
from sampletables.pipeline.corpus.finding import suffix_of
from sampletables.pipeline.corpus.pools import map_locations
from sampletables.pipeline.corpus.probing import rejection
from sampletables.pipeline.corpus.shards import visible_members
from sampletables.pipeline.decode.verify import Report, verify_file
from sampletables.pipeline.jobs.files import Entry
from sampletables.pipeline.jobs.running import Runner
from sampletables.pipeline.jobs.tasks import Outcome
from sampletables.source import SourceLike
from sampletables.stores.locations import is_shard
from sampletables.stores.resolve import whole_source
from sampletables.stores.tar import Archive


@dataclasses.dataclass(frozen=True)
class VerifyTask:
    entries: list[Entry]
    deep: bool
    limits: Limits

    def identity(self) -> object:
        return self.entries, self.deep, dataclasses.astuple(self.limits)

    def inputs(self) -> list[str]:
        return [entry.location for entry in self.entries]

    def outputs(self) -> list[str]:
        return []

    def run(self) -> Outcome:
        if is_shard(self.entries[0].location):
            reports = list(self._check_shard(self.entries[0]))
        else:
            found = map_locations(self._check, self.inputs())
            reports = list(map(_named, found, self.entries))
        settled = all(finding.code != "unreadable" for report in reports for finding in report.findings)
        return Outcome.of_records(map(dataclasses.asdict, reports), settled=settled)

    def _check(self, source: SourceLike) -> Report:
        return verify_file(source, deep=self.deep, limits=self.limits)

    def _check_shard(self, entry: Entry) -> Iterator[Report]:
        try:
            shard = whole_source(entry.location)
            with shard.open() as reader:
                archive = Archive(reader)
                for member in visible_members(archive):
                    name = f"{entry.name}/{member.name}"
                    if suffix_of(name) not in readable_suffixes():
                        continue
                    if member.obstacle:
                        yield Report(name, (Problem("unsupported", "file", member.obstacle),))
                    else:
                        yield self._check(
                            shard.part(member.offset, member.size, name, archive.head_of(member))
                        )
        except (MediaError, OSError) as error:
            reason = rejection(entry.name, entry.location, error).reason
            content = "unsupported" if isinstance(error, UnsupportedError) else "malformed"
            yield Report(
                entry.name,
                (Problem("unreadable" if isinstance(error, OSError) else content, "shard", reason),),
            )


def _named(report: Report, entry: Entry) -> Report:
    findings = (Problem("unreadable", "folder", entry.obstacle),) if entry.obstacle else report.findings
    return Report(entry.name, findings, report.skipped)


def run_verify(runner: Runner, groups: list[list[Entry]], deep: bool, limits: Limits) -> list[Report] | None:
    with runner.run(
        "verify", len(groups), lambda number: VerifyTask(groups[number], deep, limits)
    ) as outcomes:
        if outcomes is None:
            return None
        return [
            Report(
                record["file"],
                tuple(Problem(**each) for each in record["findings"]),
                tuple(record["skipped"]),
            )
            for number in range(len(groups))
            for record in outcomes(number).records
        ]
