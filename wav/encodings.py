"""The encodings that `Writer` offers: their `fmt ` chunks, and how arrays become their bytes."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampletables.rows import Array
from sampletables.wav.fmt import ALAW, EXTENSIBLE, FLOAT, GUID_TAIL, IMA_ADPCM, MS_ADPCM, MULAW, PCM
from sampletables.wav.forms import ALL_ONES_32, RIFF


class Encoding(NamedTuple):
    tag: int
    bits: int


class Encoded(NamedTuple):
    """Bytes that present `num_samples` more audio samples, and go over the file's last `replacing_bytes`."""

    audio: bytes
    num_samples: int
    replacing_bytes: int = 0


ENCODINGS = {
    **{f"pcm{bits}": Encoding(PCM, bits) for bits in (8, 16, 24, 32)},
    **{f"float{bits}": Encoding(FLOAT, bits) for bits in (32, 64)},
    "alaw": Encoding(ALAW, 8),
    "mulaw": Encoding(MULAW, 8),
    "ima_adpcm": Encoding(IMA_ADPCM, 4),
    "ms_adpcm": Encoding(MS_ADPCM, 4),
}
#: The pairs of weights, in 256ths, with which MS ADPCM predicts a sample from the two before it.
MS_PREDICTORS = ((256, 0), (512, -256), (0, 0), (192, 64), (240, 0), (460, -208), (392, -232))
# Mono, stereo, quadraphonic, 5.1 and 7.1. Other counts name no speakers.
_CHANNEL_MASKS = {1: 0x4, 2: 0x3, 4: 0x33, 6: 0x3F, 8: 0x63F}


def build_fmt(encoding: str, sample_rate: int, num_channels: int) -> bytes:
    """The body of the `fmt ` chunk. Settings that it cannot hold raise ValueError."""
    if encoding not in ENCODINGS:
        raise ValueError(f"encoding is {encoding!r}; choose from {', '.join(ENCODINGS)}")
    tag, bits = ENCODINGS[encoding]
    most = 2 if bits == 4 else 0xFFFF // (bits // 8)
    if not 1 <= num_channels <= most:
        raise ValueError(f"num_channels is {num_channels}, but {encoding} allows 1 to {most}")
    block_bytes, block_samples, extra = num_channels * bits // 8, 1, b""
    if bits == 4:
        block_bytes, block_samples, extra = _adpcm_blocks(tag, sample_rate, num_channels)
    elif num_channels > 2 or (tag == PCM and bits > 16):
        mask = _CHANNEL_MASKS.get(num_channels, 0)
        extra = RIFF.build_fields(
            "extensible", valid_bits=bits, channel_mask=mask, tag=tag, guid_tail=GUID_TAIL
        )
        tag = EXTENSIBLE
    fastest = min(ALL_ONES_32 * block_samples // block_bytes, 2**31 - 1)
    if not 1 <= sample_rate <= fastest:
        raise ValueError(f"sample_rate is {sample_rate}, but this format allows 1 to {fastest}")
    body = RIFF.build_fields(
        "fmt ",
        tag=tag,
        num_channels=num_channels,
        sample_rate=sample_rate,
        bytes_per_second=sample_rate * block_bytes // block_samples,
        block_align=block_bytes,
        stored_bits=bits,
    )
    return body if tag == PCM else body + len(extra).to_bytes(2, "little") + extra


def _adpcm_blocks(tag: int, sample_rate: int, num_channels: int) -> tuple[int, int, bytes]:
    """The customary block for the rate: its bytes, its audio samples, and the fields that describe it."""
    per_channel = 256 if sample_rate < 22050 else 512 if sample_rate < 44100 else 1024
    if tag == IMA_ADPCM:
        samples = 1 + (per_channel - 4) * 2
        return per_channel * num_channels, samples, RIFF.build_fields("ima_adpcm", block_samples=samples)
    samples = 2 + (per_channel - 7) * 2
    extra = RIFF.build_fields("ms_adpcm", block_samples=samples, predictors=MS_PREDICTORS)
    return per_channel * num_channels, samples, extra


def to_floats(samples: Array) -> Array:
    """Full scale is -1 to 1. An integer type's is its whole range, so an unsigned one is centred."""
    if samples.dtype.kind == "f":
        return samples
    half = 2.0 ** (8 * samples.itemsize - 1)
    return samples / half - (samples.dtype.kind == "u")


def to_integers(samples: Array, bits: int) -> Array:
    """Signed integers of `bits` bits: rounded to the nearest, ties to even, and clipped."""
    if samples.dtype.kind == "i" and 8 * samples.itemsize == bits:
        return samples
    floats, half = to_floats(samples), 2 ** (bits - 1)
    # float32 holds every 24-bit value, and scaling by a power of two is exact.
    floats = floats.astype(np.result_type(floats, np.float32 if bits <= 24 else np.float64))
    np.clip(floats, -1, (half - 1) / half, out=floats)
    floats *= half
    integers: Array = np.rint(floats, out=floats).astype(np.int16 if bits <= 16 else np.int32)
    return integers


def encode_frames(samples: Array, encoding: Encoding, valid_bits: int, order: str) -> bytes:
    """(channels, samples) as interleaved bytes, for every encoding that has no blocks."""
    tag, bits = encoding
    if tag == FLOAT:
        return to_floats(samples).T.astype(f"{order}f{bits // 8}", order="C").tobytes()
    if tag != PCM:
        return _g711_codes(tag)[to_integers(samples, 16).T].tobytes()
    values = to_integers(samples, valid_bits).T
    if valid_bits < bits:
        values = values.astype(np.int32) << bits - valid_bits
    if bits == 8:
        return (values.astype(np.int16) + 128).astype(np.uint8).tobytes()
    if bits == 24:
        words = values.astype(f"{order}i4", order="C").view(np.uint8).reshape(-1, 4)
        return (words[:, :3] if order == "<" else words[:, 1:]).tobytes()
    return values.astype(f"{order}i{bits // 8}", order="C", copy=False).tobytes()


@cache
def _g711_codes(tag: int) -> NDArray[np.uint8]:
    """The code of each 16-bit value, laid out so that a negative value indexes it from the end."""
    values = np.arange(2**16).astype(np.int16).astype(np.int32)
    negative = values < 0
    if tag == MULAW:
        biased = np.minimum(np.abs(values), 32635) + 132
        segment = np.frexp(biased)[1] - 8
        codes = (segment << 4 | biased >> segment + 3 & 15) ^ np.where(negative, 0x7F, 0xFF)
    else:
        magnitude = np.where(negative, ~values, values) >> 3
        segment = np.maximum(np.frexp(magnitude)[1] - 5, 0)
        codes = (segment << 4 | magnitude >> np.maximum(segment, 1) & 15) ^ np.where(negative, 0x55, 0xD5)
    return np.asarray(codes, np.uint8)
