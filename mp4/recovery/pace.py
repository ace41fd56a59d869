"""Inferring when the pictures are shown. Their times were in `moov`, but the sound still carries a clock.

A device stores sound and pictures of the same moment near each other. So the pictures before each chunk of
sound, against the seconds of sound so far, give the frame rate, and show what was lost at a hole.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampletables.mp4.recovery.reference import COMMON_RATES, Reference
from sampletables.rows import Ints, run_starts, starts_of

Reals = NDArray[np.float64]
_WINDOW_SECONDS, _FEWEST_CHUNKS = 5, 3
# Less drift than the first is chance. More than the second is worth a variable rate.
_CHANCE_SECONDS, _NOTICED_SECONDS = 0.04, 0.25
_SAMPLE_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
# PCM that is this far off its pace may just as well have other channels or another depth.
_MOST_PCM_FACTOR = 1.3


class SoundDoesNotFit(Exception):
    """The argument says why."""


class Beats(NamedTuple):
    """For each chunk of sound that lies between pictures."""

    offsets: Ints
    #: How many pictures are stored before it.
    pictures: Ints
    #: The seconds of sound up to its middle, and its own length.
    seconds: Reals
    lengths: Reals

    @classmethod
    def of(cls, picture_offsets: Ints, sound_offsets: Ints, sound_seconds: Reals) -> "Beats":
        before = picture_offsets.searchsorted(sound_offsets)
        firsts = run_starts(before)
        edges = np.append(0, sound_seconds.cumsum())[np.append(firsts, len(before))]
        beats = cls(sound_offsets[firsts], before[firsts], (edges[:-1] + edges[1:]) / 2, np.diff(edges))
        # A device buffers otherwise while it starts and stops.
        return beats.take(slice(2, -2) if len(firsts) > 4 else slice(0))

    def take(self, some: slice) -> "Beats":
        return Beats(self.offsets[some], self.pictures[some], self.seconds[some], self.lengths[some])

    def between(self, holes: Ints) -> list["Beats"]:
        """Those before the first hole, those from there to the next, and so on."""
        edges = [0, *self.offsets.searchsorted(holes).tolist(), len(self.offsets)]
        return [self.take(slice(start, stop)) for start, stop in zip(edges, edges[1:], strict=False)]


class Pace(NamedTuple):
    #: The frame rate, or its mean.
    rate: Fraction
    #: Each picture's seconds, where they vary.
    durations: Reals | None
    #: How the rate was found, to follow "inferred".
    source: str

    def seconds_of(self, slots: Ints) -> Reals:
        """When the pictures with these places in display order start."""
        if self.durations is None:
            return slots / float(self.rate)
        known = np.minimum(slots, len(self.durations))
        seconds: Reals = np.append(0, self.durations.cumsum())[known] + (slots - known) * self.durations[-1]
        return seconds


def find_pace(reference: Reference, stretches: list[Beats], count: int) -> Pace:
    """The reference's rate if the sound agrees with it, else a common one that it does, else a varying one."""
    stated = reference.frame_rate
    knots = [_knots(beats) for beats in stretches if len(beats.offsets) >= 2 * _FEWEST_CHUNKS]
    if not knots or reference.audio is None:
        return Pace(stated, None, "from the reference")
    chunk = max(float(np.median(beats.lengths)) for beats in stretches if len(beats.lengths))
    chance, noticed = max(_CHANCE_SECONDS, chunk / 2), max(_NOTICED_SECONDS, chunk)

    def drift(rate: Fraction) -> float:
        return max(float(np.ptp(seconds - pictures / float(rate))) for pictures, seconds in knots)

    if drift(stated) <= chance:
        return Pace(stated, None, "from the reference, and the sound keeps that pace")
    measured = sum(np.ptp(pictures) for pictures, _ in knots) / sum(np.ptp(seconds) for _, seconds in knots)
    if reference.audio.description.is_pcm and not 1 / _MOST_PCM_FACTOR < measured / stated < _MOST_PCM_FACTOR:
        raise SoundDoesNotFit("the recording has another frame rate, or another form of PCM")
    if drift(common := min(COMMON_RATES, key=drift)) <= chance:
        return Pace(common, None, f"from the pace of the sound, where the reference has {float(stated):.5g}")
    for other in _SAMPLE_RATES if reference.has_constant_rate and drift(stated) > 1.5 * chance else ():
        if drift(stated * reference.audio.sample_rate / other) <= chance / 2:
            raise SoundDoesNotFit(
                f"its sound has {reference.audio.sample_rate} Hz, and the recording's seems to have {other}"
            )
    if drift(stated) <= noticed:
        return Pace(stated, None, "from the reference")
    slopes = np.concatenate([np.diff(seconds) / np.diff(pictures) for pictures, seconds in knots])
    ends = np.concatenate([pictures[1:] for pictures, _ in knots])
    durations = slopes[ends.searchsorted(np.arange(count)).clip(max=len(ends) - 1)]
    return Pace(
        Fraction(measured).limit_denominator(1000), durations, "on average, following the pace of the sound"
    )


