"""What `info` tells of a WAV beside its track: the broadcast extension and the cue points."""

import struct
from fractions import Fraction
from typing import Any

from sampletables.media import Media
from sampletables.wav.markers import read_markers
from sampletables.wav.metadata import BEXT_LOUDNESS, BEXT_TIME_END, NO_LOUDNESS, has_loudness

_TEXTS = ("description", "originator", "originator_reference", "date", "time")
_LOUDNESS = (
    "loudness",
    "loudness_range",
    "max_true_peak",
    "max_momentary_loudness",
    "max_short_term_loudness",
)
_HISTORY_START, _MOST_HISTORY_BYTES = 602, 1 << 16


def facts_of(media: Media) -> dict[str, Any]:
    rate = media.tracks[0].sample_rate
    cues = [{"start": float(at), "sample": int(at * rate), "title": title} for at, title in cue_points(media)]
    return {"bext": _bext(media), "cues": cues}


def cue_points(media: Media) -> list[tuple[Fraction, str]]:
    """Each one's time and label, in order of time."""
    markers, rate = read_markers(media.metadata, media.container.form), media.tracks[0].sample_rate
    titles = {label.cue_id: _text(label.rest) for label in markers.labels if label.kind == "labl"}
    return sorted((Fraction(cue.sample, rate), titles.get(cue.id, "")) for cue in markers.cues)


def _bext(media: Media) -> dict[str, Any] | None:
    chunk = next((each for each in media.metadata if each.id == "bext" and each.size >= BEXT_TIME_END), None)
    if chunk is None:
        return None
    form, data = media.container.form, chunk.source.read(chunk.offset, min(chunk.size, _MOST_HISTORY_BYTES))
    fields = form.parse_fields("bext", data)[0]
    facts: dict[str, Any] = {name: _text(fields[name]) for name in _TEXTS}
    facts["time_reference"] = (fields["time_reference_high"] << 32) + fields["time_reference_low"]
    if has_loudness(data, form):
        values = struct.unpack(form.order + "5h", data[BEXT_LOUDNESS])
        facts |= {
            name: value / 100 for name, value in zip(_LOUDNESS, values, strict=True) if value != NO_LOUDNESS
        }
    return facts | {"coding_history": _text(data[_HISTORY_START:])}


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace").strip()
