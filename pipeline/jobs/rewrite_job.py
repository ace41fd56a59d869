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
from sampletables.formats import format_of
from sampletables.limits import Limits
from sampletables.pipeline.corpus.probe import rejection
from sampletables.pipeline.jobs.files import JobFile, is_media_member
from sampletables.pipeline.jobs.parts import Outcome
from sampletables.pipeline.jobs.runner import Runner
from sampletables.source import COPY_PIECE_BYTES, FileSource, Source
from sampletables.stores.locations import is_shard
from sampletables.stores.resolve import StoredFile, file_over, source_at, whole_source
from sampletables.stores.tar import Archive


class Rewritten(NamedTuple):
    """What `Jobs.rewrite` did with one file.

    Attributes:
        file: The input.
        output: Where it goes.
        status: "written", "failed", or "kept" if the output was there already.
        reason: Why it failed.
    """

    file: str
    output: str
    status: Literal["written", "kept", "failed"]
    reason: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewriteSettings:
    """The layout and the choice of tracks apply only to formats that have `select_tracks`."""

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

    def output_of(self, file: JobFile) -> str:
        """A path from outside the root, or a URL, goes under the folder whole. None can lead out of it."""
        return self.folder + os.path.normpath("/" + file.path.rpartition("://")[2].lstrip("/"))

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
    files: list[JobFile]
    settings: RewriteSettings

    def identity(self) -> object:
        return self.files, repr(dataclasses.astuple(self.settings))

    def inputs(self) -> list[str]:
        return [file.location for file in self.files]

    def outputs(self) -> list[str]:
        return [self.settings.output_of(file) for file in self.files]

    def run(self) -> Outcome:
        results = [result for file in self.files for result in self._rewrite(file)]
        settled = all(result.status != "failed" for result in results)
        return Outcome.of_records((result._asdict() for result in results), settled=settled)

    def _rewrite(self, file: JobFile) -> list[Rewritten]:
        """A bad input is reported. A fault of the output, such as a full disk, would meet every file."""
        output, source = self.settings.output_of(file), None
        if file.obstacle:
            return [Rewritten(file.name, output, "failed", file.obstacle)]
        if os.path.exists(output) and not self.settings.overwrite:
            return [Rewritten(file.name, output, "kept")]
        try:
            if is_shard(file.location):
                return list(self._rewrite_shard(source := whole_source(file.location), file.name, output))
            self.settings.write(source := source_at(file.location), output)
        except (MediaError, OSError, ValueError) as error:
            if source and isinstance(error, OSError) and error.filename != file.location:
                raise
            reason = rejection(file.name, file.location, error).reason
            return [Rewritten(file.name, output, "failed", reason)]
        return [Rewritten(file.name, output, "written")]

    def _rewrite_shard(self, shard: StoredFile, name: str, output: str) -> Iterator[Rewritten]:
        """Label files, and media files that cannot be rewritten, are copied as they are."""
        os.makedirs(os.path.dirname(output), exist_ok=True)
        with (
            shard.open() as reader,
            tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(output)) as scratch,
            atomic_output(output) as stream,
            tarfile.TarFile(fileobj=stream, mode="w", copybufsize=COPY_PIECE_BYTES) as written,
        ):
            archive = Archive(reader)
            for member in archive.members():
                if member.obstacle:
                    raise UnsupportedError(f"{member.name} {member.obstacle}")
                source = shard.part(
                    member.offset, member.size, f"{name}/{member.name}", archive.head_of(member)
                )
                if is_media_member(member):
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


def run_rewrite(
    runner: Runner, groups: list[list[JobFile]], settings: RewriteSettings
) -> list[Rewritten] | None:
    outputs = Counter(settings.output_of(file) for group in groups for file in group)
    [(output, count)] = outputs.most_common(1)
    if count > 1:
        raise ValueError(f"{output}: {count} files would be written there; rewrite their folders one by one")
    if inputs := [file.name for group in groups for file in group if file.location in outputs]:
        raise ValueError(f"{inputs[0]}: would be replaced by an output; give another folder")
    tasks = [RewriteTask(group, settings) for group in groups]
    return runner.collect("rewrite", tasks, lambda record: Rewritten(**record))
