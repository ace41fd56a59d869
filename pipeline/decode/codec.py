"""Opening FFmpeg's decoders from a description, handing them packets, and asking one what AAC holds."""

import dataclasses
from functools import cache
from typing import Any

import av

from sampletables.bitstream.audio_config import SLOW_AAC_PREROLL_PACKETS
from sampletables.bitstream.bits import Buffer
from sampletables.codecs import CODECS, SCALED_FLOATS, VIDEO_CODECS
from sampletables.description import Description
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.track import Track

_AUDIO_OPTIONS = {"flags2": "+skip_manual"}  # The tables say what to skip, not the decoder.


def require_decodable(track: Track) -> None:
    """Refuse by name what we cannot decode."""
    for entry in track.table.entries:
        if entry.encrypted:
            raise UnsupportedError(f"{track.place} is encrypted ({entry.fourcc}), so it cannot be decoded")
        if not _has_decoder(entry) or (entry.codec in VIDEO_CODECS) != (track.kind == "video"):
            raise UnsupportedError(
                f"{track.place}: there is no {track.kind} decoder for the codec {entry.codec!r}; "
                "convert the file with FFmpeg"
            )
        if track.kind == "audio" and not (entry.sample_rate and entry.num_channels):
            raise MalformedError(f"{track.place} has {entry.num_channels} channels at {entry.sample_rate} Hz")


def _has_decoder(entry: Description) -> bool:
    if entry.codec in SCALED_FLOATS:  # Floats that really have 16 or 24 bits go by the same names.
        return entry.block_bytes == 4 * entry.num_channels
    return entry.codec in CODECS


@cache
def _decoder_named(name: str) -> av.Codec:
    return av.Codec(name, "r")


def open_codec(description: Description) -> Any:
    """A new decoder. A used one would carry over colour tags and noise state; threads would hang a fork."""
    codec = CODECS[description.codec]
    context: Any = av.CodecContext.create(_decoder_named(codec.decoder or codec.name))
    context.thread_count = 1
    if description.extradata:
        context.extradata = description.extradata
    options = dict(codec.options)
    if description.codec in VIDEO_CODECS:
        context.width, context.height = description.width, description.height
        if len(description.fourcc) == 4 and description.fourcc.isascii():
            context.codec_tag = description.fourcc  # ProRes takes its bit depth from this.
    else:
        context.sample_rate, context.layout = description.sample_rate, f"{description.num_channels} channels"
        options |= _AUDIO_OPTIONS
        if description.block_bytes:
            options["block_align"] = str(description.block_bytes)
            options["bits_per_coded_sample"] = str(description.bits_per_sample)
    context.options = options
    return context


def make_packet(data: Buffer, pts: int | None = None, sync: bool = False) -> Any:
    """FFmpeg reads a little past a packet's end, so it gets a padded copy and never our memory."""
    packet = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    packet.pts = pts
    if sync:
        packet.is_keyframe = True  # Without this flag, PNG adds a picture to the one before.
    return packet


def probe_aac(track: Track) -> Description:
    """The description of the decoder's output. If the first packet is damaged, the header stands.

    HE-AAC can double the rate and make mono stereo with no sign in its header.
    """
    description = track.description
    start, stop = track.table.byte_range(0)
    try:
        frames = open_codec(description).decode(make_packet(track.source.read(start, stop - start)))
    except (av.FFmpegError, ValueError):
        return description
    if not frames:
        return description
    doubled = frames[0].sample_rate > description.sample_rate
    return dataclasses.replace(
        description,
        sample_rate=frames[0].sample_rate,
        num_channels=frames[0].layout.nb_channels,
        block_samples=frames[0].samples,
        preroll_packets=SLOW_AAC_PREROLL_PACKETS if doubled else description.preroll_packets,
        needs_probe=False,
    )
