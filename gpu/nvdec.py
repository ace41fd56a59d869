"""Reading frames with NVDEC where it is asked for or wins, and saying why when the CPU decodes instead."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.bitstream import syntax_for
from sampletables.description import Description
from sampletables.errors import UnsupportedError
from sampletables.gpu.decoder_pool import Configuration, Declined, DecoderPool
from sampletables.pipeline.decode.codec import open_codec
from sampletables.pipeline.decode.frames import FrameReader
from sampletables.pipeline.streams.stats import Stats
from sampletables.track import Track

CODECS = ("h264", "hevc", "vp9")
# Where `auto` uses NVDEC: what docs/gpu.md shows it to be faster for.
_AUTO_CODECS = ("h264", "hevc")
_AUTO_LEAST_PIXELS = 1280 * 720


@dataclass
class _Choice:
    """What a reader shares with its codecs. `problem` says why the machine has no NVDEC, if it has none."""

    pool: DecoderPool
    place: str
    required: bool
    problem: str | None
    wanted_frames: int = 0
    #: Why the last codec to start is on the CPU.
    reason: str | None = None

    def fall_back(self, reason: str) -> None:
        if self.required:
            raise UnsupportedError(f'{self.place}: {reason}; pass decoder="auto" or "cpu"')
        self.reason = reason

    def objection(self, description: Description) -> str | None:
        if self.problem:
            return self.problem
        if description.codec not in CODECS:
            return f"NVDEC is not used for {description.codec}"
        if not self.required and description.codec not in _AUTO_CODECS:
            return f"NVDEC has not been measured to win on {description.codec}"
        if not self.required and description.height * description.width < _AUTO_LEAST_PIXELS:
            return "NVDEC does not reliably win below 720p"
        return None


class NvdecReader(FrameReader):
    """Each read is counted in `stats`, as NVDEC's or as a fallback. If NVDEC is `required`, a fallback raises."""

    def __init__(
        self, track: Track, pool: DecoderPool, stats: Stats, *, required: bool, problem: str | None
    ) -> None:
        self._choice, self._stats = _Choice(pool, track.place, required, problem), stats
        super().__init__(track, partial(_Codec, self._choice))
        for description in track.table.entries if required else ():
            if reason := self._choice.objection(description):
                self._choice.fall_back(reason)

    def read(
        self, indices: Sequence[int] | NDArray[np.int64], keep_going: bool = False
    ) -> Iterator[tuple[int, Any]]:
        self._choice.wanted_frames = len(indices)
        yield from super().read(indices, keep_going)
        if self._choice.reason:
            self._stats.add_fallback(self._choice.reason)
        else:
            self._stats.add_nvdec_clip()


class _Codec:
    """Stands in for a codec for one run. It borrows a decoder at the first packet, and returns it when dropped."""

    def __init__(self, choice: _Choice, description: Description) -> None:
        self.reorder_depth = 0
        self._choice, self._description = choice, description
        self._context: Any = None
        self._borrowed: Configuration | None = None
        self._reusable = True

    def __del__(self) -> None:
        if self._borrowed:
            self._choice.pool.give_back(self._borrowed, self._context if self._reusable else None)

    def decode(self, packet: Any) -> list[Any]:
        if self._context is None:
            self._context = self._open(packet)
            self._context.reorder_depth = self.reorder_depth
        if not self._borrowed:
            return list(self._context.decode(packet))
        # A decoder that failed, or that holds parameter sets which the next file does not expect, is not kept.
        reusable, self._reusable = self._reusable and self._in_band(packet) <= self._borrowed.in_band, False
        frames = list(self._context.decode(packet))
        if frames and frames[-1].format.name != "cuda":  # FFmpeg has turned to its software decoder.
            frame = frames[-1]
            reason = f"this GPU does not decode {self._borrowed.codec} as {frame.format.name} at {frame.width}x{frame.height}"
            if reusable:
                self._choice.pool.refuse(self._borrowed, reason)
            self._choice.fall_back(reason)
        else:
            self._reusable = reusable
        return frames

    def _open(self, packet: Any) -> Any:
        choice, description = self._choice, self._description
        choice.reason = None
        reason = choice.objection(description)
        if reason is None:
            height, width = description.height, description.width
            wanted = Configuration(
                description.codec, description.extradata, height, width, self._in_band(packet)
            )
            try:
                context = choice.pool.lend(
                    wanted, choice.wanted_frames * height * width, thrifty=not choice.required
                )
            except Declined as declined:
                reason = str(declined)
            else:
                self._borrowed, choice.wanted_frames = wanted, 0
                return context
        choice.wanted_frames = 0
        choice.fall_back(reason)
        return open_codec(description)

    def _in_band(self, packet: Any) -> frozenset[bytes]:
        return frozenset(syntax_for(self._description).configuration_in(memoryview(packet or b"")).values())
