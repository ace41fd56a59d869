"""`open`: tell the format from the content and hand the file to its parser."""

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.foreign import refuse_foreign
from sampletables.formats import format_names, format_of, recognise
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.source import HEAD_BYTES, SourceLike, as_source

MediaLike = SourceLike | Media


def open(source: MediaLike, *, limits: Limits = DEFAULT_LIMITS) -> Media:
    """Read the tables of an MP4 or WAV file, without decoding anything.

    `source` is a path, a URL, a tar member (`shard.tar/name.mp4`), bytes or a binary file.
    """
    media = open_damaged(source, limits=limits)
    for problem in media.problems:
        if problem.code == "table-mismatch" and media is not source:
            remedy = '; try "sampletables repair"' if format_of(media).repair else ""
            raise MalformedError(f"{media.name}: {problem}{remedy}")
    return media


def open_damaged(source: MediaLike, *, limits: Limits = DEFAULT_LIMITS) -> Media:
    """Like `open`, but tables that contradict each other are cut to agree. For verifying and repairing."""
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
