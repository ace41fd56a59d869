"""The rewrite job: each file stored again under another folder, and each shard as a new shard."""

import dataclasses
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

from sampletables import opening
from sampletables.atomic import atomic_output
from sampletables.errors import MediaError, UnsupportedError
from sampletables.formats import format_of, readable_suffixes
from sampletables.limits import Limits
from sampletables.pipeline.corpus.finding import suffix_of
from sampletables.pipeline.corpus.probing import rejection
from sampletables.pipeline.jobs.files import Entry
from sampletables.pipeline.jobs.running import Runner
from sampletables.pipeline.jobs.tasks import Outcome
from sampletables.source import COPY_PIECE_BYTES, FileSource, Source
from sampletables.stores.locations import is_shard
from sampletables.stores.resolve import Stored, file_over, source_at, whole_source
from sampletables.stores.tar import Archive


class Rewritten(NamedTuple):
    """What became of one file. It was "kept" if its output was there already."""

    file: str
    output: str
    status: Literal["written", "kept", "failed"]
    reason: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The layout and the choice of tracks apply to MP4 files."""

    folder: str
    fragment_seconds: Fraction | None
    interleave_seconds: Fraction | None
    force_co64: bool
    keep: tuple[int, ...] | None
    drop: tuple[int, ...]
    overwrite: bool
    limits: Limits

    def __post_init__(self) -> None:
        for name in ("fragment_seconds", "interleave_seconds"):
            if (seconds := getattr(self, name)) is not None and seconds <= 0:
                raise ValueError(f"{name} must be above 0, not {seconds}")
        if self.fragment_seconds and (self.interleave_seconds or self.force_co64):
            raise ValueError(
                "a fragmented file has no chunks, so neither an interleave period nor co64 applies"
            )

    def output_of(self, entry: Entry) -> str:
        """A path from outside the root, or a URL, goes under the folder whole. None can lead out of it."""
        return self.folder + os.path.normpath("/" + entry.path.rpartition("://")[2].lstrip("/"))

    def write(self, source: Source, output: str) -> None:
        media = opening.open(source, limits=self.limits)
        layout = {}
        if select_tracks := format_of(media).select_tracks:
            media = select_tracks(media, keep=self.keep, drop=self.drop)
            layout = {
                "fragment_seconds": self.fragment_seconds,
                "interleave_seconds": self.interleave_seconds,
                "force_co64": self.force_co64,
            }
        write = format_of(media).require("write", media.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        write(output, media, **layout)


@dataclasses.dataclass(frozen=True)
class RewriteTask:
    entries: list[Entry]
    settings: Settings

    def identity(self) -> object:
        return self.entries, repr(dataclasses.astuple(self.settings))

    def inputs(self) -> list[str]:
        return [entry.location for entry in self.entries]

    def outputs(self) -> list[str]:
        return [self.settings.output_of(entry) for entry in self.entries]

    def run(self) -> Outcome:
        results = [result for entry in self.entries for result in self._rewrite(entry)]
        settled = all(result.status != "failed" for result in results)
        return Outcome.of_records((result._asdict() for result in results), settled=settled)

    def _rewrite(self, entry: Entry) -> list[Rewritten]:
        """A bad input is reported. A fault of the output, such as a full disk, would meet every file."""
        output, source = self.settings.output_of(entry), None
        if entry.obstacle:
            return [Rewritten(entry.name, output, "failed", entry.obstacle)]
        if os.path.exists(output) and not self.settings.overwrite:
            return [Rewritten(entry.name, output, "kept")]
        try:
            if is_shard(entry.location):
                return list(self._rewrite_shard(source := whole_source(entry.location), entry.name, output))
            self.settings.write(source := source_at(entry.location), output)
        except (MediaError, OSError, ValueError) as error:
            if source and isinstance(error, OSError) and error.filename != entry.location:
                raise
            return [
                Rewritten(entry.name, output, "failed", rejection(entry.name, entry.location, error).reason)
            ]
        return [Rewritten(entry.name, output, "written")]

    def _rewrite_shard(self, shard: Stored, name: str, output: str) -> Iterator[Rewritten]:
        """Label files, and media files that cannot be rewritten, are copied as they are."""
        os.makedirs(os.path.dirname(output), exist_ok=True)
        with (
            shard.open() as reader,
            tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(output)) as scratch,
            atomic_output(output) as file,
            tarfile.TarFile(fileobj=file, mode="w", copybufsize=COPY_PIECE_BYTES) as written,
        ):
            archive = Archive(reader)
            for member in archive.members():
                if member.obstacle:
                    raise UnsupportedError(f"{member.name} {member.obstacle}")
                source = shard.part(
                    member.offset, member.size, f"{name}/{member.name}", archive.head_of(member)
                )
                if suffix_of(member.name) in readable_suffixes() and "/." not in "/" + member.name:
                    result = Rewritten(source.name, f"{output}/{member.name}", "written")
                    try:
                        self.settings.write(source, temporary := os.path.join(scratch, "member"))
                        source = FileSource(temporary)
                    except (MediaError, ValueError) as error:
                        reason = rejection(source.name, source.name, error).reason
                        result = result._replace(status="failed", reason=f"{reason} (copied unchanged)")
                    yield result
                header = tarfile.TarInfo(member.name)
                header.size = source.size
                with file_over(source) as content:
                    written.addfile(header, content)


def run_rewrite(runner: Runner, groups: list[list[Entry]], settings: Settings) -> list[Rewritten] | None:
    outputs = Counter(settings.output_of(entry) for group in groups for entry in group)
    if (most := outputs.most_common(1)[0])[1] > 1:
        raise ValueError(
            f"{most[0]}: {most[1]} files would be written there; rewrite their folders one by one"
        )
    if inputs := [entry.name for group in groups for entry in group if entry.location in outputs]:
        raise ValueError(f"{inputs[0]}: would be replaced by an output; give another folder")
    with runner.run("rewrite", len(groups), lambda number: RewriteTask(groups[number], settings)) as outcomes:
        if outcomes is None:
            return None
        return [Rewritten(**record) for number in range(len(groups)) for record in outcomes(number).records]
