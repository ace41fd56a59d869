"""Apple's `iTunSMPB` tag, which states priming and length where there is no edit list."""

import re
from fractions import Fraction

from sampletables.mp4.boxes import Kept, box, kept_in
from sampletables.timeline import Edit
from sampletables.track import Track

_NAME = b"iTunSMPB"
_NUMBER = rb" +([0-9A-Fa-f]{1,16})"
_TAG = re.compile(_NAME + rb".{4}data.{8} *[0-9A-Fa-f]{1,16}" + 3 * _NUMBER, re.DOTALL)


def implied_edit(udta: bytes, track: Track) -> Edit | None:
    found = _TAG.search(udta)
    if found is None:
        return None
    priming, padding, length = (int(number, 16) for number in found.groups())
    stored = track.table.end_dts - track.table.start_dts
    if priming >= stored:
        return None
    length = length or max(stored - priming - padding, 0)
    return Edit(track.table.start_dts + priming, Fraction(length, track.timescale))


def without_gapless_tag(
    boxes: tuple[Kept, ...], path: tuple[bytes, ...] = (b"udta", b"meta", b"ilst")
) -> tuple[Kept, ...]:
    """The children of `moov` less the tag, which an edit makes stale."""
    if not path:
        return tuple((kind, body) for kind, body in boxes if kind != b"----" or _NAME not in body)
    result = []
    for kind, body in boxes:
        if kind == path[0] and _NAME in body:
            skip = 4 if kind == b"meta" and body[4:8] != b"hdlr" else 0
            body = body[:skip] + b"".join(
                box(*child) for child in without_gapless_tag(kept_in(body[skip:]), path[1:])
            )
        result.append((kind, body))
    return tuple(result)
