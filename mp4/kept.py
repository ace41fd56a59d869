"""The boxes of a file that a rewrite carries over, held in `Media.container` and `Track.container`.

A movie or a track that came from no file gets default ones.
"""

import dataclasses
from typing import Any, NamedTuple

from sampletables.description import Orientation
from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.mp4.boxes import Kept, body_of, build_fields, code, full_box, parse_fields
from sampletables.track import Track

_ONE = 1 << 16
_ENABLED_AND_IN_MOVIE = 3
_REST_OF_TKHD_BYTES = 60
_HANDLERS = {"video": b"vide", "audio": b"soun", "subtitle": b"sbtl"}
_MEDIA_HEADERS = {"video": (b"vmhd", b"\0\0\0\1" + bytes(8)), "audio": (b"smhd", bytes(8))}
SELF_CONTAINED = full_box(b"dref", 0, 0, (1).to_bytes(4), full_box(b"url ", 0, 1))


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
    #: Whether the samples lie in another container, whose order is no guide to MP4's chunks.
    converted: bool = False


def movie_boxes(media: Media) -> MovieBoxes:
    if media.format != "mp4":
        raise UnsupportedError(
            f"{media.name} is a {media.format.upper()} file; use sampletables.{media.format} for it"
        )
    if isinstance(media.container, MovieBoxes):
        return media.container
    return MovieBoxes(b"isom\0\0\2\0isomiso2mp41", (default_mvhd(),), 1000)


def default_mvhd() -> Kept:
    return b"mvhd", build_fields("mvhd", timescale=0, duration=0, next_track_id=0)


def default_tkhd(kind: str, width: int, height: int, orientation: Orientation) -> Kept:
    first = build_fields("tkhd", flags=_ENABLED_AND_IN_MOVIE, track_id=0, duration=0)
    return b"tkhd", first + build_fields(
        "rest of tkhd",
        volume=256 if kind == "audio" else 0,
        matrix=matrix_for(width, height, orientation),
        width=width * _ONE,
        height=height * _ONE,
    )


def default_hdlr(kind: str) -> Kept:
    return b"hdlr", bytes(8) + _HANDLERS.get(kind, b"meta") + bytes(13)


def with_first(boxes: tuple[Kept, ...], new: Kept) -> tuple[Kept, ...]:
    """The boxes, with `new` in front and in place of any of its type."""
    return new, *(old for old in boxes if old[0] != new[0])


def track_boxes(track: Track) -> TrackBoxes:
    if isinstance(track.container, TrackBoxes):
        return track.container
    tkhd = default_tkhd(track.kind, track.description.width, track.description.height, track.orientation)
    mdhd = build_fields("mdhd", timescale=0, duration=0) + build_fields("rest of mdhd")
    return TrackBoxes(
        trak=(tkhd, (b"mdia", b"")),
        mdia=((b"mdhd", mdhd), default_hdlr(track.kind), (b"minf", b"")),
        minf=(
            _MEDIA_HEADERS.get(track.kind, (b"nmhd", bytes(4))),
            (b"dinf", SELF_CONTAINED),
            (b"stbl", b""),
        ),
    )


def tkhd_fields(track: Track) -> dict[str, Any]:
    """Those after its duration, such as the matrix and the size."""
    _, rest = parse_fields("tkhd", body_of(track_boxes(track).trak, b"tkhd"))
    return parse_fields("rest of tkhd", rest.ljust(_REST_OF_TKHD_BYTES, b"\0"))[0]


def with_tkhd(track: Track, **changes: Any) -> Track:
    """The track with some of `tkhd_fields` changed."""
    boxes = track_boxes(track)
    first = build_fields("tkhd", **parse_fields("tkhd", body_of(boxes.trak, b"tkhd"))[0])
    tkhd = first + build_fields("rest of tkhd", **tkhd_fields(track) | changes)
    return dataclasses.replace(track, container=boxes._replace(trak=with_first(boxes.trak, (b"tkhd", tkhd))))


def is_untimed(track: Track) -> bool:
    """Whether it is data whose samples all last no time, such as the index that a GoPro recovers files by."""
    return track.kind == "data" and len(track.table) > 0 and track.table.end_dts == track.table.start_dts


def matrix_for(width: int, height: int, orientation: Orientation) -> list[int]:
    """It turns the picture as the track's orientation says, and moves its corner back to the origin."""
    transpose, flip_x, flip_y = orientation
    x_sign, y_sign = -1 if flip_x else 1, -1 if flip_y else 1
    a, b, c, d = (0, y_sign, x_sign, 0) if transpose else (x_sign, 0, 0, y_sign)
    x, y = (-min(a, 0) * width - min(c, 0) * height, -min(b, 0) * width - min(d, 0) * height)
    return [a * _ONE, b * _ONE, 0, c * _ONE, d * _ONE, 0, x * _ONE, y * _ONE, 1 << 30]
