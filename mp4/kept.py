"""The boxes of a file that a rewrite carries over, held in `Media.container` and `Track.container`."""

from typing import NamedTuple

from sampletables.mp4.boxes import Kept, body_of, code


class TrackBoxes(NamedTuple):
    """The children at each level. The next level down, and `stbl`, are empty markers of their place."""

    trak: tuple[Kept, ...]
    mdia: tuple[Kept, ...]
    minf: tuple[Kept, ...]

    @property
    def handler(self) -> str:
        return code(body_of(self.mdia, b"hdlr")[8:12])


class MovieBoxes(NamedTuple):
    ftyp: bytes
    moov: tuple[Kept, ...]
    timescale: int
    fragmented: bool = False
    #: How many of `Media.metadata` came before the first `mdat`.
    leading_metadata: int = 0
    #: Whether an edit has outdated the durations in the kept headers.
    edited: bool = False
