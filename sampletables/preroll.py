"""How far before a wanted audio packet its decoder has to start."""

import math

from sampletables.codecs import CODECS, Codec
from sampletables.track import Track

# For a codec that we do not know, as much as any that we do know needs.
_UNKNOWN = Codec("", preroll_packets=2, preroll_seconds=2)


def preroll_start(track: Track, sample: int, floor: int = 0) -> int:
    """The first packet to decode for `sample` to come out right, but none before `floor`."""
    codec, table = CODECS.get(track.codec, _UNKNOWN), track.table
    first = sample - max(codec.preroll_packets, track.sound.preroll_packets)
    if codec.preroll_seconds:
        # Counted in packets, because a gap in the timestamps does nothing to settle a decoder.
        row = int(table.row_firsts.searchsorted(sample, "right")) - 1
        ticks = sorted(table.rows.durations[max(row - 8, 0) : row + 1].tolist())
        first = min(
            first,
            sample - math.ceil(codec.preroll_seconds * track.timescale / max(ticks[len(ticks) // 2], 1)),
        )
    first = max(first, floor)
    if first >= 0 and table.rows.counts is None and not table.rows.sync[first]:
        first = max(table.needed_for(first).start, floor)  # xHE-AAC can start only at its sync samples.
    return first
