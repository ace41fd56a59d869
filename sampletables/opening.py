"""`open`: tell the format from the content and hand the file to its parser."""

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.foreign import refuse_foreign
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.mp4.reader import looks_like_mp4, read_mp4
from sampletables.source import HEAD_BYTES, SourceLike, as_source
from sampletables.wav.reader import looks_like_wav, read_wav

MediaLike = SourceLike | Media


def open(source: MediaLike, *, limits: Limits = DEFAULT_LIMITS) -> Media:
    """Read the tables of an MP4 or WAV file, without decoding anything.

    `source` is a path, a URL, a tar member (`shard.tar/name.mp4`), bytes or a binary file.
    """
    media = open_damaged(source, limits=limits)
    for problem in media.problems:
        if problem.code == "table-mismatch" and media is not source:
            raise MalformedError(f'{media.name}: {problem}; try "sampletables repair"')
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
        if looks_like_mp4(head):
            return read_mp4(reader, head, limits)
        if looks_like_wav(head):
            return read_wav(reader, head, limits)
    from sampletables.stores.tar import refuse_archive

    refuse_archive(source.name, head)
    refuse_foreign(source.name, head)
    raise UnsupportedError(f"{source.name}: not an MP4 or WAV file (it starts with {head[:8]!r})")
