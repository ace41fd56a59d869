"""Choosing between mending a file's tables and rebuilding them, for the command and for the job."""

import dataclasses
from collections.abc import Callable

from sampletables import opening
from sampletables.atomic import OnProgress
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.formats import format_of, recognise
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.source import HEAD_BYTES, SourceLike


def mended(
    source: SourceLike,
    like: Media | None,
    limits: Limits = DEFAULT_LIMITS,
    progress: OnProgress | None = None,
) -> Media:
    """A file that has its tables is mended from them. Any other is rebuilt, if there is a reference."""
    source = opening.as_source(source)
    format = recognise(source.read(0, min(HEAD_BYTES, source.size)))
    # FFmpeg's demuxers would find something or other in bare media.
    if like is not None and format is None and source.size:
        return opening.recover(source, like, limits=limits, progress=progress)
    try:
        media = opening.open_damaged(source, limits=limits)
    except (MalformedError, UnsupportedError):
        if like is None or format is None or format.name != "mp4":
            raise
        return opening.recover(source, like, limits=limits, progress=progress)
    if like is not None and media.format == "mp4" and _lacks_tables(media):
        return opening.recover(source, like, limits=limits, progress=progress)
    repair: Callable[[Media], Media] = format_of(media).require("repair", media.name)
    media = repair(media)
    if like is not None and media.notes:
        return dataclasses.replace(
            media, notes=(*media.notes, "it has tables, so the reference was not used")
        )
    return media


def _lacks_tables(media: Media) -> bool:
    """Whether `moov` is a placeholder with no samples, or was being written when the device stopped."""
    is_cut = any(
        problem.code == "box-size" and problem.place.startswith("byte") for problem in media.problems
    )
    return is_cut or not any(len(track.table) for track in media.tracks)
