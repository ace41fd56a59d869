"""Choosing a clip: its frames, and its resize, crop and flip. Every device renders the same choice."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.corpus.cuts import SLACK_SECONDS, SLACK_STEPS
from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.streams.bound import place
from sampletables.pipeline.streams.video import Video
from sampletables.timeline import as_seconds
from sampletables.track import Track


@dataclass(frozen=True)
class Geometry:
    """The displayed frame is scaled to `resized` (height, width), then cropped, then mirrored."""

    resized: tuple[int, int]
    top: int
    left: int
    height: int
    width: int
    flip: bool


@dataclass(frozen=True)
class Clip:
    """Frames `indices` of `track`, repeats included, then `padding` frames of zeros.

    The first `length` are real. The clip plays from `start` to `end` seconds; an empty one has no track.
    """

    track: Track | None
    indices: Ints
    padding: int
    length: int
    geometry: Geometry
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(0)


def available_frames(video: Video, frames: Ints, frame_rate: NDArray[np.float64]) -> Ints:
    """How many frames the stride or rate finds in items with these counts and average rates."""
    if video.rate is None:
        return -(-frames // video.stride)
    wanted = frames * float(video.rate) / np.where(frame_rate > 0, frame_rate, np.inf)
    return np.asarray(np.maximum(np.ceil(wanted - SLACK_STEPS), frames > 0), np.int64)


def resized_sides(video: Video, height: Any, width: Any) -> tuple[Any, Any]:
    """Works on numbers and on arrays. The longer side is rounded half up."""
    if video.size:
        return height * 0 + video.size[0], width * 0 + video.size[1]
    if video.short_side is None:
        return height, width
    short = np.maximum(np.minimum(height, width), 1)
    scaled_height, scaled_width = (
        (2 * side * video.short_side + short) // (2 * short) for side in (height, width)
    )
    return scaled_height, scaled_width


def choose_geometry(video: Video, height: int, width: int, chances: tuple[float, float, float]) -> Geometry:
    """`chances` decide the crop's top and left, and the flip."""
    full_height, full_width = map(int, resized_sides(video, height, width))
    crop_height, crop_width = video.crop or (full_height, full_width)
    position = video.crop_position or ("random" if video.position == "random" else "center")
    top = int(place(position, full_height - crop_height, chances[0]))
    left = int(place(position, full_width - crop_width, chances[1]))
    return Geometry(
        (full_height, full_width), top, left, crop_height, crop_width, bool(chances[2] < video.flip)
    )


def choose_clip(
    video: Video, track: Track, item: range, length: int, chance: float, geometry: Geometry
) -> Clip:
    """`length` real frames from the item's frames `item`."""
    end = track.frames.time_of(item.stop) if item.stop < track.num_frames else track.frames.end
    if video.spread:
        indices = item.start + (2 * np.arange(length) * (len(item) - 1) + length - 1) // max(
            2 * length - 2, 1
        )
        indices += len(item) // 2 if length == 1 else 0
    elif video.rate is None:
        slack = len(item) - ((length - 1) * video.stride + 1) if length == video.frames else 0
        first = item.start + int(place(video.position, slack, chance))
        indices = first + np.arange(length) * video.stride
        if (stop := first + length * video.stride) < item.stop:
            end = track.frames.time_of(stop)
    else:
        indices = _at_rate(video, track.frames.seconds[item.start : item.stop], float(end), length, chance)
        indices += item.start
        end = min(end, track.frames.time_of(int(indices[0])) + length / as_seconds(video.rate))
    start = track.frames.time_of(int(indices[0]))
    lacking = (video.frames or length) - length
    if lacking and video.short != "pad":
        indices = np.pad(indices, (0, lacking), "wrap" if video.short == "loop" else "edge")
    return Clip(track, indices, (video.frames or length) - len(indices), length, geometry, start, end)


def _at_rate(video: Video, seconds: NDArray[np.float64], end: float, length: int, chance: float) -> Ints:
    """The frames on screen at even intervals, from a frame early enough for all of them to fit."""
    offsets = np.arange(length) / float(video.rate or 1)
    fitting = int(seconds.searchsorted(end - offsets[-1] - SLACK_SECONDS)) if length == video.frames else 1
    first = int(place(video.position, max(fitting - 1, 0), chance))
    return np.asarray(seconds.searchsorted(seconds[first] + offsets + SLACK_SECONDS, side="right") - 1)
