"""Where a recording has holes, and which of its pictures they spoil."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sampletables.bitstream.pictures import MAX_REORDER
from sampletables.mp4.recovery.reference import Reference
from sampletables.mp4.recovery.scan import Gaps, Pictures
from sampletables.mp4.recovery.trials import Trials
from sampletables.rows import Bools, Ints

# More odd gaps than these, and than one in so many pictures, are an unknown track and not damage.
_FEW_GAPS, _PICTURES_A_HOLE = 8, 300
_GOPS_JUDGED = 16


class Damage(NamedTuple):
    #: Which pictures can be shown.
    is_whole: Bools
    #: The keyframes that have no whole GOP before them.
    fresh_starts: list[int]
    #: The offset of each gap between pictures in which packets may have been lost.
    holes: Ints
    #: Whether pictures are known to be missing there.
    is_sure: Bools


def find_damage(reference: Reference, pictures: Pictures, gaps: Gaps, trials: Trials) -> Damage:
    """Only the last GOP and those with a hole are decoded. Each is kept up to its first fault."""
    offsets, count = pictures.offsets, len(pictures.offsets)
    after_loss, odd = np.flatnonzero(pictures.follows_loss), _odd_gaps(reference, gaps, count)
    sure = {
        *_largest_gap_before(gaps, pictures, after_loss),
        *odd[np.isin(odd, gaps.offsets[gaps.broken_at < gaps.sizes])].tolist(),
    }
    holes = np.union1d(odd, np.array(list(sure), np.int64))
    holes = holes[(offsets[0] < holes) & (holes < offsets[-1])]
    before = offsets.searchsorted(holes) - 1
    is_whole, is_even = np.arange(count) >= trials.starts[0], _rise_evenly(pictures, trials.starts)
    for start, stop in trials.gops_of(np.concatenate([before, after_loss, [count - 1]])):
        here = np.flatnonzero((start <= before) & (before < stop)).tolist()
        good = min([stop, *after_loss[(start < after_loss) & (after_loss < stop)].tolist()])
        if here and is_even and _has_odd_counts(pictures, start, stop):
            largest = max(here, key=lambda hole: offsets[before[hole] + 1] - holes[hole])
            good = min(good, int(before[largest]) + 1)
        damaged = trials.first_damaged(start, good)
        good = good if damaged is None else damaged
        for hole, last in zip(holes[here].tolist(), before[here].tolist(), strict=True):
            spoils = good < stop and last + 1 - MAX_REORDER // 2 <= good <= last + 1 + MAX_REORDER // 2
            if spoils or (last + 1 == stop and _is_short(trials.starts, start)):
                sure.add(hole)
            # The hole may start inside this picture, and a decoder does not always notice.
            if hole in sure and offsets[last] + pictures.sizes[last] == hole:
                good = min(good, last)
        if stop == count and _lacks_slices(pictures, count - 1):
            good = min(good, count - 1)
        is_whole[good:stop] = False
    is_sure = np.isin(holes, list(sure))
    cut_off = ~np.append(False, is_whole[:-1]) | pictures.follows_loss
    cut_off[before[is_sure] + 1] = True
    fresh = [start for start in trials.starts.tolist() if is_whole[start] and cut_off[start]]
    for start in fresh:
        is_whole[trials.orphans_of(start)] = False
    return Damage(is_whole, fresh, holes, is_sure)


def _odd_gaps(reference: Reference, gaps: Gaps, num_pictures: int) -> Ints:
    """Where the gaps start that no track seems to account for, since their size is rare."""
    times = Counter(gaps.sizes.tolist())
    largest = max((track.table.rows.sizes.max(initial=0) for track in reference.others), default=0)
    is_odd = np.array([times[size] <= 2 for size in gaps.sizes.tolist()], bool) & (gaps.sizes > 2 * largest)
    if reference.audio and reference.audio.description.is_pcm and len(gaps.sizes):
        is_odd &= gaps.sizes > 1.5 * np.median(gaps.sizes)
    if is_odd.sum() > max(_FEW_GAPS, num_pictures // _PICTURES_A_HOLE):
        is_odd &= gaps.sizes > 4 * np.median(gaps.sizes[is_odd])
    offsets: Ints = gaps.offsets[is_odd]
    return offsets


def _largest_gap_before(gaps: Gaps, pictures: Pictures, some: Ints) -> list[int]:
    """For each of these pictures, the offset of the largest gap since the picture before, or else its own."""
    found = []
    for picture in some[some > 0].tolist():
        first, stop = gaps.offsets.searchsorted(pictures.offsets[picture - 1 : picture + 1])
        largest = gaps.offsets[first + gaps.sizes[first:stop].argmax()] if first < stop else None
        found.append(int(pictures.offsets[picture] - 1 if largest is None else largest))
    return found


def _rise_evenly(pictures: Pictures, starts: Ints) -> bool:
    """Whether this encoder's order counts rise by one same step, in most of its first GOPs."""
    gops = list(pairwise(starts[:_GOPS_JUDGED].tolist()))
    return 2 * sum(_has_odd_counts(pictures, start, stop) for start, stop in gops) <= len(gops)


def _has_odd_counts(pictures: Pictures, start: int, stop: int) -> bool:
    """Whether a GOP's order counts repeat or skip. Those at the file's end may skip, as it is cut there."""
    is_frame = ~pictures.is_second_field[start:stop] & (
        pictures.periods[start:stop] == pictures.periods[start]
    )
    steps = np.diff(np.sort(pictures.counts[start:stop][is_frame]))
    return not steps.all() or (stop < len(pictures.counts) and len(set(steps.tolist())) > 1)


def _is_short(starts: Ints, start: int) -> bool:
    """Whether a GOP has fewer pictures than those around it, which all have as many."""
    index = int(starts.searchsorted(start))
    lengths = [b - a for a, b in pairwise(starts[max(index - 2, 0) : index + 4].tolist())]
    own = lengths.pop(min(index, 2)) if index + 1 < len(starts) else None
    return own is not None and len(lengths) > 1 and len(set(lengths)) == 1 and own < lengths[0]


def _lacks_slices(pictures: Pictures, picture: int) -> bool:
    earlier = pictures.slices[max(picture - MAX_REORDER, 0) : picture]
    return bool(len(earlier) and pictures.slices[picture] < earlier.min())
