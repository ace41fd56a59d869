"""The little that an edit encodes: the pictures at a cut, and silence."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np

from sampletables.bitstream.nal import NalSyntax
from sampletables.description import Color, Description
from sampletables.ffmpeg.decoders import make_packet, open_codec

# One fine quantiser for every block. Even noise then stays near 47 dB, which no rate control would promise.
_QUANTISER = 15
_KEYFRAME_SECONDS = 2
# The H.264 profiles below x264's own, which a player that took the source may not go beyond.
_PLAIN_PROFILES = {66: "baseline", 77: "main"}
_RANGES = {None: 0, False: 1, True: 2}
_SOUND_ENCODERS = {"opus": "libopus", "mp3": "libmp3lame"}
# An encoder's first packets hold its name or its priming.
_SILENT_PACKETS = 4
_FAINT = 1e-3


class CannotEncode(Exception):
    """The encoder does not take these pictures. The argument says why."""


def encode_pictures(pictures: Iterable[Any], like: NalSyntax, rate: Fraction) -> Iterator[tuple[bytes, bool]]:
    """Each picture's units behind start codes, and whether it is a keyframe. No picture is reordered."""
    encoder = None
    for number, picture in enumerate(pictures):
        try:
            encoder = encoder or _open_encoder(picture, like, max(rate.limit_denominator(1001), Fraction(1)))
            if (picture.width, picture.height) != (encoder.width, encoder.height):
                raise CannotEncode("their size changes among them")
            picture.pts, picture.time_base = number, encoder.time_base
            picture.pict_type = av.video.frame.PictureType.NONE
            packets = encoder.encode(picture)
        except (av.FFmpegError, ValueError) as error:
            form = f"{picture.width}x{picture.height} in {picture.format.name}"
            raise CannotEncode(f"the encoder does not take {form}") from error
        yield from ((bytes(packet), packet.is_keyframe) for packet in packets)
    if encoder is not None:
        yield from ((bytes(packet), packet.is_keyframe) for packet in encoder.encode(None))


def _open_encoder(picture: Any, like: NalSyntax, rate: Fraction) -> Any:
    entry = like.description
    encoder: Any = av.CodecContext.create("libx264" if entry.codec == "h264" else "libx265", "w")
    encoder.width, encoder.height, encoder.pix_fmt = picture.width, picture.height, picture.format.name
    encoder.time_base, encoder.framerate = 1 / rate, rate
    color = (like.color or Color()).completed_by(entry.color)
    encoder.color_primaries, encoder.color_trc, encoder.colorspace = color[:3]
    encoder.color_range = _RANGES[color.full_range]
    if like.pixel_aspect:
        encoder.sample_aspect_ratio = like.pixel_aspect
    settings = f"bframes=0:ipratio=1:scenecut=0:open-gop=0:keyint={round(_KEYFRAME_SECONDS * rate)}"
    options = {"preset": "veryfast"}
    if entry.codec == "hevc":
        options["x265-params"] = f"{settings}:qp={_QUANTISER}:info=0:log-level=none"
    else:
        # x264 counts from a finer step for each further bit.
        options["x264-params"] = f"{settings}:qp={_QUANTISER + 6 * (picture.format.components[0].bits - 8)}"
        if profile := _PLAIN_PROFILES.get(int.from_bytes(entry.extradata[1:2])):
            options["profile"] = profile
        if picture.interlaced_frame and profile != "baseline":
            options["flags"] = "+ildct+ilme"
    encoder.options, encoder.thread_type = options, "FRAME"
    encoder.open()
    return encoder


def silent_packet(entry: Description, sound: Description, sample: bytes) -> tuple[bytes, int] | None:
    """A packet that the track's decoder turns into silence, and its length; None if none is found.

    `sound` is what that decoder puts out, and `sample` is any packet of the track.
    """
    # HE-AAC may code one channel, and make two of it.
    for layout in (sound.channel_layout or f"{sound.num_channels}c", "mono"):
        with suppress(av.FFmpegError, ValueError, IndexError):
            packet, decoder = _encode_silence(sound, layout), open_codec(entry)
            decoder.decode(make_packet(sample))
            frame = [decoder.decode(make_packet(packet)) for _ in range(_SILENT_PACKETS)][-1][0]
            fits = (frame.sample_rate, frame.layout.nb_channels) == (sound.sample_rate, sound.num_channels)
            if fits and sound.block_samples in (0, frame.samples) and abs(frame.to_ndarray()).max() < _FAINT:
                return packet, frame.samples
    return None


def _encode_silence(sound: Description, layout: str) -> bytes:
    encoder: Any = av.CodecContext.create(_SOUND_ENCODERS.get(sound.codec, sound.codec), "w")
    encoder.sample_rate, encoder.layout = sound.sample_rate, layout
    encoder.format = encoder.codec.audio_formats[0]
    encoder.options = {"reservoir": "0"} if sound.codec == "mp3" else {}
    encoder.open()
    shape = (encoder.layout.nb_channels, 2 * _SILENT_PACKETS * (encoder.frame_size or 1024))
    frame = av.AudioFrame.from_ndarray(np.zeros(shape, np.float32), "fltp", layout)
    frame.sample_rate = sound.sample_rate
    return bytes(encoder.encode(frame)[_SILENT_PACKETS])
