"""The rewrite and repair jobs: each file stored again under another folder, and each shard as a new shard."""

import dataclasses
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from sampletables import formats, mp4, opening
from sampletables.atomic import atomic_output
from sampletables.errors import MediaError, UnsupportedError
from sampletables.formats import format_of, suffixes_by_format
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.mp4.conversion import convert, note_on_left_out, unstorable_tracks
from sampletables.mp4.edits.portable import notes_on_fragmenting
from sampletables.pipeline.corpus.paths import suffix_of
from sampletables.pipeline.corpus.probe import rejection
from sampletables.pipeline.jobs.files import JobFile, is_media_member
from sampletables.pipeline.jobs.parts import Outcome
from sampletables.pipeline.jobs.runner import Runner
from sampletables.repairing import mended
from sampletables.source import COPY_PIECE_BYTES, FileSource, Source
from sampletables.stores.locations import is_shard
from sampletables.stores.resolve import StoredFile, file_over, source_at, whole_source
from sampletables.stores.tar import Archive
from sampletables.wav.conversion import as_wav


class Rewritten(NamedTuple):
    """What `Jobs.rewrite` did with one file.

    Attributes:
        file: The input.
        output: Where it goes.
        status: "written", "failed", or "kept" if the output was there already.
        reason: Why it failed, or what was mended or left out.
    """

    file: str
    output: str
    status: Literal["written", "kept", "failed"]
    reason: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewriteSettings:
    """The layout and the choice of tracks apply only to formats that have `select_tracks`."""

    folder: str
    fragment_seconds: Fraction | None = None
    interleave_seconds: Fraction | None = None
    force_co64: bool = False
    keep: tuple[int, ...] | None = None
    drop: tuple[int, ...] = ()
    overwrite: bool
    limits: Limits
    rotate: int = 0
    drop_location: bool = False

    def __post_init__(self) -> None:
        for name in ("fragment_seconds", "interleave_seconds"):
            if (seconds := getattr(self, name)) is not None and seconds <= 0:
                raise ValueError(f"{name} must be above 0, not {seconds}")
        if self.fragment_seconds and (self.interleave_seconds or self.force_co64):
            raise ValueError(
                "a fragmented file has no chunks, so neither an interleave period nor co64 applies"
            )
        if self.rotate % 90:
            raise ValueError(f"only a multiple of 90 degrees can be stored, not {self.rotate}")

    def identity(self) -> str:
        """Stored parts of a job are known by this, so options that came later count only if they are used."""
        values = dataclasses.astuple(self)
        return repr(values if self.rotate or self.drop_location else values[:-2])

    def path_of(self, file: JobFile) -> str:
        """A path from outside the root, or a URL, goes under the folder whole. None can lead out of it."""
        return self.folder + os.path.normpath("/" + file.path.rpartition("://")[2].lstrip("/"))

    def write(self, source: Source, output: str, name: str, is_renamed: bool) -> str:
        """Returns what was left out. `name` is the one that the output will have in the end."""
        media = opening.open(source, limits=self.limits)
        if select_tracks := format_of(media).select_tracks:
            media = select_tracks(media, keep=self.keep, drop=self.drop)
        left_out: list[str] = []
        if media.format != "mp4" and (is_renamed or format_of(media).write is mp4.write):
            media, left_out = _converted(media, name)
        if media.format == "mp4":
            media = self._changed(media, left_out)
        elif self.drop_location:
            left_out.append(f"a location is not looked for in {media.format.upper()}")
        write, layout = format_of(media).require("write", media.name), {}
        if format_of(media).select_tracks:
            layout = {
                "fragment_seconds": self.fragment_seconds,
                "interleave_seconds": self.interleave_seconds,
                "force_co64": self.force_co64,
            }
        os.makedirs(os.path.dirname(output), exist_ok=True)
        write(output, media, **layout)
        return "; ".join(left_out)

    def _changed(self, media: Media, notes: list[str]) -> Media:
        if self.rotate and media.video:
            media = mp4.rotate(media, self.rotate)
        if self.drop_location:
            known, media = len(media.notes), mp4.drop_location(media)
            notes += media.notes[known:]
        if self.fragment_seconds:
            notes += notes_on_fragmenting(media)
        return media


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepairSettings(RewriteSettings):
    """Each file is mended on its way, and keeps its layout."""

    #: The location of the reference for files that have no tables.
    like: str | None

    def identity(self) -> str:
        return repr(("repair", self.folder, self.overwrite, self.limits, self.like))

    def write(self, source: Source, output: str, name: str, is_renamed: bool) -> str:
        """Returns what was mended, and what could not be."""
        like = None if self.like is None else opening.open(self.like, limits=self.limits)
        media = mended(source, like, self.limits)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        format_of(media).require("write", media.name)(output, media)
        return "; ".join([*media.notes, *(f"could not mend {problem}" for problem in media.problems)])


