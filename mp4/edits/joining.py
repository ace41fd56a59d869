"""Making one track of several: one source, one table, and descriptions that every player follows."""

import dataclasses
import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from sampletables.description import Description
from sampletables.errors import UnsupportedError
from sampletables.mp4.edits.in_band import allowing_sets, with_sets_in_keyframes
from sampletables.mp4.edits.tracks import side_tables_of, table_with_sides
from sampletables.mp4.moov_builder import MAX_TIMESCALE
from sampletables.mp4.side_tables import join_side_tables
from sampletables.rows import Ints, join_rows, run_starts
from sampletables.source import ChainSource
from sampletables.track import Track


def common_timescale(tracks: Sequence[Track]) -> int:
    timescale = math.lcm(*(track.timescale for track in tracks))
    if timescale > MAX_TIMESCALE:
        found = ", ".join(map(str, sorted({track.timescale for track in tracks})))
        raise UnsupportedError(
            f"{tracks[0].place}: no timescale holds all of {found}; "
            'give the parts one with "sampletables retime --timescale"'
        )
    return timescale


def end_to_end(tracks: Sequence[Track], restarts: Sequence[bool] = ()) -> Track:
    """The first track, with the samples of all from tick 0 on. The caller has yet to time them.

    `restarts` says for each track whether a decoder must start afresh there.
    """
    entries, columns = _merged_entries(tracks, restarts or [False] * len(tracks))
    # Chromium, and a stream copy by FFmpeg, go by the first description alone.
    sets_differ = len({entry.extradata for entry in entries}) > 1
    if sets_differ or (len(tracks) > 1 and any(entry.configures_in_band for entry in entries)):
        tracks = [with_sets_in_keyframes(track) for track in tracks]
    source = ChainSource([track.source for track in tracks], tracks[0].source.name)
    rows = join_rows(
        [
            track.table.rows._replace(offsets=track.table.rows.offsets + start, descriptions=column)
            for track, start, column in zip(tracks, source.starts, columns, strict=True)
        ]
    )
    *firsts, count = accumulate((len(track.table) for track in tracks), initial=0)
    sides = join_side_tables(
        [(first, side_tables_of(track)) for first, track in zip(firsts, tracks, strict=True)], count
    )
    table = table_with_sides(tracks[0].table, rows, sides, 0, tracks[0].place)
    table.entries = entries
    table.pictureless = np.concatenate(
        [first + track.table.pictureless for first, track in zip(firsts, tracks, strict=True)]
    )
    return dataclasses.replace(tracks[0], source=source, table=table, edits=())


def _merged_entries(
    tracks: Sequence[Track], restarts: Sequence[bool]
) -> tuple[tuple[Description, ...], list[Ints]]:
    """One list of descriptions, and each part's column of them.

    Our decoders restart where the description changes, so a restart between equal ones takes a twin.
    """
    relabel = len({entry.fourcc for track in tracks for entry in track.table.entries}) > 1
    numbers: dict[tuple[Description, bool], int] = {}
    entries: list[Description] = []
    columns: list[Ints] = []
    last = None

    def number_of(entry: Description, twin: bool) -> int:
        entry = allowing_sets(entry) if relabel else entry
        # Audio and video entries that differ only in what no decoder reads, such as a bit rate, are one.
        key = dataclasses.replace(entry, raw=b"") if entry.extradata or entry.is_pcm else entry
        if numbers.setdefault((key, twin), len(entries)) == len(entries):
            entries.append(entry)
        return numbers[key, twin]

    for track, restart in zip(tracks, restarts, strict=True):
        used = track.table.rows.descriptions
        starts, runs = run_starts(used), []
        for start in starts.tolist():
            entry = track.table.entries[used[start]]
            number = number_of(entry, False)
            last = number_of(entry, True) if number == last and (restart or start) else number
            runs.append(last)
        columns.append(np.repeat(runs, np.diff(starts, append=len(used))))
    return tuple(entries), columns
