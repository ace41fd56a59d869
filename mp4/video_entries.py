"""MP4 sample entries for video from other containers, made from its configuration or its first keyframe."""

import dataclasses
import re
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from sampletables.bitstream.bits import Bits
from sampletables.bitstream.nal import payload_bits
from sampletables.codecs import CODECS
from sampletables.description import LENGTH_SIZE_AT, Color, Description
from sampletables.mp4.assemble import NotStorable
from sampletables.mp4.boxes import box, build_fields, full_box, rebuilt
from sampletables.mp4.entries import build_esds, video_boxes, with_video_boxes

if TYPE_CHECKING:
    from sampletables.ffmpeg.forms import PixelForm

# MPEG-2's is that of its main profile, which readers take for any.
_OBJECT_TYPES = {"mpeg4": 0x20, "mpeg2video": 0x61, "mpeg1video": 0x6A, "mjpeg": 0x6C, "png": 0x6D}
_MPEG_HEADERS = re.compile(rb"(\0\0\x01.*?)\0\0\x01[\xb3\xb6]", re.DOTALL)
_PROFILES_WITHOUT_CHROMA = (66, 77, 88)
_FOUR_BYTE_LENGTHS = 3
_AV1_SEQUENCE_HEADER, _ANY_AV1_LEVEL = 1, 31
# VP9's levels, with the most pixels that each allows in a picture and in a second.
_VP9_LEVELS = (
    (10, 36_864, 829_440),
    (11, 73_728, 2_764_800),
    (20, 122_880, 4_608_000),
    (21, 245_760, 9_216_000),
    (30, 552_960, 20_736_000),
    (31, 983_040, 36_864_000),
    (40, 2_228_224, 83_558_400),
    (41, 2_228_224, 160_432_128),
    (50, 8_912_896, 311_951_360),
    (51, 8_912_896, 588_251_136),
    (52, 8_912_896, 1_176_502_272),
    (60, 35_651_584, 1_176_502_272),
    (61, 35_651_584, 2_353_004_544),
)
_LAST_VP9_LEVEL = 62


class Stream(NamedTuple):
    """What is known of the samples that share a description."""

    description: Description
    #: The first keyframe, as the source stores it.
    keyframe: bytes
    frame_rate: Fraction
    #: The parameter sets of H.264 or HEVC, in the order of their types.
    sets: Sequence[bytes] = ()
    #: Whether the packets bring other parameter sets.
    in_band: bool = False


def is_storable(codec: str) -> bool:
    return codec in _BUILDERS


def build_video_entry(stream: Stream) -> bytes:
    """The whole box, with the colour tags and the pixel aspect."""
    picture = stream.description
    if not (0 < picture.width < 2**16 and 0 < picture.height < 2**16):
        raise NotStorable(f"its pictures are {picture.width}x{picture.height}")
    try:
        fourcc, config = _BUILDERS[picture.codec](stream)
    except (ValueError, IndexError, struct.error):
        raise NotStorable("its configuration is missing or damaged") from None
    fields = build_fields("video entry", width=picture.width, height=picture.height)
    return box(fourcc, fields, config, _colr(picture.color), _pasp(picture.pixel_aspect))


def with_parameter_sets(
    entry: Description, sets: Sequence[bytes], keyframe: bytes, without: Sequence[bytes] = ()
) -> Description:
    """An entry of H.264 or HEVC for other parameter sets, less the boxes named in `without`.

    `keyframe` is the units of a picture that uses them, behind start codes.
    """
    bare = dataclasses.replace(entry, extradata=b"".join(b"\0\0\1" + unit for unit in sets))
    config = bytearray(_BUILDERS[entry.codec](Stream(bare, keyframe, Fraction(0), sets))[1])
    at = 8 + LENGTH_SIZE_AT[entry.codec]
    config[at] = config[at] & ~_FOUR_BYTE_LENGTHS | entry.length_prefix_bytes - 1
    changes = dict.fromkeys(without, b"") | {bytes(config[4:8]): bytes(config)}
    return with_video_boxes(entry, rebuilt(video_boxes(entry), changes))


def _colr(color: Color | None) -> bytes:
    if color is None:
        return b""
    tags = struct.pack(">3H", *color[:3])
    if color.full_range is None:  # Only QuickTime's form can leave the range unsaid.
        return box(b"colr", b"nclc", tags)
    return box(b"colr", b"nclx", tags, bytes([color.full_range << 7]))


def _pasp(aspect: Fraction | None) -> bytes:
    return box(b"pasp", struct.pack(">II", *aspect.as_integer_ratio())) if aspect and aspect > 0 else b""


def _pixel_form(stream: Stream) -> "PixelForm":
    from sampletables.ffmpeg.forms import pixel_form  # It loads PyAV.

    return pixel_form(stream.description, [stream.keyframe])


def _listed(units: Sequence[bytes]) -> bytes:
    return b"".join(struct.pack(">H", len(unit)) + unit for unit in units)


