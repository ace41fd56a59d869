"""Marking a video's open-GOP keyframes so that a player's seek lands on the right picture."""

import dataclasses

import numpy as np

from sampletables.bitstream.h264 import IDR
from sampletables.bitstream.hevc import CRA
from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import read_heads, syntax_at
from sampletables.mp4.edits.tracks import side_tables_of, table_with_sides
from sampletables.mp4.side_tables import SideColumn, SideTables
from sampletables.rows import Bools
from sampletables.track import Track

_OTHER_MARKS = ((b"stps", b""), (b"sbgp", b"rap "))


def with_safe_keyframes(track: Track, notes: list[str]) -> Track:
    if track.codec not in ("h264", "hevc"):
        return track
    table, sides, kinds = track.table, side_tables_of(track), _slice_kinds(track)
    if track.codec == "hevc":
        # Only this group tells FFmpeg that the pictures just before such a keyframe need an earlier one.
        if CRA in kinds.values():
            known = sorted(set(kinds.values()))
            numbers = np.zeros(len(table), np.int64)
            numbers[list(kinds)] = [known.index(kind) + 1 for kind in kinds.values()]
            sides[b"sbgp", b"sync"] = SideColumn(numbers, tuple(bytes([kind]) for kind in known))
        return _with_marks(track, table.sync, sides)
    # Chromium stops with an error after a seek to any keyframe of H.264 but an IDR picture.
    sync, unsafe = table.sync.copy(), [sample for sample, kind in kinds.items() if kind != IDR]
    if not unsafe:
        return track
    sync[unsafe] = False
    longest = np.diff(table.dts[sync], append=table.end_dts).max(initial=0) / track.timescale
    notes.append(
        f"track {track.id}: unmarked {len(unsafe)} open-GOP keyframes, at which browsers fail; "
        f"a seek now decodes up to {longest:.4g} s"
    )
    return _with_marks(track, sync, {key: each for key, each in sides.items() if key not in _OTHER_MARKS})


def _slice_kinds(track: Track) -> dict[int, int]:
    """The type of the first slice at each entry point."""
    table, kinds = track.table, {}
    with track.source.open() as reader:
        heads = read_heads(table, reader, table.entry_points, NalSyntax.HEAD_BYTES)
        for sample, head in zip(table.entry_points.tolist(), heads, strict=True):
            syntax = syntax_at(table, sample)
            if isinstance(syntax, NalSyntax) and (first := syntax.first_slice(head)[1]) is not None:
                kinds[sample] = syntax.kind_of(first)
    return kinds


def _with_marks(track: Track, sync: Bools, sides: SideTables) -> Track:
    old = track.table
    table = table_with_sides(old, old.rows._replace(sync=sync), sides, old.start_dts, track.place)
    table.pictureless = old.pictureless
    return dataclasses.replace(track, table=table)
