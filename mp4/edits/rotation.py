"""Turning the picture, by changing only the matrix that players show it through."""

import dataclasses

from sampletables.description import Orientation
from sampletables.media import Media
from sampletables.mp4.boxes import body_of, build_fields, parse_fields
from sampletables.mp4.conversion import as_mp4
from sampletables.mp4.edits.tracks import revised
from sampletables.mp4.kept import matrix_for, movie_boxes, tkhd_fields, with_first, with_tkhd
from sampletables.track import Track


def rotate(media: Media, degrees: int) -> Media:
    """Turn every video track from how it is shown now. No picture is changed.

    Args:
        media: Any file but a WAV, opened or edited. The result is MP4.
        degrees: Clockwise, and a multiple of 90. A negative number turns the other way.

    Returns:
        The turned file, for `write`.

    Raises:
        ValueError: `degrees` is no multiple of 90.
        UnsupportedError: There is no video.
    """
    if degrees % 90:
        raise ValueError(f"only a multiple of 90 degrees can be stored, not {degrees}")
    media = as_mp4(media)
    media.choose("video")
    turned = revised(media, [_turned(track, int(degrees) // 90 % 4) for track in media.tracks])
    # A track's orientation includes what the movie's own matrix does, which must not be applied twice.
    kept = movie_boxes(turned)
    fields, _ = parse_fields("mvhd", body_of(kept.moov, b"mvhd"))
    mvhd = build_fields("mvhd", **fields | {"matrix": matrix_for(0, 0, Orientation())})
    return dataclasses.replace(turned, container=kept._replace(moov=with_first(kept.moov, (b"mvhd", mvhd))))


def _turned(track: Track, quarters: int) -> Track:
    if track.kind != "video":
        return track
    transpose, flip_x, flip_y = track.orientation
    for _ in range(quarters):
        transpose, flip_x, flip_y = not transpose, not flip_y, flip_x
    orientation, old = Orientation(transpose, flip_x, flip_y), tkhd_fields(track)
    width, height = (min(old[side] >> 16, 2**15 - 1) for side in ("width", "height"))
    turned = with_tkhd(track, matrix=matrix_for(width, height, orientation))
    return dataclasses.replace(turned, orientation=orientation)
