"""How many audio samples a packet holds, from its header, for codecs where that varies. 0 if unreadable."""

from collections.abc import Callable

import numpy as np

from sampletables.bitstream.bits import Buffer
from sampletables.description import Description
from sampletables.rows import Ints

# Per configuration number, in samples at 48 kHz: SILK, then hybrid, then CELT.
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
# Bytes per frame type, header included.
_AMR_NB_BYTES = (13, 14, 16, 18, 20, 21, 27, 32, 6, 1, 1, 1, 1, 1, 1, 1)
_AMR_WB_BYTES = (18, 24, 33, 37, 41, 47, 51, 59, 61, 6, 1, 1, 1, 1, 1, 1)


def _opus(packet: Buffer, sound: Description) -> int:
    if not packet:
        return 0
    frames = (1, 2, 2, int.from_bytes(packet[1:2]) & 63)[packet[0] & 3]
    return frames * _OPUS_FRAMES[packet[0] >> 3]


def amr_frames(packet: Buffer, wideband: bool) -> list[Buffer]:
    sizes = _AMR_WB_BYTES if wideband else _AMR_NB_BYTES
    frames, at = [], 0
    while at < len(packet):
        frames.append(packet[at : at + sizes[packet[at] >> 3 & 15]])
        at += len(frames[-1])
    return frames


def _amr(packet: Buffer, sound: Description) -> int:
    return len(amr_frames(packet, sound.codec == "amr_wb")) * sound.sample_rate // 50


def _eac3(packet: Buffer, sound: Description) -> int:
    length = at = 0
    while packet[at : at + 2] == b"\x0b\x77" and at + 6 <= len(packet):
        if packet[at + 5] >> 3 <= 10:
            return 1536  # A plain AC-3 core.
        if packet[at + 2] >> 3 in (0b00000, 0b10000):  # Independent substream 0.
            blocks = 6 if packet[at + 4] >> 6 == 3 else (1, 2, 3, 6)[packet[at + 4] >> 4 & 3]
            length += 256 * blocks
        at += 2 * ((int.from_bytes(packet[at + 2 : at + 4]) & 0x7FF) + 1)
    return length


def _flac(packet: Buffer, sound: Description) -> int:
    if len(packet) < 6:
        return 0
    code = packet[2] >> 4
    if code in (6, 7):
        # The size follows the frame number, whose length is coded as in UTF-8.
        at = 4 + max(8 - (packet[4] ^ 255).bit_length(), 1)
        return int.from_bytes(packet[at : at + code - 5]) + 1
    return 256 << (code - 8) if code >= 8 else 144 << code if code >= 2 else 192 * code


def _alac(packet: Buffer, sound: Description) -> int:
    if len(packet) >= 7 and packet[2] & 0x10:  # The packet states its own length.
        return int.from_bytes(packet[:7]) >> 1 & 0xFFFFFFFF
    return int.from_bytes(sound.extradata[12:16])


def vorbis_lengths(stated: Ints, sound: Description) -> Ints | None:
    """The nearest of the three lengths that two block sizes allow: WebM rounds times to milliseconds."""
    at = sound.extradata.find(b"\x01vorbis") + 28
    if not (len(stated) and 28 <= at < len(sound.extradata)):
        return None
    short, long = 1 << (sound.extradata[at] & 15), 1 << (sound.extradata[at] >> 4)
    allowed = np.array([short // 2, (short + long) // 4, long // 2])
    lengths: Ints = allowed[np.abs(stated[:, None] - allowed).argmin(axis=1)]
    # The first packet only primes the decoder, and the last one's duration is cut short.
    lengths[0], lengths[-1] = stated[0], long // 2
    return lengths


LENGTH_READERS: dict[str, Callable[[Buffer, Description], int]] = {
    "opus": _opus,
    "amr_nb": _amr,
    "amr_wb": _amr,
    "eac3": _eac3,
    "flac": _flac,
    "alac": _alac,
}
