"""Keep metadata chunks true when the audio is cut or joined, and say what could not be kept."""

import re
from collections.abc import Iterable, Sequence

from sampletables.errors import printable
from sampletables.media import Media, Metadata
from sampletables.wav.container import with_body
from sampletables.wav.forms import Form
from sampletables.wav.markers import Markers, marker_kind, read_markers, store_markers

#: Peaks, overviews and checksums of the samples. Once those change, they are false.
SUMMARY_IDS = ("PEAK", "levl", "MD5 ")
_WAVE64_MARKERS = "abf76256-392d-11d2-86c7-00c04f8edb8a"
# These hold times or an editor's overview, in forms that we do not parse.
_UNMOVED_IDS = ("axml", "r64m", "regn", "cart", "_PMX", "DGDA", "ovwf", _WAVE64_MARKERS)
_FILLER_IDS = ("JUNK", "junk", "PAD ", "FLLR")
#: In `bext`: where the time reference ends and the version starts, and where version 2 has its loudness.
BEXT_TIME_END, BEXT_LOUDNESS = 346, slice(412, 422)
NO_LOUDNESS = 0x7FFF
_IXML_LOUDNESS = re.compile(
    rb"\s*<((?:BWF_)?(?:LOUDNESS_|MAX_TRUE_PEAK_|MAX_MOMENTARY_|MAX_SHORT_TERM_)[A-Z_]+)>[^<]*</\1>"
)
_SYNC_POINT = re.compile(rb"<SYNC_POINT>(?:(?!<SYNC_POINT>).)*?</SYNC_POINT>\s*", re.DOTALL)
_SYNC_HALVES = (b"SYNC_POINT_HIGH", b"SYNC_POINT_LOW")
# iXML repeats the time reference, as a high and a low half, under these names.
_IXML_TIMES = (
    (b"TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI", b"TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO"),
    (b"BWF_TIME_REFERENCE_HIGH", b"BWF_TIME_REFERENCE_LOW"),
)

MetadataAndNotes = tuple[tuple[Metadata, ...], list[str]]


def cut_metadata(media: Media, form: Form, start: int, stop: int, total: int) -> MetadataAndNotes:
    """The chunks for audio samples `start` to `stop` of `total`, and notes on them."""
    if (start, stop) == (0, total):
        return media.metadata, []
    chunks, notes = _without_summaries(media.metadata, form)
    before = read_markers(chunks, form)
    after = before.cut(start, stop, total)
    notes += _lost(
        len(before.cues) - len(after.cues), len(before.loops) - len(after.loops), "outside the cut"
    )
    chunks = tuple(_with_sync_points_cut(chunk, start, stop, notes) for chunk in chunks)
    if start:
        chunks = tuple(_started_later(chunk, form, start) for chunk in chunks)
    return store_markers(chunks, after), notes


def join_metadata(parts: Sequence[Media], forms: Sequence[Form], starts: Sequence[int]) -> MetadataAndNotes:
    """The first part's chunks with every part's markers, and notes on them."""
    chunks, notes = _without_summaries(parts[0].metadata, forms[0])
    kept = list(chunks)
    kinds = {marker_kind(chunk, forms[0]) for chunk in kept}
    joined, used_ids, left_out = Markers(forms[0]), set[int](), []
    cues = loops = 0
    for part, form, start in zip(parts, forms, starts, strict=True):
        markers = read_markers(part.metadata, form)
        joined.extend(markers, start, used_ids)
        cues, loops = cues + len(markers.cues), loops + len(markers.loops)
    for part, form in zip(parts[1:], forms[1:], strict=True):
        for chunk in part.metadata:
            kind = marker_kind(chunk, form)
            if kind is not None and kind not in kinds and form.id_bytes == forms[0].id_bytes:
                kinds.add(kind)
                kept.append(chunk)
            elif kind is None or kind not in kinds:
                left_out.append(chunk)
    notes += _about("of later parts left out", _ids_of_news(left_out, chunks))
    notes += _lost(cues - len(joined.cues), loops - len(joined.loops), "past what 32 bits can count")
    return store_markers(kept, joined), notes


def _without_summaries(metadata: Sequence[Metadata], form: Form) -> MetadataAndNotes:
    notes = _about("left out, since they summarise the audio as it was", _among(metadata, SUMMARY_IDS))
    notes += _about(
        "kept unchanged, though they may describe the audio as it was", _among(metadata, _UNMOVED_IDS)
    )
    old = [chunk for chunk in metadata if chunk.id not in SUMMARY_IDS]
    new = tuple(_without_loudness(chunk, form) for chunk in old)
    cleared = [after.id for before, after in zip(old, new, strict=True) if after is not before]
    return new, notes + _about("cleared of their loudness, which was that of the audio as it was", cleared)