def _h264(stream: Stream) -> tuple[bytes, bytes]:
    record = stream.description.extradata
    if not stream.description.length_prefix_bytes:
        sequences, pictures = ([unit for unit in stream.sets if unit[0] & 31 == kind] for kind in (7, 8))
        record = bytes((1, *sequences[0][1:4], 0xFC | _FOUR_BYTE_LENGTHS, 0xE0 | len(sequences)))
        record += _listed(sequences) + bytes([len(pictures)]) + _listed(pictures)
        if record[1] not in _PROFILES_WITHOUT_CHROMA:
            bits, chroma = _pixel_form(stream)
            record += bytes((0xFC | chroma, 0xF8 | bits - 8, 0xF8 | bits - 8, 0))
    return b"avc3" if stream.in_band else b"avc1", box(b"avcC", record)


def _hevc(stream: Stream) -> tuple[bytes, bytes]:
    record = stream.description.extradata
    if not stream.description.length_prefix_bytes:
        arrays = {kind: [unit for unit in stream.sets if unit[0] >> 1 == kind] for kind in (32, 33, 34)}
        header, (bits, chroma) = payload_bits(arrays[33][0], 2, 32), _pixel_form(stream)
        layers, is_nested, profile = (header.read(7) & 7) + 1, header.read(), header.read(96).to_bytes(12)
        # The limits on segments and the frame rate are left unstated.
        record = b"\1" + profile + bytes((0xF0, 0, 0xFC, 0xFC | chroma, 0xF8 | bits - 8, 0xF8 | bits - 8))
        record += bytes((0, 0, layers << 3 | is_nested << 2 | _FOUR_BYTE_LENGTHS, len(arrays)))
        for kind, units in arrays.items():
            record += struct.pack(">BH", (not stream.in_band) << 7 | kind, len(units)) + _listed(units)
    return b"hev1" if stream.in_band else b"hvc1", box(b"hvcC", record)


def _av1(stream: Stream) -> tuple[bytes, bytes]:
    record = stream.description.extradata
    if len(record) < 4 or record[0] != 0x81:
        unit, payload = _sequence_header(record + stream.keyframe)
        header = Bits(payload[:8])
        profile, is_reduced, level, tier = header.read(3), header.read(2) & 1, _ANY_AV1_LEVEL, 0
        if is_reduced:
            level = header.read(5)
        elif not header.read():  # Otherwise a model of the timing comes first.
            level = header.read(23) & 31
            tier = header.read(level > 7)
        bits, chroma = _pixel_form(stream)
        form = (bits > 8) << 6 | (bits > 10) << 5 | (0b11100, 0b01100, 0b01000, 0)[chroma]
        record = bytes((0x81, profile << 5 | level, tier << 7 | form, 0)) + unit
    return b"av01", box(b"av1C", record)


def _sequence_header(data: bytes) -> tuple[bytes, bytes]:
    """The whole unit and its payload. An IndexError means that there is none."""
    start = 0
    while True:
        at, size = start + (2 if data[start] & 4 else 1), 0
        for shift in range(0, 56, 7):
            size, at = size | (data[at] & 127) << shift, at + 1
            if data[at - 1] < 128:
                break
        if data[start] >> 3 & 15 == _AV1_SEQUENCE_HEADER:
            return data[start : at + size], data[at : at + size]
        start = at + size


def _vpx(stream: Stream) -> tuple[bytes, bytes]:
    picture, first = stream.description, stream.keyframe[0]
    is_vp9, pixels = picture.codec == "vp9", picture.width * picture.height
    profile = (first >> 5 & 1 | first >> 3 & 2) if is_vp9 else 0
    fitting = (n for n, size, rate in _VP9_LEVELS if pixels <= size and pixels * stream.frame_rate <= rate)
    bits, chroma = _pixel_form(stream) if profile else (8, 1)
    color = picture.color or Color()
    form = bits << 4 | chroma << 1 | bool(color.full_range)
    record = bytes((profile, next(fitting, _LAST_VP9_LEVEL), form, *color[:3], 0, 0))
    return b"vp09" if is_vp9 else b"vp08", full_box(b"vpcC", 1, 0, record)


def _mpeg(stream: Stream) -> tuple[bytes, bytes]:
    codec, config = stream.description.codec, stream.description.extradata
    if codec == "mpeg4" and not config and (headers := _MPEG_HEADERS.match(stream.keyframe)):
        config = headers[1]
    return b"mp4v", build_esds(_OBJECT_TYPES[codec], config if codec.startswith("mpeg") else b"", True)


def _prores(stream: Stream) -> tuple[bytes, bytes]:
    """The code names the profile, from which the decoder takes the depth."""
    tag = int(dict(stream.description.decoder_options).get("codec_tag", 0)).to_bytes(4, "little", signed=True)
    return tag if tag.decode("latin-1") in CODECS["prores"].fourccs.split(",") else b"apcn", b""


def _h263(stream: Stream) -> tuple[bytes, bytes]:
    return b"s263", box(b"d263", struct.pack(">5xBB", 10, 0))  # The basic level and profile.


_BUILDERS: dict[str, Callable[[Stream], tuple[bytes, bytes]]] = {
    **dict.fromkeys(_OBJECT_TYPES, _mpeg),
    "h264": _h264,
    "hevc": _hevc,
    "av1": _av1,
    "vp8": _vpx,
    "vp9": _vpx,
    "prores": _prores,
    "h263": _h263,
}
