"""Fixtures written by FFmpeg's encoders and muxers, through PyAV."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np

from tests.support.signals import barcode_picture, chirp

H264 = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"}
HEVC = {"x265-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none"}


@dataclass
class VideoSpec:
    """Barcode frames `first` to `first + frames`. `times` gives each frame's start in units of 1/rate."""

    codec: str = "libx264"
    frames: int = 50
    first: int = 0
    rate: int | Fraction = 25
    width: int = 160
    height: int = 96
    pix_fmt: str = "yuv420p"
    options: dict | None = None
    times: list | None = None
    attributes: dict = field(default_factory=dict)

    def add_to(self, container):
        default = {"libx264": H264, "libx265": HEVC}.get(self.codec, {})
        # With fewer frames than its delay, x265 takes their decode times from uninitialised memory.
        assert self.codec != "libx265" or self.frames > 2 or "bframes=0" in str(self.options)
        stream = container.add_stream(self.codec, self.rate, dict(self.options or default))
        picture = {"width": self.width, "height": self.height, "pix_fmt": self.pix_fmt, "thread_count": 1}
        for name, value in (picture | self.attributes).items():
            setattr(stream.codec_context, name, value)
        return stream

    def packets(self, stream):
        for index in range(self.frames):
            picture = barcode_picture(self.first + index, self.width, self.height)
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format=self.pix_fmt, threads=1)
            frame.pts, frame.time_base = self.times[index] if self.times else index, 1 / Fraction(self.rate)
            yield from stream.encode(frame)
        yield from stream.encode(None)


@dataclass
class AudioSpec:
    """The chirp from sample `first` on; channel c is scaled by 1 / (c + 1)."""

    codec: str = "aac"
    samples: int = 96_000
    first: int = 0
    rate: int = 48_000
    layout: str = "mono"
    options: dict | None = None
    attributes: dict = field(default_factory=dict)

    def signal(self):
        gains = 1 / np.arange(1, av.AudioLayout(self.layout).nb_channels + 1, dtype=np.float32)
        return gains[:, None] * chirp(self.samples, self.rate, self.first)

    def add_to(self, container):
        # Noise substitution would make AAC windows differ from a full decode.
        default = {"aac": {"aac_pns": "0"}}.get(self.codec, {})
        stream = container.add_stream(
            self.codec, self.rate, dict(self.options or default), layout=self.layout
        )
        for name, value in self.attributes.items():
            setattr(stream.codec_context, name, value)
        return stream

    def packets(self, stream):
        signal = self.signal()
        for start in range(0, self.samples, 4096):
            piece = np.ascontiguousarray(signal[:, start : start + 4096])
            frame = av.AudioFrame.from_ndarray(piece, "fltp", self.layout)
            frame.sample_rate, frame.pts, frame.time_base = self.rate, start, Fraction(1, self.rate)
            yield from stream.encode(frame)
        yield from stream.encode(None)


def encode(path, *specs, format=None, **muxer_options):
    """Write one track per spec to `path`, whose suffix picks the container, and return `path`."""
    # Run as root, SVT-AV1 makes its caller's thread real-time. Later tests' processes would inherit that, and
    # gloo's busy waiting would then starve the machine.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_encode, path, specs, format, muxer_options).result()
    return path


def _encode(path, specs, format, muxer_options):
    with av.open(str(path), "w", format=format, options=muxer_options) as container:
        streams = [spec.add_to(container) for spec in specs]
        container.start_encoding()
        packets = [p for spec, stream in zip(specs, streams, strict=True) for p in spec.packets(stream)]
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
