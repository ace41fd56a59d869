"""Who builds a batch's columns: the CPU, or a device's back end, which is loaded by name here."""

import importlib
import re
from typing import Protocol

from sampletables.pipeline.loader.columns import ClipColumn, Column, LabelColumn, PaddedColumn, SoundColumn
from sampletables.pipeline.loader.pieces import PieceColumn, longest_kept
from sampletables.pipeline.plan.packing import Frames, Packing, Truncated, size_at
from sampletables.pipeline.settings import require_choice
from sampletables.pipeline.streams.audio_stream import AudioStream
from sampletables.pipeline.streams.binding import BoundStream
from sampletables.pipeline.streams.label import LabelStream
from sampletables.pipeline.streams.video_stream import VideoStream
from sampletables.pipeline.streams.work import Work

DEVICES = re.compile(r"cpu|cuda(:[0-9]+)?")


class Backend(Protocol):
    def column(self, stream: BoundStream, work: Work) -> Column:
        """Called by the consumer's thread when a step is scheduled. A dropped step is just forgotten."""


class CpuBackend:
    """`frames_in_play` is the plan's: how many frames the items hold that steps draw on at one time."""

    def __init__(self, packing: Packing, frames_in_play: float) -> None:
        self._packing, self._frames_in_play = packing, frames_in_play
        self.whole_rows = not isinstance(packing, Frames | Truncated)

    def column(self, stream: BoundStream, work: Work) -> Column:
        packing = self._packing
        if isinstance(stream, LabelStream):
            return LabelColumn(stream, work)
        if not self.whole_rows:
            rows = length = None
            if isinstance(packing, Truncated):
                rows, length = (
                    int(size_at(packing.rows, work.epoch)),
                    int(size_at(packing.length, work.epoch)),
                )
            return PieceColumn(stream, work, length, longest_kept(stream, self._frames_in_play, rows))
        if isinstance(stream, VideoStream) and not stream.chain.stages:
            return ClipColumn(stream, work)
        if isinstance(stream, AudioStream) and not stream.chain.stages and not stream.leader:
            return SoundColumn(stream, work)
        return PaddedColumn(stream, work)


def choose_backend(
    cpu: CpuBackend, streams: dict[str, BoundStream], device: str, decoder: str, rank: int
) -> Backend:
    require_choice("decoder", decoder, ("auto", "cpu", "nvdec"))
    if device == "cpu":
        if decoder == "nvdec":
            raise ValueError('decoder="nvdec" leaves its frames on a GPU; pass device="cuda" with it')
        return cpu
    if not DEVICES.fullmatch(device):
        raise ValueError(f'device={device!r} is unknown; use "cpu", "cuda" or "cuda:N"')
    gpu = importlib.import_module("sampletables.gpu")
    backend: Backend = gpu.loader_backend(cpu, streams, device=device, decoder=decoder, rank=rank)
    return backend
