"""Joining files end to end, on one timeline whatever their timescales and reorder delays."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import accumulate

import numpy as np

from sampletables.bitstream.pictures import read_packet, syntax_at
from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.mp4.boxes import body_of
from sampletables.mp4.conversion import as_mp4
from sampletables.mp4.edits.chapters import chapters_of, with_chapters
from sampletables.mp4.edits.cutting import cut_track, packets_under
from sampletables.mp4.edits.in_band import allowing_sets
from sampletables.mp4.edits.joining import common_timescale, end_to_end
from sampletables.mp4.edits.levelling import with_level_edits
from sampletables.mp4.edits.portable import on_whole_frames, portable_track, whole_end, with_note_on_players
from sampletables.mp4.edits.tracks import editable_tracks, revised, scaled, with_edit_list, with_packet
from sampletables.mp4.entries import video_boxes
from sampletables.mp4.kept import track_boxes
from sampletables.packet_layout import packets_of
from sampletables.rows import Rows, join_rows
from sampletables.timeline import ZERO, EditSegment, to_units
from sampletables.track import Track

# The box in which the first version of Google's spherical metadata lies.
_SPHERICAL_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")


def concat(parts: Iterable[Media], *, portable: bool = False) -> Media:
    """Join files end to end, with no gap, drift or re-encoding.

    Each part lasts from its first instant to its last. Tracks are paired by kind, in order, and audio
    priming and padding stay hidden.

    Args:
        parts: Any files but WAVs, opened or edited, in one container or several. The first gives the
            metadata.
        portable: Whether to make a file that needs no real support for edit lists, as for `trim`. Sound is
            then joined in whole packets, and stays within half a packet of the picture.

    Returns:
        The joined file, for `write`.

    Raises:
        ValueError: There are no parts.
        UnsupportedError: The parts differ in their tracks, codec, orientation, sample rate or channels, or
            one is encrypted, starts inside an open GOP of H.264 or has a track that MP4 cannot hold; or a
            portable join would have to re-encode a codec other than H.264 and HEVC.
        DecodeError: A picture that a portable join re-encodes is damaged.
    """
    parts = [as_mp4(part) for part in parts]
    if not parts:
        raise ValueError("there is nothing to join")
    tracks, notes = zip(*map(editable_tracks, parts), strict=True)
    origins = [min((t.start for t in part.tracks if t.duration), default=ZERO) for part in parts]
    ends = [part.duration for part in parts]
    if portable:
        origins = [on_whole_frames(*each)[0] for each in zip(parts, origins, ends, strict=True)]
        ends = [whole_end(part) for part in parts]
    lengths = [end - origin for origin, end in zip(origins, ends, strict=True)]
    times = list(accumulate(lengths[:-1], initial=ZERO))
    joined, said = [], [note for each in notes for note in each]
    for family in _families(parts, tracks):
        _refuse_differences(family)
        said += _notes_on_looks(family)
        cuts = [
            _with_true_end(cut_track(track, origin, part.duration))
            for track, origin, part in zip(family, origins, parts, strict=True)
        ]
        joined.append((portable_track if portable else _join)(cuts, times, said))
    said += [note for part in parts[1:] for note in part.notes]
    news = [note for note in dict.fromkeys(said) if note not in parts[0].notes]
    media = with_note_on_players(revised(parts[0], joined, *news, problems=()))
    chapters = [
        (time + max(at - origin, ZERO), title)
        for part, time, origin in zip(parts, times, origins, strict=True)
        for at, title in chapters_of(part)
    ]
    return with_chapters(media, chapters)


def _families(parts: Sequence[Media], tracks: Sequence[list[Track]]) -> list[list[Track]]:
    """For each track of the first part, its counterpart in every part."""
    ordered = [sorted(each, key=lambda track: track.kind) for each in tracks]
    kinds = [", ".join(track.kind for track in each) or "none" for each in ordered]
    for part, found in zip(parts, kinds, strict=True):
        if found != kinds[0]:
            raise UnsupportedError(
                f"{part.name} cannot be joined to {parts[0].name}: its tracks are {found}, not {kinds[0]}; "
                'drop the odd ones with "sampletables rewrite --drop"'
            )
    return sorted(map(list, zip(*ordered, strict=True)), key=lambda family: tracks[0].index(family[0]))


def _traits(track: Track) -> dict[str, object]:
    """What must not change within a track."""
    traits: dict[str, object] = {"codec": track.codec}
    if track.kind == "video":
        traits["orientation"] = (
            "+".join(name for name, on in track.orientation._asdict().items() if on) or "upright"
        )
    if track.kind == "audio":
        traits |= {"sample rate": track.sample_rate, "number of channels": track.num_channels}
        traits |= {"packet length": track.sound.block_samples, "block size": track.sound.block_bytes}
    return traits | {"sample entry": allowing_sets(track.description).fourcc}


def _refuse_differences(family: Sequence[Track]) -> None:
    wanted = _traits(family[0])
    if family[0].codec == "mp4als" and len(family) > 1:
        raise UnsupportedError(f"{family[0].place}: ALS cannot be joined, since its header states its length")
    for track in family[1:]:
        for name, value in _traits(track).items():
            if value != wanted[name]:
                raise UnsupportedError(
                    f"{track.place} cannot be joined to {family[0].source.name}: "
                    f"its {name} is {value}, not {wanted[name]}"
                )


def _looks(track: Track) -> list[str]:
    """How a video is to be shown. Most players read that once, from the first part."""
    boxes = video_boxes(track.description)
    uuids = [body[:16] for kind, body in track_boxes(track).trak if kind == b"uuid"]
    return [
        f"HDR ({track.hdr_transfer.upper()})" if track.hdr_transfer else "SDR",
        "spherical" if body_of(boxes, b"sv3d") or _SPHERICAL_UUID in uuids else "flat",
        "stereoscopic" if any(body_of(boxes, b"st3d")[4:5]) or body_of(boxes, b"lhvC") else "one view",
    ]


def _notes_on_looks(family: Sequence[Track]) -> list[str]:
    if family[0].kind != "video":
        return []
    first = _looks(family[0])
    return [
        f"{track.place} is {look}, but the first part is {wanted}; players may show one of them wrongly"
        for track in family[1:]
        for look, wanted in zip(_looks(track), first, strict=True)
        if look != wanted
    ]


def _with_true_end(track: Track) -> Track:
    """Only its duration tells a Vorbis packet's length. The last one's is a guess, and will not be last."""
    table = track.table
    if track.codec != "vorbis" or len(table) < 2:
        return track
    from sampletables.ffmpeg.decoders import decoded_lengths  # It loads PyAV.

    with track.source.open() as reader:
        packets = packets_of(table.cut_rows(max(len(table) - 3, 0), len(table)), reader)
        length = decoded_lengths(table.entries[table.descriptions[-1]], packets)[-1]
    durations = np.append(table.durations[:-1], length or table.durations[-1])
    return dataclasses.replace(track, table=table.replace(durations=durations))


def _spliced(track: Track, notes: list[str]) -> tuple[Track, bool]:
    """The track made fit to follow another, and whether its decoder must then start afresh."""
    if track.kind == "audio":
        first = packets_under(track, track.segments)[0]
        return track, track.preroll_start(first, floor=-1) < 0
    if track.kind != "video":
        return track, False
    with track.source.open() as reader:
        keyframe = read_packet(track.table, reader, 0)
    spliced = syntax_at(track.table, 0).spliced(keyframe)
    if spliced is None:
        raise UnsupportedError(
            f"{track.place} starts on an open-GOP keyframe, where {track.codec} cannot mark a join; "
            "only a part that starts on an IDR picture can follow another, unless --portable re-encodes it"
        )
    leads = len(track.frames.order) < len(track.table)
    if spliced == keyframe:
        return track, leads
    notes.append(
        f"{track.place} starts on an open-GOP keyframe, now marked as a broken link; "
        "FFmpeg can drop a few frames after such a join"
    )
    return with_packet(track, 0, spliced), True


def _join(family: Sequence[Track], times: Sequence[Fraction], notes: list[str]) -> Track:
    present = [(track, time) for track, time in zip(family, times, strict=True) if len(track.table)]
    if not present:
        return family[0]
    tracks, restarts = zip(
        (present[0][0], False), *(_spliced(track, notes) for track, _ in present[1:]), strict=True
    )
    timescale, join = (
        common_timescale(tracks),
        _join_pictures if family[0].kind == "video" else _join_end_to_end,
    )
    timed, segments = join(tracks, [time for _, time in present], timescale)
    joined, timing = end_to_end(tracks, restarts), join_rows(timed)
    rows = joined.table.rows._replace(
        durations=timing.durations, composition_offsets=timing.composition_offsets
    )
    first = dataclasses.replace(family[0], source=joined.source)
    return with_level_edits(with_edit_list(first, joined.table.with_rows(rows), segments, timescale))


def _join_end_to_end(
    tracks: Sequence[Track], times: Sequence[Fraction], timescale: int
) -> tuple[list[Rows], list[EditSegment]]:
    parts: list[Rows] = []
    shown: list[EditSegment] = []
    ticks = 0
    for track, time in zip(tracks, times, strict=True):
        rows, segments = scaled(track, time, timescale)
        for at, start, duration in segments:
            if shown and track.kind == "audio":
                # Every part lies on the first one's grid of samples, so no error builds up.
                at = shown[0].at + Fraction(to_units(at - shown[0].at, timescale), timescale)
            shown.append(EditSegment(at, ticks + start, duration))
        parts.append(rows)
        ticks += int(rows.times_count(rows.durations).sum())
    return parts, shown


def _join_pictures(
    tracks: Sequence[Track], times: Sequence[Fraction], timescale: int
) -> tuple[list[Rows], list[EditSegment]]:
    """Where no picture is hidden at a join, presentation times run on and one edit spans it."""
    parts: list[Rows] = []
    shown: list[EditSegment] = []
    # Every part's first picture is shown this long after its first packet is decoded.
    delay = max(_reorder_delay(track) * (timescale // track.timescale) for track in tracks)
    last_dts, last_pts, free_pts = 0, 0, delay
    for track, time in zip(tracks, times, strict=True):
        (rows, segments), factor = scaled(track, time, timescale), timescale // track.timescale
        dts, pts = track.table.dts * factor, track.table.pts * factor
        if shown and last_pts < shown[-1].start_ticks + to_units(shown[-1].duration, timescale):
            # The last frame stays on screen until this part's first one.
            shown[-1] = shown[-1]._replace(duration=max(segments[0].at - shown[-1].at, shown[-1].duration))
            free_pts = shown[-1].start_ticks + math.ceil(shown[-1].duration * timescale)
        shift = free_pts - int(pts.min())
        first_dts = max(free_pts - delay, last_dts + 1) if parts else 0
        if parts:
            parts[-1].durations[-1] = first_dts - last_dts
        parts.append(rows._replace(composition_offsets=pts + shift - dts - first_dts))
        shown += [segment._replace(start_ticks=segment.start_ticks + shift) for segment in segments]
        last_dts, last_pts = first_dts + int(dts[-1]), int(pts.max()) + shift
        free_pts = max(track.frames.end_ticks * factor + shift, last_pts + 1)
    lift = max(-min(int(rows.composition_offsets.min()) for rows in parts), 0)
    parts = [rows._replace(composition_offsets=rows.composition_offsets + lift) for rows in parts]
    return parts, [segment._replace(start_ticks=segment.start_ticks + lift) for segment in shown]


def _reorder_delay(track: Track) -> int:
    return int(track.table.pts.min() - track.table.composition_offsets.min())
