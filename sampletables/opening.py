"""`open`: hand a file to the format that recognises it, or say what it is and how to convert it."""

import io
import os
import re
import shlex
from typing import BinaryIO

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.formats import format_names, format_of, recognise
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.source import HEAD_BYTES, BytesSource, FileSource, Source, SourceLike, StreamSource
from sampletables.stores.locations import is_plain, is_url

MediaLike = SourceLike | Media

# Formats that we do not read, each with the FFmpeg options and suffix that make it one that we do.
_REMUX = "-c copy", ".mp4"
_REMUX_AUDIO = "-vn -c copy", ".mp4"
_ENCODE = "-c:v libx264 -c:a aac", ".mp4"
_TO_WAV = "-c:a pcm_s24le", ".wav"

_SIGNATURES = (
    # MP4 muxers refuse VP8, so it alone must be encoded again.
    (rb"\x1a\x45\xdf\xa3.*V_VP8", "a WebM file", _ENCODE),
    (rb"\x1a\x45\xdf\xa3.{0,64}webm", "a WebM file", _REMUX),
    (rb"\x1a\x45\xdf\xa3", "a Matroska (MKV or WebM) file", _REMUX),
    (rb"RIFF....AVI ", "an AVI file", _ENCODE),
    (rb"OggS.*\x80theora", "an Ogg file", _ENCODE),
    (rb"OggS", "an Ogg file", _REMUX_AUDIO),
    (rb"fLaC|ID3.*fLaC[\0\x80]", "a FLAC file", _TO_WAV),
    (rb"\xff[\xf0\xf1\xf8\xf9]", "a bare AAC (ADTS) file", _REMUX_AUDIO),
    (rb"ID3|\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd]", "an MP3 file", _REMUX_AUDIO),
    (rb"FORM....AIF[FC]", "an AIFF file", _TO_WAV),
    (rb"caff", "a CAF file", _TO_WAV),
    (rb"NIST_1A", "a NIST SPHERE file", _TO_WAV),
    (rb"\.snd", "a Sun AU file", _TO_WAV),
    (rb"FLV\x01", "an FLV file", _REMUX),
    (rb"(G.{187}){3}|(....G.{187}){3}", "an MPEG transport stream", _REMUX),
    (rb"\0\0\x01\xba", "an MPEG program stream", _REMUX),
    (rb"\x30\x26\xb2\x75", "an ASF (WMV or WMA) file", _ENCODE),
    (rb"GIF8[79]a", "a GIF file", _ENCODE),
)


def open(source: MediaLike, *, limits: Limits = DEFAULT_LIMITS) -> Media:
    """Read the tables of an MP4 or WAV file, without decoding anything.

    The format is told from the content, not the name. Damage that leaves the tables usable, such as a
    truncated download, is listed in the result's `problems`.

    Args:
        source: A path, a URL, a tar member (`shard.tar/name.mp4`), bytes or a binary file. A `Media` is
            returned as it is.
        limits: Bounds on what the file may make us allocate.

    Returns:
        The file's tracks and metadata. It holds no open file.

    Raises:
        MalformedError: The file is empty, its header is damaged, or its tables contradict each other.
        UnsupportedError: The file is of another format, or of a form that is not read.
        LimitError: The file passes one of `limits`.
        OSError: The file is missing or cannot be read. From a server, this may be a `StoreError`.
    """
    media = open_damaged(source, limits=limits)
    for problem in media.problems:
        if problem.code == "table-mismatch" and media is not source:
            remedy = '; try "sampletables repair"' if format_of(media).repair else ""
            raise MalformedError(f"{media.name}: {problem}{remedy}")
    return media


def open_damaged(source: MediaLike, *, limits: Limits = DEFAULT_LIMITS) -> Media:
    """Open a file for verifying or repairing: tables that contradict each other are cut to agree.

    Args:
        source: Anything that `open` takes.
        limits: Bounds on what the file may make us allocate.

    Returns:
        The file, with each contradiction listed in its `problems`.

    Raises:
        MediaError: As for `open`, but for those contradictions.
        OSError: The file is missing or cannot be read.
    """
    if isinstance(source, Media):
        return source
    source = as_source(source)
    if not source.size:
        raise MalformedError(f"{source.name}: the file is empty")
    with source.open() as reader:
        head = reader.read(0, min(HEAD_BYTES, source.size))
        if format := recognise(head):
            return format.read(reader, head, limits)
    from sampletables.stores.tar import refuse_archive

    refuse_archive(source.name, head)
    refuse_foreign(source.name, head)
    raise UnsupportedError(f"{source.name}: not an {format_names()} file (it starts with {head[:8]!r})")


def refuse_foreign(name: str, head: bytes) -> None:
    """Raise if `head` starts a format that we know by name."""
    for pattern, what, (options, suffix) in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            # Without a leading "./", FFmpeg would read "-x" as an option and "x:y" as a protocol.
            local = os.path.basename(name) if is_url(name) else name
            local = os.path.join(".", local) if local.startswith("-") or ":" in local else local
            path = name if is_url(name) else local
            stem, old_suffix = os.path.splitext(local)
            output = stem + ("-converted" if old_suffix.lower() == suffix else "") + suffix
            line = f"ffmpeg -i {shlex.quote(path)} {options} {shlex.quote(output)}"
            raise UnsupportedError(f"{name}: this is {what}, not {format_names()}; convert it with: {line}")


def as_source(source: SourceLike) -> Source:
    """Wrap a path, a URL, a member of a tar shard, bytes or a binary file."""
    if isinstance(source, (str, os.PathLike)):
        if isinstance(path := os.fspath(source), str) and is_plain(path):
            return FileSource(path)
        from sampletables.stores.resolve import source_at  # Ordinary paths need none of its imports.

        return source_at(source)
    if isinstance(source, Source):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return BytesSource(bytes(source))
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError(
            f"expected a path, bytes or a file opened in binary mode, not {type(source).__name__}"
        )
    return _file_object_source(source)


def _file_object_source(file: BinaryIO) -> Source:
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) else "<file>"
    if not file.seekable():
        return BytesSource(file.read(), name)
    # A forked child would share the object's position, and its owner may close it: prefer the path.
    plain = isinstance(getattr(file, "raw", file), io.FileIO) and os.path.isfile(name)
    if plain and os.path.samestat(os.stat(name), os.fstat(file.fileno())):
        file.flush()
        return FileSource(name)
    return StreamSource(file, name)
