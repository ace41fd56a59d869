"""Decoder configurations of audio codecs. They know the rate and channels better than a sample entry."""

import struct
from collections.abc import Callable
from typing import Any

from sampletables.bitstream.bits import Bits

Fields = dict[str, Any]

AAC_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350, 0, 0)
_AAC_CHANNELS = (0, 1, 2, 3, 4, 5, 6, 8, 0, 0, 0, 7, 8, 24, 8, 0)
_USAC_RATES = (
    *AAC_RATES,
    57600,
    51200,
    40000,
    38400,
    34150,
    28800,
    25600,
    20000,
    19200,
    17075,
    14400,
    12800,
    9600,
)
_LC, _SBR, _LOW_DELAY, _PS, _ALS, _ENHANCED_LOW_DELAY, _USAC = 2, 5, 23, 29, 36, 39, 42
_SYNC_EXTENSION = 0x2B7
# SBR and prediction carry state for long, and SBR sends its header only every half second or so.
SLOW_AAC_PREROLL_PACKETS = 48
_AC3_CHANNELS = (2, 1, 2, 3, 3, 4, 4, 5)
_AC3_RATES = (48000, 44100, 32000, 0)


def _object_type(bits: Bits) -> int:
    kind = bits.read(5)
    return 32 + bits.read(6) if kind == 31 else kind


def _rate(bits: Bits) -> int:
    index = bits.read(4)
    return bits.read(24) if index == 15 else AAC_RATES[index]


def _program_channels(bits: Bits) -> int:
    """Read a program config element."""
    bits.read(10)
    elements = bits.read(4) + bits.read(4) + bits.read(4)
    effects, data, coupling = bits.read(2), bits.read(3), bits.read(4)
    for width in (4, 4, 3):
        bits.read(width * bits.read())
    channels = sum(1 + (bits.read(5) >> 4) for _ in range(elements)) + effects
    bits.read(4 * (effects + data) + 5 * coupling)
    bits.read(bits.left % 8)
    bits.read(8 * bits.read(8))
    return channels


def _aac(config: bytes) -> Fields:
    bits = Bits(config[:512])
    kind, rate, channels = _object_type(bits), _rate(bits), _AAC_CHANNELS[bits.read(4)]
    if kind == _ALS:
        rate, _, extra_channels = struct.unpack_from(">IIH", config, config.index(b"ALS\0") + 4)
        return {"codec": "mp4als", "sample_rate": rate, "num_channels": extra_channels + 1}
    if kind == _USAC:
        index = bits.read(5)
        rate = bits.read(24) if index == 31 else _USAC_RATES[index]
        length = (768, 1024, 2048, 2048, 4096)[bits.read(3)]
        return {"sample_rate": rate, "num_channels": channels, "block_samples": length}
    sbr_rate, stereo = None, kind == _PS
    if kind in (_SBR, _PS):
        sbr_rate, kind = _rate(bits), _object_type(bits)
    length = (1024, 960)[bits.read()] // (2 if kind in (_LOW_DELAY, _ENHANCED_LOW_DELAY) else 1)
    if kind < _SBR:
        bits.read(14 * bits.read() + 1)
        channels = channels or _program_channels(bits)
        if sbr_rate is None and bits.peek(16) == _SYNC_EXTENSION << 5 | _SBR:
            sbr_rate = _rate(bits) if bits.read(17) & 1 else 0
    return {
        "sample_rate": sbr_rate or rate,
        "num_channels": 2 if stereo and channels == 1 else channels,
        "block_samples": length * 2 if sbr_rate and sbr_rate > rate else length,
        "needs_probe": sbr_rate != 0 and (rate <= 24000 or bool(sbr_rate)),
        "preroll_packets": SLOW_AAC_PREROLL_PACKETS if sbr_rate or kind != _LC else 0,
    }


def _opus(config: bytes) -> Fields:
    """`dOps` is an `OpusHead` without its magic, and big-endian."""
    _, channels, skip, rate, gain = struct.unpack_from(">BBHIh", config)
    head = b"OpusHead" + struct.pack("<BBHIh", 1, channels, skip, rate, gain) + config[10:]
    return {"extradata": head, "sample_rate": 48000, "num_channels": channels}


def _flac(config: bytes) -> Fields:
    info = config[8:42]
    bits = Bits(info[10:14])
    return {"extradata": info, "sample_rate": bits.read(20), "num_channels": bits.read(3) + 1}


def _alac(config: bytes) -> Fields:
    depth, channels, rate = struct.unpack_from(">9xB3xB10xI", config)
    whole_box = struct.pack(">I4s", 8 + len(config), b"alac") + config
    return {"extradata": whole_box, "sample_rate": rate, "num_channels": channels, "bits_per_sample": depth}


def _ac3(config: bytes) -> Fields:
    bits = Bits(config[:3])
    rate = _AC3_RATES[bits.read(10) >> 8]
    channels = _AC3_CHANNELS[bits.read(3)] + bits.read()
    return {"extradata": b"", "sample_rate": rate, "num_channels": channels, "block_samples": 1536}


def _eac3(config: bytes) -> Fields:
    bits = Bits(config[2:6])
    rate = _AC3_RATES[bits.read(12) >> 10]
    channels = _AC3_CHANNELS[bits.read(3)] + bits.read()
    if bits.read(7) & 15:
        # Dependent substreams add channels; five of the nine locations are pairs.
        locations = bits.read(9)
        channels += locations.bit_count() + (locations & 0b001110011).bit_count()
    return {"extradata": b"", "sample_rate": rate, "num_channels": channels}


def _vorbis(config: bytes) -> Fields:
    channels, rate = struct.unpack_from("<BI", config, config.index(b"\x01vorbis") + 11)
    return {"sample_rate": rate, "num_channels": channels}


#: Each returns `Description` fields, and may raise ValueError, IndexError or struct.error on a bad record.
CONFIG_READERS: dict[str, Callable[[bytes], Fields]] = {
    "aac": _aac,
    "opus": _opus,
    "flac": _flac,
    "alac": _alac,
    "ac3": _ac3,
    "eac3": _eac3,
    "vorbis": _vorbis,
}
