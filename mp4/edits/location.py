"""Removing where a file was recorded from its metadata, and telling which tracks still say so."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from sampletables.media import Media, Metadata
from sampletables.mp4.boxes import Kept, body_of, box, code, kept_in, walk
from sampletables.mp4.conversion import as_mp4
from sampletables.mp4.edits.tracks import revised
from sampletables.mp4.kept import is_untimed, movie_boxes, track_boxes
from sampletables.packet_layout import packets_of
from sampletables.source import BytesSource
from sampletables.track import Track

# QuickTime's, 3GPP's, and the index of a dashboard camera's fixes.
_LOCATION_BOXES = (b"\xa9xyz", b"loci", b"gps ")
_LOCATION_KEY = re.compile(rb"location|gps|latitude|longitude", re.IGNORECASE)
_COORDINATES = rb"[+-]\d{1,6}\.\d{2,12}[+-]\d{1,7}\.\d{2,12}"
# Coordinates as text, GoPro's records, and Exif's pointer to its GPS directory in either byte order.
_GPS_SIGNS = re.compile(
    _COORDINATES + rb"|GPS[59]|GPSLat|\x88\x25\0[\4\r]\0\0\0\x01|\x25\x88[\4\r]\0\x01\0\0\0"
)
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_XML_NAME = rb"[\w.-]{1,40}:\w{0,40}(?:GPS|Latitude|Longt?itude|Altitude)\w{0,40}"
_XML_GPS = re.compile(
    rb"\s%b\s*=\s*(\"[^\"<]*\"|'[^'<]*')|<(%b)(?:\s[^<>]*)?>[^<]*</\2>" % (_XML_NAME, _XML_NAME)
    + rb"|<Group name=\"ExifGPS\">(?:[^<]*<Item[^<>]*>)*[^<]*</Group>",
    re.IGNORECASE,
)
_GPS_IN_TEXT = re.compile(
    rb"GPS\W{1,4}\d|lat(itude)?\W{1,4}\d+\.\d|\$G[PN](RMC|GGA)|" + _COORDINATES, re.IGNORECASE
)
_GOPRO_GPS = re.compile(rb"GPS[59]")
# The types of Google's camera motion records that are GPS fixes.
_CAMM_GPS = (b"\5\0", b"\6\0")
# Metadata larger than this is an embedded film or the like, and is not searched.
_MOST_BYTES = 64 << 20


def drop_location(media: Media) -> Media:
    """Remove GPS coordinates and place names from the metadata. No track is changed or left out.

    Args:
        media: Any file but a WAV, opened or edited. The result is MP4.

    Returns:
        The file, for `write`. Its `notes` say what was removed, and name each track of telemetry or text
        that holds GPS or may, so that it can be left out with `select_tracks`.
    """
    media = as_mp4(media)
    kept, removed, notes = movie_boxes(media), list[str](), []
    tracks = []
    for track in media.tracks:
        boxes = track_boxes(track)
        tracks.append(
            dataclasses.replace(track, container=boxes._replace(trak=_cleaned(boxes.trak, removed)))
        )
        if verdict := _gps_in(track):
            notes.append(f"track {track.id} ({track.codec}) {verdict}; leave it out with --drop {track.id}")
    moov = _cleaned(kept.moov, removed)
    leading = list(_cleaned_items(media.metadata[: kept.leading_metadata], removed, notes))
    trailing = list(_cleaned_items(media.metadata[kept.leading_metadata :], removed, notes))
    media = dataclasses.replace(
        media,
        metadata=(*leading, *trailing),
        container=kept._replace(moov=moov, leading_metadata=len(leading)),
    )
    where = ", ".join(dict.fromkeys(removed))
    return revised(
        media,
        tracks,
        f"removed the location in: {where}" if where else "found no location in the metadata",
        *notes,
    )


def _cleaned_items(items: Iterable[Metadata], removed: list[str], notes: list[str]) -> Iterator[Metadata]:
    for item in items:
        if item.size > _MOST_BYTES:
            notes.append(f"{item.id} is too large to search, and may still hold GPS")
            yield item
            continue
        for _, body in _cleaned([(item.id.encode("latin-1"), item.data)], removed):
            yield dataclasses.replace(item, source=BytesSource(body), offset=0, size=len(body))


def _cleaned(boxes: Iterable[Kept], removed: list[str]) -> tuple[Kept, ...]:
    """The boxes less all that tells the location. The name of each thing that goes is added to `removed`."""
    result = []
    for kind, body in boxes:
        if kind in (b"udta", b"meta", b"ilst"):
            body = _cleaned_container(kind, body, removed)
        elif kind in (b"XMP_", b"xml ") or body.startswith(_XMP_UUID):
            body, count = _XML_GPS.subn(b"", body)
            removed += ["XML"] * bool(count)
        is_named = kind == b"----" and _LOCATION_KEY.search(body_of(kept_in(body), b"name"))
        # A maker's own box goes whole, since we cannot tell what else in it relies on the part.
        if (
            kind in _LOCATION_BOXES
            or is_named
            or (kind not in (b"mvhd", b"tkhd") and _GPS_SIGNS.search(body))
        ):
            removed.append(code(kind).strip())
        else:
            result.append((kind, body))
    return tuple(result)


def _cleaned_container(kind: bytes, body: bytes, removed: list[str]) -> bytes:
    start = 4 if kind == b"meta" and body[4:8] != b"hdlr" else 0  # QuickTime's has no version.
    places = walk(body, start, len(body))
    old = tuple((name, body[first:stop]) for name, _, first, stop in places)
    new = _cleaned(_without_keyed(old, removed), removed)
    if new == old:
        return body
    return b"".join([body[:start], *(box(*each) for each in new), body[places[-1][3] :]])


def _without_keyed(children: tuple[Kept, ...], removed: list[str]) -> tuple[Kept, ...]:
    """In Apple's form `keys` lists the names, and an item of `ilst` has its name's number for a type."""
    keys, items = kept_in(body_of(children, b"keys")[8:]), kept_in(body_of(children, b"ilst"))
    located = {int.from_bytes(number) for number, body in items if _GPS_SIGNS.search(body)}
    gone = {
        number for number, (_, name) in enumerate(keys, 1) if _LOCATION_KEY.search(name) or number in located
    }
    if not gone:
        return children
    removed += [code(keys[number - 1][1]) for number in sorted(gone)]
    left = [number for number in range(1, len(keys) + 1) if number not in gone]
    types = {old.to_bytes(4): new.to_bytes(4) for new, old in enumerate(left, 1)}
    bodies = {
        b"keys": len(left).to_bytes(8) + b"".join(box(*keys[number - 1]) for number in left),
        b"ilst": b"".join(
            box(types.get(kind, kind), body) for kind, body in items if int.from_bytes(kind) not in gone
        ),
    }
    return tuple((kind, bodies.get(kind, body)) for kind, body in children)


def _gps_in(track: Track) -> str | None:
    """The end of a sentence about the track, unless it is sure to hold none."""
    if track.kind in ("video", "audio") or track.codec == "tmcd" or is_untimed(track):
        return None
    if track.codec == "mebx":
        holds = any(b"location" in entry.raw for entry in track.table.entries)
    elif track.codec in ("gpmd", "camm") or track.kind == "subtitle":
        pattern = _GOPRO_GPS if track.codec == "gpmd" else _GPS_IN_TEXT
        with track.source.open() as reader:
            packets = packets_of(track.table.cut_rows(0, track.num_available), reader)
            holds = any(
                each[2:4] in _CAMM_GPS if track.codec == "camm" else pattern.search(each) for each in packets
            )
    else:
        return (
            None
            if track_boxes(track).handler == "hint"
            else "is data that we do not read, and may still hold GPS"
        )
    return "still holds GPS" if holds else None
