"""Sample entries: from the children of `stsd` to descriptions, by way of PCM forms and `esds`."""

import math
import struct
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

from sampletables.bitstream.audio_config import CONFIG_READERS
from sampletables.codecs import BY_FOURCC, BY_OBJECT_TYPE, CODECS, VIDEO_CODECS
from sampletables.description import Color, Description
from sampletables.errors import MalformedError
from sampletables.mp4.boxes import Children, Kept, body_of, box, code, full_box, kept_in, salvage, walk
from sampletables.mp4.speakers import stated_layout
from sampletables.values import unchecked

VIDEO_FIELDS_BYTES, SOUND_FIELDS_BYTES = 78, 28
_QUICKTIME_EXTRA_BYTES = {1: 16, 2: 36}
MAX_SAMPLE_RATE, MAX_CHANNELS = 2**31 - 1, 2**16 - 1
#: FFmpeg's names for what we list but never decode.
SUBTITLE_CODECS = {
    "tx3g": "mov_text",
    "text": "mov_text",
    "c608": "eia_608",
    "wvtt": "webvtt",
    "stpp": "ttml",
    "mp4s": "dvd_subtitle",
}
# Code: number kind, bits (0: as the entry says) and whether it is little-endian unless told otherwise.
_PCM_FORMS = {
    "raw ": ("u", 8, False),
    "NONE": ("s", 0, False),
    "twos": ("s", 0, False),
    "sowt": ("s", 0, True),
    "in24": ("s", 24, False),
    "in32": ("s", 32, False),
    "fl32": ("f", 32, False),
    "fl64": ("f", 64, False),
    "ipcm": ("s", 0, False),
    "fpcm": ("f", 0, False),
    "lpcm": ("s", 0, True),
}
# Code: the audio samples in a block and its bytes for each channel, which an old entry leaves unsaid.
_IMPLIED_BLOCKS = {"MAC3": (6, 2), "MAC6": (6, 1), "agsm": (160, 33), "Qclp": (160, 35)}
_GREY = 32
_LONGEST_REMEMBERED = 64
_IS_FLOAT, _IS_BIG_ENDIAN, _IS_SIGNED = 1, 2, 4
# The tags of MPEG-4's descriptors in `esds`, which name the codec of an `mp4a` or `mp4v` entry.
_STREAM, _DECODER, _SPECIFIC, _SYNC_LAYER = 3, 4, 5, 6
_SQUARE = Fraction(1)


def kind_of_entry(fourcc: str) -> str:
    """The kind of track that an entry belongs in, judged without its handler."""
    codec = BY_FOURCC.get(fourcc)
    if fourcc == "encv" or (codec and codec.name in VIDEO_CODECS):
        return "video"
    return "audio" if codec or fourcc == "enca" or fourcc in _PCM_FORMS else "data"


def children_offset(kind: bytes, body: bytes) -> int | None:
    """Where the boxes inside an entry's body begin, if we know its kind."""
    track_kind = kind_of_entry(code(kind))
    if track_kind == "audio":
        return SOUND_FIELDS_BYTES + _QUICKTIME_EXTRA_BYTES.get(int.from_bytes(body[8:10]), 0)
    return VIDEO_FIELDS_BYTES if track_kind == "video" else None


def parse_stsd(stbl: Children, kind: str | None) -> tuple[Description, ...]:
    start, end = stbl.span(b"stsd")
    version, count = stbl.fields(b"stsd", ">B3xI")
    place = f"{stbl.place}/stsd"
    raws = [stbl.data[a:b] for _, a, _, b in walk(stbl.data, start + 8, end)[:count]]
    if len(raws) < count:
        places = Children(stbl.data, start + 8, end, place, stbl.report).places[:count]
        raws = [box(name, stbl.data[a:b]) for name, _, a, b in places]
    if len(raws) < count:
        stbl.accept_fewer(b"stsd", count, len(raws))
    return tuple([parse_entry(raw, kind, place, version) for raw in raws])


def _boxes_in(body: bytes) -> tuple[Kept, ...]:
    """An entry's children. As in FFmpeg, one that claims more than is left gets what is left."""
    if not body:
        return ()
    return tuple([(kind, body[start:end]) for kind, _, start, end in salvage(body, 0, len(body))])


def parse_entry(raw: bytes, kind: str | None, place: str, stsd_version: int = 0) -> Description:
    fourcc, body = code(raw[4:8]), raw[8:]
    kind = kind or kind_of_entry(fourcc)
    if kind not in ("video", "audio"):
        known = fourcc != "mp4s" or kind == "subtitle"
        codec = SUBTITLE_CODECS.get(fourcc, fourcc) if known else fourcc
        return Description(codec=codec, fourcc=fourcc, raw=raw, encrypted=fourcc.startswith("enc"))
    try:
        fields = _video_fields(fourcc, body) if kind == "video" else _sound_fields(fourcc, body, stsd_version)
    except struct.error:
        raise MalformedError(f"{place}/{fourcc} is too short at {len(raw)} bytes") from None
    return unchecked(Description, {"raw": raw, "fourcc": fourcc, **fields})


