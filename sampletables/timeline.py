"""Exact time: seconds as fractions, and edit lists laid on the movie's timeline."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np


class ArrayValue(Protocol):
    """One number held by an array library: a numpy scalar, or a 0-d array or tensor."""

    @property
    def dtype(self) -> Any: ...
    def item(self) -> Any: ...


Seconds = int | float | str | Fraction | ArrayValue
ZERO = Fraction(0)
# No float holds 1/30, yet a frame's own `pts_seconds` must find that frame.
_FLOAT_SLACK = Fraction(1, 10**10)


def as_seconds(value: Seconds) -> Fraction:
    """Read a number as it was typed, so that 1.32 means 1.32, also in a float32."""
    return value if isinstance(value, Fraction) else Fraction(str(_plain(value)))


def slack_of(value: Seconds) -> Fraction:
    """How far rounding to a float may have moved `value` from the time that it stands for."""
    plain = _plain(value)
    if isinstance(plain, np.float32):
        return max(Fraction(float(np.spacing(abs(plain)))), _FLOAT_SLACK)
    return _FLOAT_SLACK if isinstance(plain, float) else ZERO


def _plain(value: Any) -> object:
    """A number that prints as it was typed. As a Python float, a float32 1.32 would be 1.3200000524."""
    if not hasattr(value, "item"):
        return value
    number, dtype = value.item(), str(value.dtype).removeprefix("torch.")
    return np.dtype(dtype).type(number) if dtype in ("float16", "float32") else number


def round_half_up(value: Fraction) -> int:
    return scale(value.numerator, 1, value.denominator)


def scale(value: int, numerator: int, denominator: int) -> int:
    """`value * numerator / denominator`, rounded half up."""
    return (2 * value * numerator + denominator) // (2 * denominator)


def to_units(seconds: Fraction, per_second: int) -> int:
    """Seconds as ticks or audio samples, rounded half up."""
    numerator, denominator = seconds.as_integer_ratio()
    return (2 * numerator * per_second + denominator) // (2 * denominator)


def resampled_count(count: int, from_rate: int, to_rate: int) -> int:
    """The length of `count` audio samples at another rate."""
    return scale(count, to_rate, from_rate)


class Edit(NamedTuple):
    """An entry of an edit list: show the track for `duration` seconds from `start_ticks` on.

    Attributes:
        start_ticks: Where to start, in the track's ticks. None makes the edit a gap.
        duration: How long the edit lasts, in seconds.
        rate: The stated speed. It is kept for rewriting, but as in FFmpeg it does not change what is
            presented.
    """

    start_ticks: int | None
    duration: Fraction
    rate: Fraction = Fraction(1)


class EditSegment(NamedTuple):
    """The part of an edit that the table covers: `duration` seconds from `start_ticks`, shown from `at`."""

    at: Fraction
    start_ticks: int
    duration: Fraction

    @property
    def end(self) -> Fraction:
        return self.at + self.duration


def place_edits(edits: Sequence[Edit], timescale: int, first_ticks: int, end_ticks: int) -> list[EditSegment]:
    """Clip the edits to a table that spans `first_ticks` to `end_ticks`. With none, all of it is shown."""
    if not edits:
        whole = EditSegment(
            Fraction(first_ticks, timescale), first_ticks, Fraction(end_ticks - first_ticks, timescale)
        )
        return [whole] if end_ticks > first_ticks else []
    segments = []
    at = ZERO
    for start_ticks, duration, _ in edits:
        if start_ticks is not None:
            missing = Fraction(max(first_ticks - start_ticks, 0), timescale)
            length = min(duration, Fraction(end_ticks - start_ticks, timescale)) - missing
            if length > 0:
                segments.append(EditSegment(at + missing, max(start_ticks, first_ticks), length))
        at += duration
    return segments


def edits_for(segments: Sequence[EditSegment], timescale: int) -> tuple[Edit, ...]:
    """The shortest edit list that shows `segments`, in order from 0 on. Each ends where the next begins."""
    edits: list[Edit] = []
    end, end_ticks = ZERO, None
    for index, (at, start_ticks, duration) in enumerate(segments, 1):
        duration = min(duration, segments[index].at - at) if index < len(segments) else duration
        if at > end:
            edits.append(Edit(None, at - end))
        if at == end and end_ticks == start_ticks:
            edits[-1] = edits[-1]._replace(duration=edits[-1].duration + duration)
        else:
            edits.append(Edit(start_ticks, duration))
        end, end_ticks = at + duration, start_ticks + duration * timescale
    return tuple(edits)


def clip_segments(
    segments: Sequence[EditSegment], timescale: int, start: Fraction, end: Fraction
) -> list[EditSegment]:
    """What the segments show from `start` to `end`, moved so that `start` becomes 0."""
    clipped = []
    for segment in segments:
        low, high = max(segment.at, start), min(segment.end, end)
        if low < high:
            clipped.append(
                EditSegment(
                    low - start, segment.start_ticks + to_units(low - segment.at, timescale), high - low
                )
            )
    return clipped
