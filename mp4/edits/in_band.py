"""Repeating parameter sets in every keyframe, for players that never look at a later sample entry."""

import dataclasses

import numpy as np

from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import description_runs, read_heads, syntax_at
from sampletables.description import Description
from sampletables.mp4.reframing import Reframed
from sampletables.rows import starts_of
from sampletables.source import ChainSource
from sampletables.track import Track

_IN_BAND_TWINS = {"avc1": "avc3", "hvc1": "hev1"}


@dataclasses.dataclass(frozen=True)
class _Sets:
    """Framed parameter sets, and the syntax of their stream. Calling it makes a sample of a keyframe."""

    syntax: NalSyntax
    data: bytes

    def __call__(self, packets: list[memoryview]) -> bytes:
        return self.syntax.with_configuration(packets[0], self.data)


def with_sets_in_keyframes(track: Track) -> Track:
    """The same pictures. A keyframe gets its sets when it is read, so none is held in memory."""
    lacking = _sets_by_keyframe(track) if track.codec in ("h264", "hevc") else {}
    if not lacking:
        return track
    table, keyframes = track.table, np.array(list(lacking), np.int64)
    numbers = {sets: number for number, sets in enumerate(dict.fromkeys(lacking.values()))}
    starts = starts_of(table.sizes[keyframes] + np.array([len(sets.data) for sets in lacking.values()]))
    longer = Reframed(
        track.source,
        table.offsets[keyframes],
        table.sizes[keyframes],
        np.arange(len(keyframes) + 1),
        starts,
        np.array([numbers[sets] for sets in lacking.values()]),
        tuple(numbers),
    )
    offsets, sizes = table.offsets.copy(), table.sizes.copy()
    offsets[keyframes], sizes[keyframes] = track.source.size + starts[:-1], np.diff(starts)
    return dataclasses.replace(
        track,
        table=table.with_rows(table.rows._replace(offsets=offsets, sizes=sizes)),
        source=ChainSource([track.source, longer], track.source.name),
    )


def allowing_sets(entry: Description) -> Description:
    """The entry under the code that allows parameter sets in the packets."""
    fourcc = _IN_BAND_TWINS.get(entry.fourcc)
    if fourcc is None:
        return entry
    return dataclasses.replace(entry, fourcc=fourcc, raw=entry.raw[:4] + fourcc.encode() + entry.raw[8:])


def _sets_by_keyframe(track: Track) -> dict[int, _Sets]:
    """The sets in force at each keyframe that does not bring them all itself."""
    table, lacking = track.table, {}
    points = table.entry_points
    with track.source.open() as reader:
        for start, stop in description_runs(table, len(table)):
            syntax = syntax_at(table, start)
            if not isinstance(syntax, NalSyntax):  # A track may change its codec.
                continue
            latest = syntax.configuration_in(b"".join(map(syntax.framed, syntax.configured_units)))
            keyframes = np.union1d([start], points[(start <= points) & (points < stop)])
            heads = read_heads(table, reader, keyframes, syntax.HEAD_BYTES)
            for sample, own in zip(keyframes.tolist(), map(syntax.configuration_in, heads), strict=True):
                latest |= own
                if own != latest:
                    lacking[sample] = _Sets(syntax, b"".join(latest[key] for key in sorted(latest)))
    return lacking
