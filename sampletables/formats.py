"""The file formats: one record for each, which says how to recognise it and what can be done with it.

Nothing above this module knows one format from another. To add a format, write a function that reads it
into a `Media`, and add its record to `FORMATS`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from sampletables import mp4, wav
from sampletables.containers import read_demuxed
from sampletables.containers.bare_track import is_worth_keeping
from sampletables.containers.flac import read_flac
from sampletables.containers.mp3 import read_mp3
from sampletables.errors import Problem, UnsupportedError
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.mp4 import facts as mp4_facts
from sampletables.mp4.checks import check_bitstream, check_tables
from sampletables.mp4.reader import list_boxes, looks_like_mp4, read_mp4
from sampletables.source import Reader
from sampletables.track import Track
from sampletables.wav import facts as wav_facts
from sampletables.wav.reader import list_chunks, looks_like_wav, read_wav

# The abilities that a command cannot do without, as they end the sentence "These files cannot be ...".
_NEEDED = {
    "tree": "shown as boxes",
    "write": "written",
    "trim": "trimmed",
    "join": "joined",
    "repair": "repaired",
    "retime": "retimed",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """Only the first four fields are required. They are enough to open, scan, verify, decode and load.

    An edit may return a `Media` of another format, and that format's `write` then stores it. So a format
    with no writer of its own can still be trimmed or rewritten into MP4. Records may share their functions.
    """

    #: What `read` puts in `Media.format`. Messages give it in capitals.
    name: str
    #: The suffixes that a scan of a folder or shard takes, in lower case. The first is the usual one.
    suffixes: tuple[str, ...]
    #: Whether a file is of this format, from its first `HEAD_BYTES` bytes or all of a shorter one.
    recognises: Callable[[bytes], bool]
    #: Builds the tables, given those same first bytes.
    read: Callable[[Reader, bytes, Limits], Media]

    #: The depth, type, offset and size of each of the file's boxes or chunks.
    tree: Callable[[Reader, Limits], Iterable[tuple[int, str, int, int]]] | None = None
    #: What `verify` finds beyond `Media.problems`.
    check: Callable[[Media], Iterable[Problem]] | None = None
    #: What a deep `verify` finds in a video track's packets, before it decodes them.
    check_video: Callable[[Track], Iterable[Problem]] | None = None

    #: What `info` shows beside the tracks, by name.
    facts: Callable[[Media], dict[str, Any]] | None = None
    #: The start and the title of each chapter.
    chapters: Callable[[Media], list[tuple[Fraction, str]]] | None = None

    #: These take the arguments of `wav.write`, `wav.trim`, `wav.concat`, `wav.repair` and `mp4.retime`.
    write: Callable[..., None] | None = None
    trim: Callable[..., Media] | None = None
    join: Callable[..., Media] | None = None
    repair: Callable[[Media], Media] | None = None
    retime: Callable[..., Media] | None = None
    #: As `mp4.select_tracks`. The writer of its result also takes the layout options of `mp4.write`.
    select_tracks: Callable[..., Media] | None = None

    #: Whether `trim` and `join` make edit lists, and so also take `portable`.
    has_edit_lists: bool = False
    #: Whether a file's tables cost so much to find that an index should keep them.
    worth_keeping: Callable[[Media], bool] | None = None
    #: Further suffixes that an output may have, though a scan does not take them.
    output_suffixes: tuple[str, ...] = ()
    #: Whether `read` steps over leading ID3 tags. Other readers are given the file without them.
    reads_tags: bool = False
    #: Whether PCM is presented just as it is stored, so that a loader may read it without the table.
    plain_pcm: bool = False
    #: Why an ability is absent, by its field's name, where there is more to say than that it is.
    refusals: Mapping[str, str] = field(default_factory=dict)

    def require(self, ability: str, file: str) -> Any:
        """The function in the field named `ability`, or an error that says that `file` cannot have it."""
        if function := getattr(self, ability):
            return function
        owners: dict[object, Format] = {}
        for format in FORMATS:  # Later formats borrow the functions of the first ones.
            owners.setdefault(getattr(format, ability), format)
        able = _either(format for function, format in owners.items() if function)
        reason = f"{self.name.upper()} files cannot be {_NEEDED[ability]}; convert it to {able} with FFmpeg"
        raise UnsupportedError(f"{file}: {self.refusals.get(ability, reason)}")


def _read_only(name: str, suffixes: str, signature: bytes, **fields: Any) -> Format:
    """A format that we do not write. Unless `fields` say otherwise, FFmpeg's demuxer reads it."""
    pattern = re.compile(signature, re.DOTALL)
    usual = {
        "recognises": lambda head: bool(pattern.match(head)),
        "read": read_demuxed,
        "worth_keeping": lambda media: True,
        # These make MP4 of it.
        "has_edit_lists": True,
        "write": mp4.write,
        "trim": mp4.trim,
        "join": mp4.concat,
        "retime": mp4.retime,
        "select_tracks": mp4.select_tracks,
        "refusals": {
            "repair": 'only MP4 and WAV can be repaired; "sampletables rewrite" stores what is readable',
            "tree": 'only MP4 and WAV are shown as boxes; "sampletables samples" lists its packets',
        },
    }
    return Format(name=name, suffixes=tuple(suffixes.split()), **usual | fields)  # type: ignore[arg-type]


