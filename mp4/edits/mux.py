"""Putting the tracks of several files side by side in one."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import count

import numpy as np

from sampletables.media import Media
from sampletables.mp4.boxes import body_of, box, kept_in
from sampletables.mp4.conversion import convert
from sampletables.mp4.edits.tracks import revised, with_edit_list
from sampletables.mp4.kept import movie_boxes, track_boxes, with_tkhd
from sampletables.timeline import ZERO
from sampletables.track import Track

_ALTERNATE_GROUPS = {"audio": 1, "subtitle": 2, "video": 3}


def mux(parts: Iterable[Media], *, replace: bool = False) -> Media:
    """Put the tracks of several files together, to play at the same time, with no re-encoding.

    Where two files have sound, or video, the later one's is an alternative that a player offers but does
    not start with. Each track keeps its times, less a delay that all share.

    Args:
        parts: Any files, WAV too, opened or edited. The first gives the metadata.
        replace: Whether a later file's tracks take the place of earlier ones of their kind.

    Returns:
        The file with all the tracks, for `write`. A track whose id was taken has a new one.

    Raises:
        ValueError: There are no parts.
        UnsupportedError: MP4 cannot hold a track.
    """
    parts = [part if part.format == "mp4" else convert(part) for part in parts]
    if not parts:
        raise ValueError("there is nothing to put together")
    tracks: list[Track] = []
    notes = [note for part in parts[1:] for note in part.notes]
    taken: set[int] = set()
    for part in parts:
        free = (id for id in count(1) if id not in taken and all(track.id != id for track in part.tracks))
        ids = {track.id: next(free) if track.id in taken else track.id for track in part.tracks}
        taken.update(ids.values())
        new = [_renumbered(track, ids) for track in part.tracks]
        kinds = {track.kind for track in new} & {track.kind for track in tracks} & _ALTERNATE_GROUPS.keys()
        if replace:
            notes += [f"{track.place} is replaced, and left out" for track in tracks if track.kind in kinds]
            tracks = [track for track in tracks if track.kind not in kinds] + new
            continue
        notes += [
            f"track {track.id}, from {part.name}, is an alternative that players do not start with; "
            f"--replace makes it the only {track.kind}"
            for track in new
            if track.kind in kinds
        ]
        new = [dataclasses.replace(track, enabled=track.enabled and track.kind not in kinds) for track in new]
        tracks = [
            with_tkhd(track, alternate_group=_ALTERNATE_GROUPS[track.kind]) if track.kind in kinds else track
            for track in (*tracks, *new)
        ]
    if delay := max(min((track.start for track in tracks if track.duration), default=ZERO), ZERO):
        tracks = [
            with_edit_list(track, track.table, [each._replace(at=each.at - delay) for each in track.segments])
            for track in tracks
        ]
    news = [note for note in dict.fromkeys(notes) if note not in parts[0].notes]
    media = revised(parts[0], tracks, *news, problems=())
    kept = [movie_boxes(part) for part in parts]
    container = movie_boxes(media)._replace(
        fragmented=any(each.fragmented for each in kept), converted=any(each.converted for each in kept)
    )
    return dataclasses.replace(media, container=container)


def _renumbered(track: Track, ids: Mapping[int, int]) -> Track:
    """The track with its new id, and with references to the new ids of the others in its file."""
    boxes, references = track_boxes(track), []
    for kind, body in kept_in(body_of(boxes.trak, b"tref")):
        old = np.frombuffer(body, ">u4", len(body) // 4).tolist()
        references.append(box(kind, *(ids[id].to_bytes(4) for id in old if id in ids)))
    trak = tuple((kind, b"".join(references) if kind == b"tref" else body) for kind, body in boxes.trak)
    # A gapless tag speaks of one file's first sound, so an edit takes its place.
    edits = tuple(track.effective_edits)
    return dataclasses.replace(
        track, id=ids[track.id], edits=edits, implied_edit=None, container=boxes._replace(trak=trak)
    )