def _identify(fourcc: str, children: tuple[Kept, ...]) -> dict[str, Any]:
    """The codec and its configuration."""
    protection = body_of(children, b"sinf")
    encrypted = bool(protection) or fourcc in ("encv", "enca", "drms", "drmi", "aavd")
    if encrypted:
        fourcc = code(body_of(kept_in(protection), b"frma")[:4]) or fourcc
    codec, extradata = BY_FOURCC.get(fourcc), b""
    name = fourcc
    if esds := body_of(children, b"esds"):
        object_type, extradata = _read_esds(esds)
        if object_type:
            codec, name = BY_OBJECT_TYPE.get(object_type), f"{fourcc}.{object_type:02x}"
    if codec is not None:
        name, extradata = codec.name, body_of(children, codec.config_box) or extradata
    return {"codec": name, "extradata": extradata or body_of(children, b"glbl"), "encrypted": encrypted}


def _video_boxes_start(body: bytes) -> int:
    depth, palette_id = struct.unpack_from(">74xHh", body)
    start = VIDEO_FIELDS_BYTES
    if palette_id == 0 and depth & ~_GREY in (1, 2, 4, 8):
        first, last = int.from_bytes(body[start : start + 4]), int.from_bytes(body[start + 6 : start + 8])
        # Writers also leave these fields with no palette, and then a box's type is where `last` would be.
        if first <= last < 256:
            start += 16 + 8 * (last - first)
    return start


def video_boxes(entry: Description) -> tuple[Kept, ...]:
    """The boxes inside a video's sample entry."""
    body = entry.raw[8:]
    return _boxes_in(body[_video_boxes_start(body) :]) if len(body) >= VIDEO_FIELDS_BYTES else ()


def with_video_boxes(entry: Description, boxes: Iterable[bytes]) -> Description:
    """The entry with these whole boxes inside it, in place of its own."""
    fields = entry.raw[8 : 8 + _video_boxes_start(entry.raw[8:])]
    return parse_entry(box(entry.raw[4:8], fields, *boxes), "video", entry.fourcc)


def _video_fields(fourcc: str, body: bytes) -> dict[str, Any]:
    width, height = struct.unpack_from(">24xHH", body)
    children = _boxes_in(body[_video_boxes_start(body) :])
    fields = _identify(fourcc, children) | {"width": width, "height": height}
    for kind, child in children:
        if kind == b"pasp" and len(child) >= 8 and all(aspect := struct.unpack_from(">II", child)):
            fields["pixel_aspect"] = _SQUARE if aspect[0] == aspect[1] else Fraction(*aspect)
        elif kind == b"colr" and len(child) >= 10 and child[:4] in (b"nclx", b"nclc"):
            full_range = bool(child[10] >> 7) if child[:4] == b"nclx" and len(child) > 10 else None
            fields["color"] = Color(*struct.unpack_from(">4x3H", child), full_range)  # type: ignore[call-arg]
        elif kind == b"vpcC" and len(child) >= 10 and child[0] == 1:
            fields.setdefault("color", Color(child[7], child[8], child[9], bool(child[6] & 1)))
        elif kind == b"clap" and len(child) >= 32 and all((terms := struct.unpack_from(">8i", child))[1::2]):
            fields["clean_aperture"] = tuple(map(Fraction, terms[::2], terms[1::2]))
    return fields


