"""What a decoder must know about a run of samples, whatever the container."""

import re
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

#: Where the configuration record of each codec made of NAL units (avcC, hvcC) gives the size of a length.
LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}
# The MP4 sample entries that allow parameter sets among the packets.
_IN_BAND_FOURCCS = ("avc3", "avc4", "dvav", "hev1", "dvhe")


@lru_cache(maxsize=256)
def _is_pcm(codec: str) -> bool:
    return re.fullmatch(r"pcm_([suf]\d+(le|be)?|alaw|mulaw)", codec) is not None


class Orientation(NamedTuple):
    """What to do to a stored picture to display it: transpose first, then flip.

    Attributes:
        transpose: Whether to swap rows and columns.
        flip_x: Whether to swap left and right.
        flip_y: Whether to swap top and bottom.
    """

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


def nearest_orientation(a: int, b: int, c: int, d: int) -> Orientation:
    """Which of the eight is nearest to the matrix that maps a stored (x, y) to (a*x + c*y, b*x + d*y)."""
    return Orientation(False, a < 0, d < 0) if abs(a) >= abs(b) else Orientation(True, c < 0, b < 0)


class Color(NamedTuple):
    """A video's colour tags, as code points of ITU-T H.273, in which 2 is "unspecified".

    Attributes:
        primaries: The colour primaries; 1 is BT.709 and 9 is BT.2020.
        transfer: The transfer function; 16 is PQ and 18 is HLG.
        matrix: The matrix between YUV and RGB.
        full_range: Whether values use the full range, not the limited one; None if the file does not say.
    """

    primaries: int = 2
    transfer: int = 2
    matrix: int = 2
    full_range: bool | None = None

    def completed_by(self, other: "Color | None") -> "Color":
        """These tags, with those of `other` where these say nothing."""
        pairs = zip(self, other or Color(), Color(), strict=True)
        return Color._make(own if own != unset else theirs for own, theirs, unset in pairs)


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a decoder must know about a run of samples, whatever the container.

    Attributes:
        codec: FFmpeg's name for the codec, or the container's code for one that we do not know.
        fourcc: The container's own code for the codec, such as "avc1". It may be empty.
        raw: The description as the file stores it: an MP4 sample entry, or the body of a WAV's `fmt `
            chunk.
        extradata: The decoder's configuration, as FFmpeg takes it. For H.264 and HEVC, an `avcC` or `hvcC`
            record means that packets have length prefixes; otherwise they have start codes.
        width: The stored picture's width in pixels, before any rotation; 0 for sound.
        height: Its height.
        clean_aperture: The width, the height, and the centre's horizontal and vertical offset of the part
            that is meant to be seen, or None. It is reported, not applied.
        sample_rate: The audio samples per second that the header states. `Track.sample_rate` is the
            decoder's, which HE-AAC can double.
        num_channels: The channels that the header states.
        bits_per_sample: The bits in one stored audio sample. It means little for a lossy codec.
    """

    codec: str
    fourcc: str = ""
    raw: bytes = field(default=b"", repr=False)
    extradata: bytes = field(default=b"", repr=False)
    encrypted: bool = False
    #: What else FFmpeg's demuxer would tell the decoder, as FFmpeg's options.
    decoder_options: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    width: int = 0
    height: int = 0
    pixel_aspect: Fraction | None = None
    color: Color | None = None
    clean_aperture: tuple[Fraction, ...] | None = None
    #: The 256 colours, four bytes each, of a codec whose container holds its palette.
    palette: bytes = field(default=b"", repr=False)

    sample_rate: int = 0
    num_channels: int = 0
    bits_per_sample: int = 0
    #: Which speaker each channel is for, as FFmpeg writes it ("5.1(side)", "FL+FR+LFE"); empty if unstated.
    channel_layout: str = field(default="", repr=False)
    #: Bytes in a PCM frame, or in a block of a codec whose blocks are all alike; else 0.
    block_bytes: int = 0
    #: Audio samples that one block or packet decodes to; 0 where it varies.
    block_samples: int = 0
    #: AAC whose header cannot rule out a doubled rate.
    needs_probe: bool = False
    #: Audio that needs more than its codec's usual pre-roll, in packets.
    preroll_packets: int = 0
    #: Old QuickTime tables number a block codec's audio samples; ours number its blocks.
    numbered_by_frame: bool = False

    @property
    def is_pcm(self) -> bool:
        """Whether the sound is plain interleaved frames, unlike planar PCM or that of DVD and Blu-ray."""
        return _is_pcm(self.codec)

    @property
    def length_prefix_bytes(self) -> int:
        """The size of the length before each unit of a packet; 0 for start codes, or a codec with no units.

        As in FFmpeg, `extradata` decides: a configuration record means lengths, and parameter sets behind
        start codes, or none at all, mean start codes (Annex B).
        """
        at, record = LENGTH_SIZE_AT.get(self.codec), self.extradata
        if at is None or not record or record.startswith((b"\0\0\1", b"\0\0\0\1")):
            return 0
        return (record[at] & 3) + 1 if len(record) > at else 4

    @property
    def configures_in_band(self) -> bool:
        """Whether a keyframe may rely on parameter sets that only an earlier packet carried.

        Only a container's code can promise otherwise, so a description without one may.
        """
        start_codes = self.codec in LENGTH_SIZE_AT and not self.length_prefix_bytes
        return start_codes or not self.fourcc or self.fourcc in _IN_BAND_FOURCCS
