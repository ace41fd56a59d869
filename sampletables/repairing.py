"""Choosing between mending a file's tables and rebuilding them, for the command and for the job."""

import dataclasses
from collections.abc import Callable

from sampletables import opening
from sampletables.atomic import OnProgress
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.formats import format_of, recognise
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.source import HEAD_BYTES, Source, SourceLike


def mended(
    source: SourceLike,
    like: Media | None,
    limits: Limits = DEFAULT_LIMITS,
    progress: OnProgress | None = None,
) -> Media:
    """A file that has its tables is mended from them. Any other is rebuilt, if there is a reference."""
    source = opening.as_source(source)
    if like is None:
        media = opening.open_damaged(source, limits=limits)
    elif opened := _with_tables(source, limits):
        media = opened
    else:
        return opening.recover(source, like, limits=limits, progress=progress)
    repair: Callable[[Media], Media] = format_of(media).require("repair", media.name)
    media = repair(media)
    if like is not None and media.notes:
        return dataclasses.replace(
            media, notes=(*media.notes, "it has tables, so the reference was not used")
        )
    return media


def _with_tables(source: Source, limits: Limits) -> Media | None:
    """The opened file, or None if it is a recording whose tables must be rebuilt."""
    format = recognise(source.read(0, min(HEAD_BYTES, source.size)))
    if format is None and source.size:  # FFmpeg's demuxers would find something or other in bare media.
        return None
    try:
        media = opening.open_damaged(source, limits=limits)
    except (MalformedError, UnsupportedError):
        if format is None or format.name != "mp4":
            raise
        return None
    return None if media.format == "mp4" and _lacks_tables(media) else media


def _lacks_tables(media: Media) -> bool:
    """Whether `moov` is a placeholder with no samples, or was being written when the device stopped."""
    is_cut = any(
        problem.code == "box-size" and problem.place.startswith("byte") for problem in media.problems
    )
    return is_cut or not any(len(track.table) for track in media.tracks)
