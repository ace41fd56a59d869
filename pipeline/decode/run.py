"""One decoder fed forward from a keyframe, with everything that comes out checked against the table."""

from typing import Any

import av

from sampletables.bitstream.bits import Buffer
from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import syntax_at
from sampletables.errors import DecodeError
from sampletables.pipeline.decode.codec import make_packet
from sampletables.starts import Starts
from sampletables.track import Track

_UNSPECIFIED_MATRIX, _RESERVED_MATRIX = 2, 3
_YUV_MATRICES = (1, 4, 5, 6, 7, 9)
_UNSPECIFIED_RANGE, _LIMITED_RANGE, _FULL_RANGE = 0, 1, 2
_CAREFUL_DEPTH = 2


class Run:
    """Packets carry their sample number as their pts, so that output is matched by identity."""

    def __init__(self, track: Track, starts: Starts, start: int, first_rank: int, codec: Any) -> None:
        self._place, self._ranks, self._codec = track.place, starts.ranks, codec
        self.syntax = syntax_at(track.table, start)
        self.start = self.next = start
        self.stop = starts.bounds(start)[1]
        # Pictures shown before this refer to what we have not decoded; they may come out wrong or not at all.
        self._first_rank = min(first_rank, int(starts.ranks[start]))
        #: The table shows no reordering but the stream allows it: only the decoder can prove the table right.
        self.careful = not starts.reorder_depth and self.syntax.may_reorder
        codec.reorder_depth = _CAREFUL_DEPTH if self.careful else starts.reorder_depth
        #: The rank of each picture that has gone in and not yet come out, by sample.
        self.pending: dict[int, int] = {}
        #: Pictures that came out before they were asked for, by sample.
        self.held: dict[int, Any] = {}

    def feed(self, sample: int, data: Buffer) -> list[Any]:
        rank = int(self._ranks[sample])
        if rank >= self._first_rank:
            self.pending[sample] = rank
        try:
            # An empty packet would end the stream.
            frames = self._codec.decode(make_packet(data, sample)) if len(data) else []
        except av.FFmpegError as error:
            if sample not in self.pending:
                return []
            raise self._failure(f"sample {sample} does not decode ({error.strerror})") from error
        return self._checked(frames) if frames else frames

    def drain(self) -> list[Any]:
        """End the run, and return the pictures still inside the decoder."""
        self.stop = self.next
        try:
            frames = self._checked(self._codec.decode(None))
        except av.FFmpegError as error:
            raise self._failure(f"the samples before {self.next} do not decode ({error.strerror})") from error
        if self.pending:
            raise self._failure(f"sample {min(self.pending)} gave no picture")
        return frames

    def _failure(self, what: str) -> DecodeError:
        return DecodeError(f"{self._place}: {what}; the file is damaged")

    def _checked(self, frames: list[Any]) -> list[Any]:
        good = []
        for frame in frames:
            rank = self.pending.pop(frame.pts, None)
            if rank is None:
                continue
            if self.pending and min(self.pending.values()) < rank:
                missed = min(self.pending, key=self.pending.__getitem__)
                raise DecodeError(
                    f"{self._place}: the table shows sample {missed} before sample {frame.pts}, but the decoder does "
                    'not: ctts is missing or wrong, or a picture is damaged; try "sampletables repair"'
                )
            if frame.is_corrupt:
                raise self._failure(f"sample {frame.pts} decodes with errors")
            self._tag(frame)
            good.append(frame)
        return good

    def _tag(self, frame: Any) -> None:
        """Give a picture the container's colour tags where its stream has none."""
        if frame.colorspace == _RESERVED_MATRIX:
            frame.colorspace = _UNSPECIFIED_MATRIX
        color = self.syntax.description.color
        if color is None:
            return
        if frame.colorspace == _UNSPECIFIED_MATRIX and color.matrix in _YUV_MATRICES:
            frame.colorspace = color.matrix
        # FFmpeg's HEVC decoder reports limited range for a stream that says nothing.
        silent = isinstance(self.syntax, NalSyntax) and self.syntax.sequences and self.syntax.color is None
        if color.full_range is not None and (silent or frame.color_range == _UNSPECIFIED_RANGE):
            frame.color_range = _FULL_RANGE if color.full_range else _LIMITED_RANGE
