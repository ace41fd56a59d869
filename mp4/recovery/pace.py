"""Inferring when the pictures are shown. Their times were in `moov`, but the sound still carries a clock.

A device stores sound and pictures of the same moment near each other. So the pictures before each chunk of
sound, against the seconds of sound so far, give the frame rate, and show what was lost at a hole.
"""

from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampletables.mp4.recovery.damage import Damage
from sampletables.mp4.recovery.reference import COMMON_RATES, Misfit, Reference
from sampletables.mp4.recovery.scan import Pictures, Sound
from sampletables.rows import Ints, run_starts

Reals = NDArray[np.float64]
_WINDOW_SECONDS, _FEWEST_CHUNKS = 5, 3
# Less drift than the first is chance. More than the second is worth a variable rate.
_CHANCE_SECONDS, _NOTICED_SECONDS = 0.04, 0.25
_MOST_REORDERED = 16
_SAMPLE_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
# PCM that is this far off its pace may just as well have other channels or another depth.
_MOST_PCM_FACTOR = 1.3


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
        return [self.take(slice(start, stop)) for start, stop in pairwise(edges)]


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


class Timing(NamedTuple):
    pace: Pace
    #: When each picture starts, from the first.
    seconds: Reals
    #: The offset of each hole that took more sound than pictures, and by how many seconds.
    silences: list[tuple[int, float]]


def infer_timing(reference: Reference, pictures: Pictures, sound: Sound, damage: Damage) -> Timing:
    slots, missing = _display_slots(pictures, damage)
    is_frame, rate = ~pictures.is_second_field, reference.audio.sample_rate if reference.audio else 1
    beats = Beats.of(pictures.offsets[is_frame], sound.offsets, sound.lengths / rate)
    beats = beats._replace(pictures=beats.pictures + missing[is_frame][beats.pictures - 1])
    stretches = beats.between(damage.holes)
    pace = _find_pace(reference, stretches, int(slots.max()) + 1)
    delays, silences = np.zeros(slots.max() + 2), []
    for (before, after), hole, is_sure in zip(pairwise(stretches), damage.holes, damage.is_sure, strict=True):
        if (slip := _slip_at(before, after, pace, is_sure)) < 0:
            silences.append((int(hole), -slip))
        else:
            delays[slots[pictures.offsets < hole].max() + 1] += slip
    return Timing(pace, pace.seconds_of(slots) + delays.cumsum()[slots], silences)


def _find_pace(reference: Reference, stretches: list[Beats], count: int) -> Pace:
    """The reference's rate if the sound keeps its pace, else a common one that fits, else a varying one."""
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
        raise Misfit("the recording has another frame rate, or another form of PCM")
    if drift(common := min(COMMON_RATES, key=drift)) <= chance:
        return Pace(common, None, f"from the pace of the sound, where the reference has {float(stated):.5g}")
    for other in _SAMPLE_RATES if reference.has_constant_rate and drift(stated) > 1.5 * chance else ():
        if drift(stated * reference.audio.sample_rate / other) <= chance / 2:
            rate = reference.audio.sample_rate
            raise Misfit(f"its sound has {rate} Hz, and the recording's seems to have {other}")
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


def _slip_at(before: Beats, after: Beats, pace: Pace, is_sure: bool) -> float:
    """How many more seconds of pictures than of sound a hole took. In doubt, only a clear slip counts."""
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


def _display_slots(pictures: Pictures, damage: Damage) -> tuple[Ints, Ints]:
    """Each picture's place in display order, and how many places up to there belong to missing pictures.

    Where the stream breaks off, a picture may be there though some that are shown before it are not.
    """
    breaks = pictures.follows_loss.copy()
    breaks[damage.fresh_starts] = True
    # After a hole, order counts mean nothing until the next keyframe.
    first_after = pictures.offsets.searchsorted(damage.holes[damage.is_sure])
    breaks[first_after], breaks[0] = True, False
    stretches = breaks.cumsum()
    order = np.lexsort((pictures.counts, pictures.periods, stretches))
    rises = np.diff(pictures.counts[order], prepend=0)
    rises[run_starts(pictures.periods[order], stretches)] = 0
    sizes, times = np.unique(rises[rises > 0], return_counts=True)
    empty = np.zeros(len(order), np.int64)
    if len(sizes):
        usual = sizes[times.argmax()]
        near_end = stretches.searchsorted(stretches, "right") - np.arange(len(order)) <= _MOST_REORDERED
        is_wide = near_end & damage.is_whole[order] & (usual < rises) & (rises <= _MOST_REORDERED * usual)
        # Only where the counts rise evenly does a wider step mean missing pictures.
        if 10 * (times.sum() - times.max() - is_wide.sum()) <= times.sum():
            empty[is_wide] = rises[is_wide] // usual - 1
    slots = np.empty(len(order), np.int64)
    slots[order] = (~pictures.is_second_field[order] + empty).cumsum() - 1
    return slots, empty.cumsum()
