"""What `info` tells of an MP4 beside its tracks: its chapters, its timecode and when it was made."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

import numpy as np

from sampletables.media import Media
from sampletables.mp4.boxes import body_of, kept_in, parse_fields
from sampletables.mp4.edits.chapters import Chapter, chapters_of
from sampletables.mp4.edits.cutting import packets_under
from sampletables.mp4.kept import movie_boxes, track_boxes
from sampletables.track import Track

_EPOCH = datetime(1904, 1, 1, tzinfo=UTC)
_SECONDS_TO_1970 = 2_082_844_800
_MOST_CHAPTERS, _MOST_TITLE_BYTES = 10_000, 1024
_DROPS_FRAMES, _WRAPS_DAILY = 1, 2


def facts_of(media: Media) -> dict[str, Any]:
    listed = [{"start": float(at), "title": title} for at, title in chapters(media)]
    return {"created": _created(media), "timecode": _timecode(media), "chapters": listed}


def chapters(media: Media) -> list[tuple[Fraction, str]]:
    """Each one's start and title: from QuickTime's chapter track if there is one, else from Nero's list."""
    ids = set()
    for track in media.tracks:
        references = body_of(kept_in(body_of(track_boxes(track).trak, b"tref")), b"chap")
        ids.update(np.frombuffer(references, ">u4", len(references) // 4).tolist())
    texts = [track for track in media.tracks if track.id in ids and track.codec == "mov_text"]
    found = (list(_chapters_in(texts[0])) if texts else []) or chapters_of(media)
    return [
        (at, title.decode("utf-16" if title[:2] in (b"\xfe\xff", b"\xff\xfe") else "utf-8", "replace"))
        for at, title in found
    ]


def _chapters_in(track: Track) -> Iterator[Chapter]:
    """A sample is a title after its length."""
    left = _MOST_CHAPTERS
    with track.source.open() as reader:
        for segment in track.segments:
            for sample in range(*packets_under(track, [segment]))[:left]:
                start, stop = track.table.byte_range(sample)
                data = (
                    reader.read(start, min(stop - start, _MOST_TITLE_BYTES))
                    if sample < track.num_available
                    else b""
                )
                late = Fraction(max(track.table.dts_of(sample) - segment.start_ticks, 0), track.timescale)
                yield segment.at + late, data[2 : 2 + int.from_bytes(data[:2])]
                left -= 1


def _created(media: Media) -> str | None:
    seconds = parse_fields("mvhd", body_of(movie_boxes(media).moov, b"mvhd"))[0]["created"]
    if 0 < seconds < _SECONDS_TO_1970:  # Some writers count from then.
        seconds += _SECONDS_TO_1970
    with suppress(OverflowError):
        return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}" if seconds else None
    return None


def _timecode(media: Media) -> str | None:
    """That of the first frame. A semicolon marks a count that drops numbers to keep up with 29.97."""
    track = next((track for track in media.tracks if track.codec == "tmcd" and track.num_available), None)
    if track is None or len(track.description.raw) < 33:
        return None
    flags, rate = struct.unpack_from(">I8xB", track.description.raw, 20)
    start, stop = track.table.byte_range(
        min(packets_under(track, track.segments[:1])[0], track.num_available - 1)
    )
    if not rate or stop - start < 4:
        return None
    number, dropped = int.from_bytes(track.source.read(start, 4)), rate // 15 * (flags & _DROPS_FRAMES)
    if dropped:  # Each minute but every tenth starts so many numbers late.
        tens, rest = divmod(number, 600 * rate - 9 * dropped)
        number += dropped * (9 * tens + max(rest - dropped, 0) // (60 * rate - dropped))
    seconds, frame = divmod(number, rate)
    hours = seconds // 3600 % 24 if flags & _WRAPS_DAILY else seconds // 3600
    return f"{hours:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{';' if dropped else ':'}{frame:02}"