def _knots(beats: Beats) -> tuple[Reals, Reals]:
    """Means over a few seconds each, in which the steps of the interleaving cancel out."""
    count = min(max(int(np.ptp(beats.seconds) / _WINDOW_SECONDS), 2), len(beats.seconds) // _FEWEST_CHUNKS)
    pictures, seconds = ([part.mean() for part in np.array_split(column, count)] for column in beats[1:3])
    return np.array(pictures), np.array(seconds)


def slip_at(before: Beats, after: Beats, pace: Pace, is_sure: bool) -> float:
    """How many more seconds of pictures than of sound a hole took. If it may be none, only a clear slip counts."""
    if min(len(before.seconds), len(after.seconds)) < _FEWEST_CHUNKS:
        return 0.0
    before = before.take(slice(int(before.seconds.searchsorted(before.seconds[-1] - _WINDOW_SECONDS)), None))
    after = after.take(slice(int(after.seconds.searchsorted(after.seconds[0] + _WINDOW_SECONDS, "right"))))
    # The chunks next to the hole may have lost a part.
    old, new = (
        beats.seconds - pace.seconds_of(beats.pictures)
        for beats in (before.take(slice(-1)), after.take(slice(1, None)))
    )
    if not len(old) or not len(new):
        return 0.0
    slip = float(new.mean() - old.mean())
    return slip if is_sure or abs(slip) > max(np.ptp(old), np.ptp(new)) / 2 + _CHANCE_SECONDS / 4 else 0.0


def display_slots(periods: Ints, counts: Ints, stretches: Ints, is_second_field: Ints) -> Ints:
    """Each picture's place in display order. Where a stretch breaks off, missing pictures keep their places."""
    order = np.lexsort((counts, periods, stretches))
    steps = np.where(is_second_field[order], 0, 1)
    rises = np.diff(counts[order], prepend=0)
    is_inner = np.diff(periods[order], prepend=-1) == 0
    is_inner &= np.diff(stretches[order], prepend=-1) == 0
    values, times = np.unique(rises[is_inner & (rises > 0)], return_counts=True)
    if len(values):
        # Only reordered pictures can be missing before ones that are there.
        last_stored = np.append(run_starts(stretches)[1:], len(order)) - 1
        near_end = last_stored[stretches[order] - stretches[0]] - np.arange(len(order)) < 16
        usual = values[times.argmax()]
        stretched = is_inner & near_end & (rises % usual == 0) & (rises > usual) & (rises <= 16 * usual)
        if 10 * (times.sum() - times.max() - stretched.sum()) <= times.sum():
            steps[stretched] = rises[stretched] // usual
    slots = np.empty(len(order), np.int64)
    slots[order] = starts_of(steps)[1:] - 1
    return slots