def _sound_fields(fourcc: str, body: bytes, stsd_version: int) -> dict[str, Any]:
    version, channels, bits, rate = struct.unpack_from(">8xH6xHH4xH2x", body)
    start, flags, block_samples, block_bytes = SOUND_FIELDS_BYTES, None, 0, 0
    # ISO's version 1 adds no fields. It belongs in a version 1 stsd, but a box right here also gives it away.
    if (
        version == 1
        and stsd_version == 0
        and not body[start + 4 : start + 8].isalnum()
        and len(body) >= start + 16
    ):
        block_samples, block_bytes = struct.unpack_from(">I4xI", body, start)
        start += _QUICKTIME_EXTRA_BYTES[1]
    elif version == 2:
        exact_rate, channels, bits, flags, block_bytes, block_samples = struct.unpack_from(
            ">4xdI4x4I", body, start
        )
        rate = round(exact_rate) if math.isfinite(exact_rate) else 0
        start += _QUICKTIME_EXTRA_BYTES[2]
    if fourcc in _IMPLIED_BLOCKS and not (block_samples > 1 and block_bytes):
        block_samples, block_bytes = _IMPLIED_BLOCKS[fourcc][0], _IMPLIED_BLOCKS[fourcc][1] * channels
    children = _boxes_in(body[start:])
    children = _boxes_in(body_of(children, b"wave")) + children
    if len(stated_rate := body_of(children, b"srat")) >= 8:
        rate = int.from_bytes(stated_rate[4:8])
    fields = _identify(fourcc, children) | {
        "sample_rate": rate,
        "num_channels": channels,
        "bits_per_sample": bits,
    }
    if fourcc in _PCM_FORMS:
        if flags is not None and block_samples == 1 and channels:
            bits = max(bits, 8 * block_bytes // channels)
        fields["codec"], fields["bits_per_sample"] = _pcm_codec(fourcc, bits, flags, children)
    fields |= _codec_fields(fields, block_samples, block_bytes)
    if fields["codec"].startswith("pcm_"):
        fields["channel_layout"] = stated_layout(children, channels)
    if not (0 <= fields["sample_rate"] <= MAX_SAMPLE_RATE and fields["num_channels"] <= MAX_CHANNELS):
        fields |= {"sample_rate": 0, "num_channels": 0}
    return fields


def _codec_fields(fields: dict[str, Any], block_samples: int, block_bytes: int) -> dict[str, Any]:
    """What the codec itself says, which outranks the entry."""
    codec, channels = fields["codec"], fields["num_channels"]
    if codec.startswith("pcm_"):
        bits = 8 if codec.endswith("law") else fields["bits_per_sample"]
        return {"bits_per_sample": bits, "block_bytes": channels * bits // 8, "block_samples": 1}
    if codec == "adpcm_ima_qt":
        return {"bits_per_sample": 4, "block_bytes": 34 * channels, "block_samples": 64}
    if codec in ("amr_nb", "amr_wb"):
        return {"sample_rate": 8000 if codec == "amr_nb" else 16000, "num_channels": 1}
    if codec in CONFIG_READERS:
        config = fields["extradata"]
        return (_configured if len(config) <= _LONGEST_REMEMBERED else _configured.__wrapped__)(codec, config)
    if (codec.startswith("adpcm") or codec not in CODECS) and block_samples > 1 and block_bytes:
        bits = 4 if codec in CODECS else fields["bits_per_sample"]
        return {"bits_per_sample": bits, "block_samples": block_samples, "block_bytes": block_bytes}
    return {}


@lru_cache(maxsize=64)
def _configured(codec: str, config: bytes) -> dict[str, Any]:
    """What a decoder's configuration states. The files of a corpus share a few, so they are remembered."""
    with suppress(ValueError, IndexError, struct.error):
        return {name: value for name, value in CONFIG_READERS[codec](config).items() if value != 0}
    return {}


def stsd_version(entry: Description) -> int:
    """ISO's version 1 sound entries, which add no fields, belong in a version 1 `stsd`."""
    body = entry.raw[8:]
    first_child = body[SOUND_FIELDS_BYTES + 4 : SOUND_FIELDS_BYTES + 8]
    return int(bool(entry.sample_rate) and body[8:10] == b"\0\1" and first_child.isalnum())


def _pcm_codec(
    fourcc: str, stated_bits: int, flags: int | None, children: tuple[Kept, ...]
) -> tuple[str, int]:
    """The codec's name and its bits per sample. `flags` are those of a version 2 description."""
    kind, bits, little = _PCM_FORMS[fourcc]
    bits = bits or stated_bits
    if fourcc in ("raw ", "NONE"):
        kind, bits = ("s", 16) if stated_bits == 16 else ("u", 8)
    if fourcc == "lpcm" and flags is not None:
        kind = "f" if flags & _IS_FLOAT else "s" if flags & _IS_SIGNED else "u"
        little = not flags & _IS_BIG_ENDIAN
    if len(config := body_of(children, b"pcmC")) >= 6:
        little, bits = bool(config[4] & 1), config[5]
    little = little or body_of(children, b"enda")[-1:] == b"\1"
    bits = -(-bits // 8) * 8
    return f"pcm_{kind}{bits}{'' if bits == 8 else 'le' if little else 'be'}", bits


def descriptor(data: bytes, at: int) -> tuple[int, int, int]:
    """The tag, and where the body starts and ends."""
    tag, size = data[at], 0
    for at in range(at + 1, at + 5):  # noqa: B020
        size = size << 7 | data[at] & 127
        if data[at] < 128:
            break
    return tag, at + 1, at + 1 + size


def _read_esds(body: bytes) -> tuple[int, bytes]:
    """The object type and the decoder's configuration; 0 for a descriptor that is cut short."""
    try:
        tag, at, _ = descriptor(body, 4)
        at += 2
        if tag == _STREAM:
            flags = body[at]
            at += 3 if flags & 0x80 else 1
            at += body[at] + 1 if flags & 0x40 else 0
            at += 2 if flags & 0x20 else 0
        tag, at, _ = descriptor(body, at)
        object_type = body[at] if tag == _DECODER else 0
        if at + 15 > len(body):
            return object_type, b""
        tag, at, end = descriptor(body, at + 13)
    except IndexError:
        return 0, b""
    return object_type, body[at:end] if tag == _SPECIFIC else b""


def _wrap(tag: int, body: bytes) -> bytes:
    size = len(body)
    return bytes((tag, *(128 | size >> shift & 127 for shift in (21, 14, 7)), size & 127)) + body


def build_esds(object_type: int, config: bytes, is_video: bool) -> bytes:
    specific = _wrap(_SPECIFIC, config) if config else b""
    decoder = _wrap(_DECODER, bytes((object_type, 0x11 if is_video else 0x15)) + bytes(11) + specific)
    return full_box(b"esds", 0, 0, _wrap(_STREAM, bytes(3) + decoder + _wrap(_SYNC_LAYER, b"\2")))
