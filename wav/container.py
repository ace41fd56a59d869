"""What a WAV file holds beside its track, kept so that it can be written again."""

from dataclasses import dataclass, field
from enum import IntEnum

from sampletables.media import Metadata
from sampletables.wav.forms import RIFF, Form


class Position(IntEnum):
    BEFORE_FMT = 0
    BEFORE_DATA = 1
    AFTER_DATA = 2


@dataclass(frozen=True)
class MetadataChunk(Metadata):
    """A chunk that remembers where it stood."""

    position: Position = field(default=Position.BEFORE_DATA, repr=False)
    #: Wave64's id in full.
    guid: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Container:
    """The `Media.container` of a WAV file."""

    form: Form = RIFF
    #: What the `fact` chunk says, right or wrong.
    fact: int | None = None
    #: Audio after the end that a stale header claims.
    unclaimed: Metadata | None = None
    #: Bytes after the last chunk, such as an ID3 tag.
    trailer: Metadata | None = None
