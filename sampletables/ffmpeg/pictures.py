"""What only a decoder can tell of video: what its pictures depend on, and whether they are whole."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from itertools import chain, islice
from typing import Any

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from sampletables.bitstream.bits import Buffer
from sampletables.bitstream.pictures import MAX_REORDER
from sampletables.codecs import CODECS
from sampletables.description import Description
from sampletables.ffmpeg.decoders import decoder_for, make_packet, open_codec

# FFmpeg calls these intra-only, yet they repeat a picture, or keep a palette or tables from an earlier one.
_KEEP_STATE = frozenset(("cdxl", "fraps", "ipu", "mss2", "rl2", "smvjpeg", "thp", "tiff", "tmv"))
# Nothing from before a key frame outlives it. In other codecs a palette or a codebook may.
_RESET_BY_KEY_FRAMES = frozenset(
    "rv10 rv20 rv30 rv40 snow svq3 vc1 vp3 vp4 vp5 vp6 vp6a vp6f wmv3 zmbv".split()  # noqa: SIM905
)
# A decoder that has shown nothing after this many packets is taken never to.
_MOST_PACKETS_TRIED = 2000


class History(Enum):
    """The packets that a picture may depend on."""

    NONE = auto()
    SINCE_KEY_FRAME = auto()
    ALL = auto()


@cache
def history_of(codec: str) -> History:
    decoder = decoder_for(codec)
    if decoder is not None and decoder.intra_only and codec not in _KEEP_STATE:
        return History.NONE
    return History.SINCE_KEY_FRAME if codec in _RESET_BY_KEY_FRAMES else History.ALL


@cache
def answers_each_packet(codec: str) -> bool:
    """Whether the decoder gives a packet's picture at once, so that silence means "the same again".

    In the codecs of our own table, a packet with no picture is either known beforehand or damaged.
    """
    decoder = decoder_for(codec)
    return codec not in CODECS and decoder is not None and not decoder.delay


def is_key_frame(description: Description, packet: Buffer) -> bool:
    """Whether a new decoder makes a key frame of this packet alone."""
    if not packet or decoder_for(description.codec) is None:
        return False
    try:
        codec = open_codec(description)
        frames = [*codec.decode(make_packet(packet, 0, True)), *codec.decode(None)]
    except av.FFmpegError:
        return False
    return len(frames) == 1 and frames[0].key_frame and not frames[0].is_corrupt


def withheld_at_start(
    description: Description, packets: Iterable[Buffer], reorder_depth: int
) -> list[int] | None:
    """Which of a stream's first packets give no picture, since the decoder has yet to recover.

    None if no picture comes out at all.
    """
    decoder = decoder_for(description.codec)
    if decoder is None or decoder.type != "video":
        return None
    codec, at_once = open_codec(description), answers_each_packet(description.codec)
    codec.reorder_depth = reorder_depth
    shown: set[int] = set()
    fed, stop = 0, _MOST_PACKETS_TRIED
    for fed, data in enumerate(islice(packets, _MOST_PACKETS_TRIED), 1):
        with suppress(av.FFmpegError):
            frames = codec.decode(make_packet(data, fed - 1)) if data else []  # An empty one ends the stream.
            if frames and at_once:
                return list(range(fed - 1))
            shown.update(frame.pts for frame in frames)
        stop = min(stop, fed + MAX_REORDER) if shown else stop
        if fed >= stop:
            break
    with suppress(av.FFmpegError):
        shown.update(frame.pts for frame in codec.decode(None))
    return [sample for sample in range(fed) if sample not in shown] if shown else None


class DamagedPicture(Exception):
    """A picture did not come out of the decoder, or came out with errors."""


def decode_pictures(
    description: Description, packets: Iterable[Buffer], wanted: Sequence[int], reorder_depth: int
) -> Iterator[Any]:
    """The pictures of the packets whose numbers are `wanted`, which must be their display order."""
    codec, is_wanted, done = open_codec(description), set(wanted), 0
    codec.reorder_depth = reorder_depth
    numbered = (make_packet(data, number) for number, data in enumerate(packets) if data)
    for packet in chain(numbered, [None]):
        try:
            pictures = codec.decode(packet)
        except av.FFmpegError:
            continue  # It may be a leading picture that nothing needs. If not, a picture will be missing.
        for picture in pictures:
            if picture.is_corrupt and picture.pts in is_wanted:
                raise DamagedPicture
            if done < len(wanted) and picture.pts == wanted[done]:
                done += 1
                yield picture
    if done < len(wanted):
        raise DamagedPicture


def first_damaged(description: Description, packets: Sequence[Buffer], exempt: Container[int]) -> int | None:
    """The number of the first packet that does not decode cleanly, or None.

    Those in `exempt` need give no picture, and nor do those before a gradual refresh is complete.
    """
    codec, bad, shown = _open_strictly(description), list[int](), set[int]()
    for number, packet in enumerate([*map(make_packet, packets, range(len(packets))), None]):
        try:
            pictures = codec.decode(packet)
        except av.FFmpegError:
            bad.append(min(number, len(packets) - 1))
            continue
        shown.update(picture.pts for picture in pictures)
        bad += [picture.pts for picture in pictures if picture.is_corrupt]
    bad += [number for number in range(min(shown, default=0), len(packets)) if number not in shown]
    return min((number for number in bad if number not in exempt), default=None)


def lone_picture(description: Description, keyframe: Buffer) -> Any:
    """What a keyframe decodes to by itself, or None if it does not do so cleanly."""
    codec = _open_strictly(description)
    with suppress(av.FFmpegError, IndexError):
        picture = [*codec.decode(make_packet(keyframe)), *codec.decode(None)][0]
        return None if picture.is_corrupt else picture
    return None


def _open_strictly(description: Description) -> Any:
    codec = open_codec(description)
    codec.options = codec.options | {"err_detect": "explode"}
    codec.reorder_depth = MAX_REORDER // 2
    return codec


def add_palette(packet: Any, palette: bytes) -> None:
    """A decoder keeps a palette until a later packet brings another."""
    side_data: Any = PacketSideData(packet_sidedata_type_from_literal("palette"), len(palette))  # type: ignore[call-arg]
    side_data.update(palette)
    packet.set_sidedata(side_data)