def _converted(media: Media, name: str) -> tuple[Media, list[str]]:
    """The file in the format that `name` promises, and a note on each track that this leaves out.

    An input's name can mislead: speech corpora call SPHERE files .wav, and MP3 comes wrapped in WAV.
    """
    suffixes = suffixes_by_format()
    if suffix_of(name) in suffixes["wav"]:
        others = [track for track in media.tracks if track is not media.audio]
        return as_wav(media), [f"track {track.id} is left out: WAV holds one track" for track in others]
    if suffix_of(name) not in suffixes["mp4"]:
        raise UnsupportedError(f"{media.name}: it would become MP4 under a name that does not say so")
    return convert(media), [note_on_left_out(track) for track in unstorable_tracks(media)]


def output_names(names: Sequence[str]) -> list[str]:
    """A file that becomes MP4 changes its suffix. Where two would then share a name, it adds one instead."""
    converted = {
        suffix
        for format in formats.FORMATS
        if format.write is mp4.write and format.name != "mp4"
        for suffix in format.suffixes
    }
    wanted = [os.path.splitext(name)[0] + ".mp4" if suffix_of(name) in converted else name for name in names]
    # Some file systems do not tell capitals from small letters.
    claims = Counter(new.lower() for _, new in set(zip(names, wanted, strict=True)))
    return [
        name + ".mp4" if new != name and claims[new.lower()] > 1 else new
        for name, new in zip(names, wanted, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class RewriteTask:
    files: list[JobFile]
    settings: RewriteSettings
    #: The outputs whose suffix is not their input's, by the input's path.
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)

    def identity(self) -> object:
        identity = self.files, self.settings.identity()
        return (*identity, self.outputs()) if self.renamed else identity

    def inputs(self) -> list[str]:
        return [file.location for file in self.files]

    def outputs(self) -> list[str]:
        return [self._output_of(file) for file in self.files]

    def _output_of(self, file: JobFile) -> str:
        return self.renamed.get(file.path) or self.settings.path_of(file)

    def run(self) -> Outcome:
        results = [result for file in self.files for result in self._rewrite(file)]
        settled = all(result.status != "failed" for result in results)
        return Outcome.of_records((result._asdict() for result in results), settled=settled)

    def _rewrite(self, file: JobFile) -> list[Rewritten]:
        """A bad input is reported. A fault of the output, such as a full disk, would meet every file."""
        output, source = self._output_of(file), None
        if file.obstacle:
            return [Rewritten(file.name, output, "failed", file.obstacle)]
        if os.path.exists(output) and not self.settings.overwrite:
            return [Rewritten(file.name, output, "kept")]
        try:
            if is_shard(file.location):
                return list(self._rewrite_shard(source := whole_source(file.location), file.name, output))
            source = source_at(file.location)
            left_out = self.settings.write(source, output, output, file.path in self.renamed)
        except (MediaError, OSError, ValueError) as error:
            if source and isinstance(error, OSError) and error.filename != file.location:
                raise
            reason = rejection(file.name, file.location, error).reason
            return [Rewritten(file.name, output, "failed", reason)]
        return [Rewritten(file.name, output, "written", left_out)]

    def _rewrite_shard(self, shard: StoredFile, name: str, output: str) -> Iterator[Rewritten]:
        """Label files, and media files that cannot be rewritten, are copied as they are."""
        os.makedirs(os.path.dirname(output), exist_ok=True)
        with (
            shard.open() as reader,
            tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(output)) as scratch,
            atomic_output(output) as stream,
            tarfile.TarFile(fileobj=stream, mode="w", copybufsize=COPY_PIECE_BYTES) as written,
        ):
            members = list(Archive(reader).members())
            for member, new_name in zip(members, output_names([each.name for each in members]), strict=True):
                if member.obstacle:
                    raise UnsupportedError(f"{member.name} {member.obstacle}")
                source = shard.part(member.offset, member.size, f"{name}/{member.name}")
                header = tarfile.TarInfo(member.name)
                if is_media_member(member):
                    file, temporary = source.name, os.path.join(scratch, "member")
                    try:
                        reason = self.settings.write(source, temporary, new_name, new_name != member.name)
                        source, header.name = FileSource(temporary), new_name
                        yield Rewritten(file, f"{output}/{new_name}", "written", reason)
                    except (MediaError, ValueError) as error:
                        reason = rejection(source.name, source.name, error).reason
                        yield Rewritten(
                            file, f"{output}/{member.name}", "failed", f"{reason} (copied unchanged)"
                        )
                header.size = source.size
                with file_over(source) as content:
                    written.addfile(header, content)


def run_rewrite(
    runner: Runner, groups: list[list[JobFile]], settings: RewriteSettings
) -> list[Rewritten] | None:
    files = [file for group in groups for file in group]
    paths = [settings.path_of(file) for file in files]
    names = output_names(paths)
    renamed = {file.path: new for file, old, new in zip(files, paths, names, strict=True) if new != old}
    outputs = Counter(names)
    [(output, count)] = outputs.most_common(1)
    if count > 1:
        raise ValueError(f"{output}: {count} files would be written there; rewrite their folders one by one")
    if inputs := [file.name for file in files if file.location in outputs]:
        raise ValueError(f"{inputs[0]}: would be replaced by an output; give another folder")
    tasks = [
        RewriteTask(
            group, settings, {file.path: renamed[file.path] for file in group if file.path in renamed}
        )
        for group in groups
    ]
    return runner.collect("rewrite", tasks, lambda record: Rewritten(**record))
