"""The header boxes of tracks and movies that came from no file."""

import struct

from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.mp4.boxes import full_box
from sampletables.mp4.kept import MovieBoxes, TrackBoxes
from sampletables.track import Track

_ONE = 1 << 16
_UNDETERMINED_LANGUAGE = 0x55C4
_HANDLERS = {"video": b"vide", "audio": b"soun", "subtitle": b"sbtl"}
_MEDIA_HEADERS = {"video": (b"vmhd", b"\0\0\0\1" + bytes(8)), "audio": (b"smhd", bytes(8))}
SELF_CONTAINED = full_box(b"dref", 0, 0, (1).to_bytes(4), full_box(b"url ", 0, 1))


def _matrix(a: int = 1, b: int = 0, c: int = 0, d: int = 1, width: int = 0, height: int = 0) -> bytes:
    x, y = (-min(a, 0) * width - min(c, 0) * height, -min(b, 0) * width - min(d, 0) * height)
    return struct.pack(">9i", a * _ONE, b * _ONE, 0, c * _ONE, d * _ONE, 0, x * _ONE, y * _ONE, 1 << 30)


def movie_boxes(media: Media) -> MovieBoxes:
    if media.format != "mp4":
        raise UnsupportedError(
            f"{media.name} is a {media.format.upper()} file; use sampletables.{media.format} for it"
        )
    if isinstance(media.container, MovieBoxes):
        return media.container
    mvhd = bytes(20) + struct.pack(">IH10x", _ONE, 256) + _matrix() + bytes(28)
    return MovieBoxes(b"isom\0\0\2\0isomiso2mp41", ((b"mvhd", mvhd),), 1000)


def track_boxes(track: Track) -> TrackBoxes:
    if isinstance(track.container, TrackBoxes):
        return track.container
    width, height = track.description.width, track.description.height
    transpose, flip_x, flip_y = track.orientation
    x, y = -1 if flip_x else 1, -1 if flip_y else 1
    matrix = _matrix(*((0, y, x, 0) if transpose else (x, 0, 0, y)), width, height)
    volume = 256 * (track.kind == "audio")
    tkhd = (
        b"\0\0\0\3"
        + bytes(32)
        + struct.pack(">H2x", volume)
        + matrix
        + struct.pack(">II", width * _ONE, height * _ONE)
    )
    mdhd = bytes(20) + struct.pack(">H2x", _UNDETERMINED_LANGUAGE)
    hdlr = bytes(8) + _HANDLERS.get(track.kind, b"meta") + bytes(13)
    return TrackBoxes(
        trak=((b"tkhd", tkhd), (b"mdia", b"")),
        mdia=((b"mdhd", mdhd), (b"hdlr", hdlr), (b"minf", b"")),
        minf=(
            _MEDIA_HEADERS.get(track.kind, (b"nmhd", bytes(4))),
            (b"dinf", SELF_CONTAINED),
            (b"stbl", b""),
        ),
    )