#: Whatever else FFmpeg reads. It is tried last, and `Media.format` is then FFmpeg's name for the container.
OTHER = _read_only(
    "other",
    ".ac3 .amr .ape .au .caf .dts .dv .eac3 .ivf .mxf .nut .rm .rmvb .snd .tta .wv .y4m",
    rb"caff|\.snd",
    reads_tags=True,
)

#: In the order in which they are tried. Use the functions below, which see a list that a test has changed.
FORMATS: tuple[Format, ...] = (
    Format(
        name="mp4",
        suffixes=(".mp4", ".m4v", ".m4a", ".m4b", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".ismv", ".isma"),
        output_suffixes=(".m4p", ".m4r", ".m4s", ".f4a", ".mj2", ".cmfa", ".cmfv"),
        recognises=looks_like_mp4,
        read=read_mp4,
        tree=list_boxes,
        check=check_tables,
        check_video=check_bitstream,
        facts=mp4_facts.facts_of,
        chapters=mp4_facts.chapters,
        has_edit_lists=True,
        write=mp4.write,
        trim=mp4.trim,
        join=mp4.concat,
        repair=mp4.repair,
        retime=mp4.retime,
        select_tracks=mp4.select_tracks,
    ),
    Format(
        name="wav",
        suffixes=(".wav", ".wave", ".bwf", ".rf64", ".w64"),
        output_suffixes=(".bw64",),
        recognises=looks_like_wav,
        read=read_wav,
        tree=list_chunks,
        facts=wav_facts.facts_of,
        chapters=wav_facts.cue_points,
        write=wav.write,
        trim=wav.trim,
        join=wav.concat,
        repair=wav.repair,
        plain_pcm=True,
        refusals={"retime": "a WAV file has no timestamps to change"},
    ),
    _read_only("flac", ".flac", rb"fLaC", reads_tags=True, read=read_flac, worth_keeping=is_worth_keeping),
    _read_only("aac", ".aac .adts", rb"\xff[\xf0\xf1\xf8\xf9]", reads_tags=True),
    _read_only(
        "mp3",
        ".mp3 .mp2",
        rb"ID3|\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]",
        reads_tags=True,
        read=read_mp3,
        worth_keeping=is_worth_keeping,
    ),
    _read_only("ogg", ".ogg .oga .ogv .opus .spx", rb"OggS"),
    _read_only("matroska", ".mkv .mka .webm .weba", rb"\x1a\x45\xdf\xa3"),
    _read_only("avi", ".avi .divx", rb"RIFF....AVI "),
    _read_only("mpegts", ".ts .m2t .m2ts .mts", rb"(G.{187}){3}|(....G.{187}){3}"),
    _read_only("aiff", ".aiff .aif .aifc", rb"FORM....AIF[FC]"),
    _read_only("nistsphere", ".sph .nist .wv1 .wv2", rb"NIST_1A"),
    _read_only("flv", ".flv", rb"FLV\x01"),
    _read_only("mpeg", ".mpg .mpeg .vob", rb"\0\0\x01\xba"),
    _read_only("asf", ".wmv .wma .asf", rb"\x30\x26\xb2\x75"),
    OTHER,
)


def recognise(head: bytes) -> Format | None:
    """The format of the file that starts with `head`."""
    for format in FORMATS:
        if format.recognises(head):
            return format
    return None


def format_of(media: Media) -> Format:
    for format in FORMATS:
        if format.name == media.format:
            return format
    return OTHER


def readable_suffixes() -> frozenset[str]:
    """The suffixes that a scan takes."""
    return frozenset(suffix for format in FORMATS for suffix in format.suffixes)


def suffixes_by_format() -> dict[str, tuple[str, ...]]:
    """Every suffix that promises a format, under the format's name."""
    return {format.name: format.suffixes + format.output_suffixes for format in FORMATS}


def _either(formats: Iterable[Format]) -> str:
    *names, last = (format.name.upper() for format in formats)
    return f"{', '.join(names)} or {last}" if names else last
