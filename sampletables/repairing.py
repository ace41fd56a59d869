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
    """A file that opens is mended from its own tables. Any other is rebuilt, if there is a reference."""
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
    repair: Callable[[Media], Media] = format_of(media).require("repair", media.name)
    media = repair(media)
    if like is not None and media.notes:
        return dataclasses.replace(
            media, notes=(*media.notes, "it has tables, so the reference was not used")
        )
    return media
