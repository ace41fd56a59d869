"""Nero's chapter list, `udta/chpl`, whose times do not move with any track."""

import dataclasses
from fractions import Fraction

from sampletables.media import Media
from sampletables.mp4.boxes import body_of, full_box, kept_in, rebuilt
from sampletables.mp4.kept import movie_boxes
from sampletables.timeline import to_units

Chapter = tuple[Fraction, bytes]
_UNITS_PER_SECOND = 10_000_000
_MAX_CHAPTERS = 255


def chapters_of(media: Media) -> list[Chapter]:
    body = body_of(kept_in(body_of(movie_boxes(media).moov, b"udta")), b"chpl")
    at, chapters = 9 if body[:1] == b"\1" else 5, []
    while at + 9 <= len(body):
        end = at + 9 + body[at + 8]
        chapters.append((Fraction(int.from_bytes(body[at : at + 8]), _UNITS_PER_SECOND), body[at + 9 : end]))
        at = end
    return chapters


def with_chapters(media: Media, chapters: list[Chapter]) -> Media:
    if not chapters and not chapters_of(media):
        return media
    kept, notes = movie_boxes(media), media.notes
    if len(chapters) > _MAX_CHAPTERS:
        chapters, notes = (
            chapters[:_MAX_CHAPTERS],
            (*notes, f"chpl holds only the first {_MAX_CHAPTERS} chapters"),
        )
    entries = (
        to_units(at, _UNITS_PER_SECOND).to_bytes(8) + bytes([len(title)]) + title for at, title in chapters
    )
    chpl = full_box(b"chpl", 1, 0, len(chapters).to_bytes(5), *entries) if chapters else b""
    udta = b"".join(rebuilt((*kept_in(body_of(kept.moov, b"udta")), (b"chpl", b"")), {b"chpl": chpl}))
    first = next((index for index, (kind, _) in enumerate(kept.moov) if kind == b"udta"), len(kept.moov))
    moov = (*kept.moov[:first], (b"udta", udta), *kept.moov[first + 1 :])
    return dataclasses.replace(media, container=kept._replace(moov=moov), notes=notes)