def has_loudness(bext: bytes, form: Form) -> bool:
    version = int.from_bytes(bext[BEXT_TIME_END : BEXT_TIME_END + 2], form.byteorder)
    unstated = (bytes(10), 5 * NO_LOUDNESS.to_bytes(2, form.byteorder))
    return version == 2 and len(bext) >= BEXT_LOUDNESS.stop and bext[BEXT_LOUDNESS] not in unstated


def _without_loudness(chunk: Metadata, form: Form) -> Metadata:
    if chunk.id == "bext" and has_loudness(chunk.data, form):
        data = bytearray(chunk.data)
        data[BEXT_LOUDNESS] = 5 * NO_LOUDNESS.to_bytes(2, form.byteorder)
        return with_body(chunk, bytes(data))
    if chunk.id == "iXML" and _IXML_LOUDNESS.search(chunk.data):
        return with_body(chunk, _IXML_LOUDNESS.sub(b"", chunk.data))
    return chunk


def _with_sync_points_cut(chunk: Metadata, start: int, stop: int, notes: list[str]) -> Metadata:
    """A relative sync point of iXML counts audio samples from the start; an absolute one stays true."""
    if chunk.id != "iXML":
        return chunk

    def moved(point: re.Match[bytes]) -> bytes:
        sample = _ixml_number(point[0], _SYNC_HALVES)
        if sample is None or b"ABSOLUTE" in point[0].upper().partition(b"</SYNC_POINT_TYPE>")[0][-20:]:
            return point[0]
        return _advance_ixml(point[0], _SYNC_HALVES, -start) if start <= sample <= stop else b""

    text, before = _SYNC_POINT.subn(moved, chunk.data)
    if lost := before - (left := len(_SYNC_POINT.findall(text))):
        notes.append(f"dropped {lost} iXML sync point{'s' * (lost > 1)} outside the cut")
        text = re.sub(rb"(<SYNC_POINT_COUNT>\s*)\d+", rb"\g<1>%d" % left, text)
    return with_body(chunk, text) if before else chunk


def _ids_of_news(later: Sequence[Metadata], kept: Sequence[Metadata]) -> list[str]:
    """The ids of the chunks that say something which no kept chunk does."""
    later = [chunk for chunk in later if chunk.id not in _FILLER_IDS + SUMMARY_IDS]
    ids = {chunk.id for chunk in later}
    said = {(chunk.id, chunk.data) for chunk in kept if chunk.id in ids}
    return [chunk.id for chunk in later if (chunk.id, chunk.data) not in said]


def _among(metadata: Sequence[Metadata], ids: Sequence[str]) -> list[str]:
    return [chunk.id for chunk in metadata if chunk.id in ids]


def _about(fate: str, ids: Iterable[str]) -> list[str]:
    names = ", ".join(dict.fromkeys(printable(id).strip() for id in ids))
    return [f"chunks {fate}: {names}"] if names else []


def _lost(cues: int, loops: int, where: str) -> list[str]:
    counts = {"cue point": cues, "loop": loops}
    return [f"dropped {n} {what}{'s' * (n > 1)} {where}" for what, n in counts.items() if n]


def _started_later(chunk: Metadata, form: Form, samples: int) -> Metadata:
    """The chunk with its time reference, which counts audio samples since midnight, advanced."""
    if chunk.id == "bext" and chunk.size >= BEXT_TIME_END:
        fields, rest = form.parse_fields("bext", chunk.data)
        time = (fields["time_reference_high"] << 32) + fields["time_reference_low"] + samples
        fields["time_reference_high"], fields["time_reference_low"] = divmod(time % 2**64, 2**32)
        return with_body(chunk, form.build_fields("bext", **fields) + rest)
    if chunk.id == "iXML":
        text = chunk.data
        for tags in _IXML_TIMES:
            text = _advance_ixml(text, tags, samples)
        return with_body(chunk, text)
    return chunk


def _digits_after(tag: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(<%b>\s*)(\d{1,20})(?=\s*<)" % tag)


def _ixml_number(text: bytes, tags: tuple[bytes, bytes]) -> int | None:
    """The number whose high and low half have these tags. A high half that is left out is 0."""
    high, low = (_digits_after(tag).search(text) for tag in tags)
    return None if low is None else (int(high[2]) << 32 if high else 0) + int(low[2])


def _advance_ixml(text: bytes, tags: tuple[bytes, bytes], samples: int) -> bytes:
    """Only the digits change, so the rest of the document stays byte for byte as its recorder wrote it."""
    number = _ixml_number(text, tags)
    if number is None:
        return text
    for tag, half in zip(tags, divmod(number + samples, 2**32), strict=True):
        if old := _digits_after(tag).search(text):
            text = text[: old.start(2)] + b"%0*d" % (len(old[2]), half) + text[old.end(2) :]
    return text
