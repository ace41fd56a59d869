"""`open`: hand a file to the format that recognises it, or else to FFmpeg's demuxers."""

import io
import os
import re
from typing import BinaryIO

import numpy as np

from sampletables.atomic import OnProgress
from sampletables.containers.id3 import after_tags
from sampletables.containers.views import Pieces
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.formats import OTHER, recognise
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.source import HEAD_BYTES, BytesSource, FileSource, Reader, Source, SourceLike, StreamSource
from sampletables.stores.locations import is_plain

MediaLike = SourceLike | Media

_PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat version|\[playlist\]|v=0\s|<.*<MPD\b)", re.DOTALL
)


def open(source: MediaLike, *, limits: Limits = DEFAULT_LIMITS) -> Media:
    """Read the tables of an audio or video file.

    MP4, WAV and most FLAC and MP3 files are counted from their headers. Any other format that FFmpeg reads
    costs a pass over the file. The format is told from the content, not the name. Damage that
    leaves the tables usable, such as a truncated download, is listed in the result's `problems`.

    Args:
        source: A path, a URL, a tar member (`shard.tar/name.mp4`), bytes or a binary file. A `Media` is
            returned as it is.
        limits: Bounds on what the file may make us allocate.

    Returns:
        The file's tracks and metadata. It holds no open file.

    Raises:
        MalformedError: The file is empty, its header is damaged, or its tables contradict each other.
        UnsupportedError: The file is no audio or video file, is a playlist, or is of a form that is not read.
        LimitError: The file passes one of `limits`.
        OSError: The file is missing or cannot be read. From a server, this may be a `StoreError`.
    """
    media = open_damaged(source, limits=limits)
    for problem in media.problems:
        if problem.code == "table-mismatch" and media is not source:
            remedy = '; try "sampletables repair"' if problem.repairable else ""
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
        if not head.startswith(b"ID3"):
            format = recognise(head)
            return format.read(reader, head, limits) if format else _read_unknown(reader, head, limits)
        start, untagged_head = after_tags(reader, head)
        format = recognise(untagged_head) or recognise(head) or OTHER
        if format.reads_tags:
            return format.read(reader, head, limits)
    with Pieces(source, np.array([0, source.size - start]), np.array([start])).open() as reader:
        return format.read(reader, untagged_head, limits)


def recover(
    source: SourceLike,
    like: MediaLike,
    *,
    limits: Limits = DEFAULT_LIMITS,
    progress: OnProgress | None = None,
) -> Media:
    """Rebuild the tables of an MP4 or MOV recording that has no `moov`, from its media.

    It finds H.264 or HEVC pictures and AAC or PCM sound, and steps over anything else. The times are lost
    with `moov`, so they are inferred from the reference and from how the tracks are interleaved.

    Args:
        source: The broken file. It is only read, once through.
        like: A healthy file that the same device recorded with the same settings. A second of it will do.
        limits: Bounds on what the files may make us allocate.
        progress: Called with the bytes done and the total as the media is read.

    Returns:
        The recording, for `mp4.write`. Its `notes` say what was recovered, skipped and guessed.

    Raises:
        UnsupportedError: The reference does not fit or has no such video, or no picture is whole.
        MediaError: The reference does not open.
        OSError: A file is missing or cannot be read.
    """
    from sampletables.mp4.recovery.recover import recover  # It loads PyAV.

    return recover(as_source(source), open(like, limits=limits), limits, progress)


def _read_unknown(reader: Reader, head: bytes, limits: Limits) -> Media:
    """Let FFmpeg try a file that starts like no format of ours."""
    from sampletables.stores.tar import refuse_archive

    name = reader.source.name
    refuse_archive(name, head)
    if _PLAYLIST.match(head):
        raise UnsupportedError(f"{name}: is a playlist; name the files in it, which we never open for it")
    try:
        return OTHER.read(reader, head, limits)
    except MalformedError as error:
        message = f"{name}: not an audio or video file that FFmpeg reads (it starts with {head[:8]!r})"
        raise UnsupportedError(message) from error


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
