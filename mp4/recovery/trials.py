"""Decoding a few of the pictures that a scan found, to test the reference and to see what is damaged."""

import re
from typing import Any

import numpy as np

from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import MAX_REORDER
from sampletables.ffmpeg.pictures import first_damaged, lone_picture
from sampletables.mp4.recovery.reference import Misfit, Reference, first_packets
from sampletables.mp4.recovery.scan import MOST_GOP_BYTES, Gaps, Pictures
from sampletables.rows import Ints
from sampletables.source import Reader
from sampletables.values import lazy

_PICTURES_IN_TRIAL, _GOPS_IN_TRIAL = 16, 5
# x264 lists its settings in its first picture. With others for these, it can decode cleanly and be wrong.
_X264_SETTINGS = re.compile(r"(?<= )(?:crf|qp|qpmax|chroma_qp_offset|cqm)=\S+")


class Trials:
    def __init__(self, reader: Reader, reference: Reference, pictures: Pictures) -> None:
        self._reader, self._syntax, self._pictures = reader, reference.syntax, pictures
        self._reference = reference
        #: Where decoding can start. A stream that refreshes gradually may have no other place than its start.
        self.starts: Ints = np.flatnonzero(pictures.is_keyframe)
        if not len(self.starts) and len(pictures.sizes) and self._syntax.may_be_marked_sync(self._packet(0)):
            self.starts = np.zeros(1, np.int64)

    def _packet(self, picture: int) -> bytes:
        return self._reader.read(int(self._pictures.offsets[picture]), int(self._pictures.sizes[picture]))

    def require_fit(self, gaps: Gaps) -> None:
        """Raise `Misfit` unless the pictures are like the reference's. If few GOPs fail, that is damage."""
        pictures, video = self._pictures, self._reference.video
        if not len(self.starts):
            raise Misfit(f"no {video.codec} keyframe like its own is to be found")
        ours, theirs = _settings(self._packet(0)), _settings(next(first_packets(video)))
        if ours and theirs and ours != theirs and not self._first_sets:
            raise Misfit(f"it was encoded with {theirs}, and the recording with {ours}")
        tried = np.unique(self.starts[np.linspace(0, len(self.starts) - 1, _GOPS_IN_TRIAL).astype(int)])
        reasons = [reason for start in tried.tolist() if (reason := self._misfit_at(start))]
        if 2 * len(reasons) > len(tried):
            raise Misfit(reasons[0])
        only_keyframes = len(self.starts) == len(pictures.sizes) > 1 and not video.table.sync.all()
        if only_keyframes and gaps.sizes[~gaps.is_tail].sum() > pictures.sizes.sum():
            raise Misfit("only the keyframes of the recording are like its own")

    @lazy
    def _own_keyframe(self) -> bytes:
        """The reference's first."""
        table = self._reference.video.table
        start, stop = table.byte_range(int(table.entry_points[0]) if len(table.entry_points) else 0)
        return self._reference.video.source.read(start, stop - start)

    @lazy
    def _own_picture(self) -> Any:
        return lone_picture(self._syntax.description, self._own_keyframe)

    @lazy
    def _own_is_used_up(self) -> bool:
        """If the reference itself fails that test, it says nothing about the recording."""
        return _is_used_up(self._syntax, self._own_keyframe)

    @lazy
    def _first_sets(self) -> bytes:
        """The parameter sets that the recording's first picture brought, on which later ones may rely."""
        sets = self._syntax.configuration_in(self._packet(0))
        return b"".join(sets[key] for key in sorted(sets))

    def _misfit_at(self, start: int) -> str | None:
        keyframe = self._with_sets(start)
        picture, wanted = lone_picture(self._syntax.description, keyframe), self._own_picture
        if picture and wanted and (picture.width, picture.height) != (wanted.width, wanted.height):
            return f"its pictures are {wanted.width}x{wanted.height}, not {picture.width}x{picture.height}"
        # The last picture may well be cut, which says nothing about the reference.
        stop = min(start + _PICTURES_IN_TRIAL, self._end_of_gop(start), len(self._pictures.sizes) - 1)
        fails = self.first_damaged(start, max(stop, start + 1)) is not None
        if fails or (self._own_is_used_up and not _is_used_up(self._syntax, keyframe)):
            return "the recording's pictures do not decode with its parameter sets"
        return None

    def _with_sets(self, picture: int) -> bytes:
        return self._syntax.with_configuration(self._packet(picture), self._first_sets)

    def _end_of_gop(self, start: int) -> int:
        later = int(self.starts.searchsorted(start, "right"))
        return int(self.starts[later]) if later < len(self.starts) else len(self._pictures.sizes)

    def _leading(self, start: int) -> Ints:
        """The pictures that are stored after this keyframe and shown before it."""
        pictures, after = self._pictures, slice(start, min(start + MAX_REORDER, self._end_of_gop(start)))
        is_earlier = (pictures.counts[after] < pictures.counts[start]) & (
            pictures.periods[after] == pictures.periods[start]
        )
        return start + np.flatnonzero(is_earlier)

    def first_damaged(self, start: int, stop: int) -> int | None:
        offsets, sizes = self._pictures.offsets[start + 1 : stop], self._pictures.sizes[start + 1 : stop]
        if sizes.sum() > MOST_GOP_BYTES:
            return None
        packets = [
            memoryview(self._with_sets(start)),
            *self._reader.read_ranges(offsets.tolist(), sizes.tolist()),
        ]
        exempt = {
            *(self._leading(start) - start).tolist(),
            *np.flatnonzero(self._pictures.is_second_field[start:stop]).tolist(),
        }
        found = first_damaged(self._syntax.description, packets, exempt)
        return None if found is None else start + found

    def gops_of(self, pictures: Ints) -> list[tuple[int, int]]:
        """The first picture and the one after the last, of each GOP that has one of these."""
        numbers = np.unique(self.starts.searchsorted(pictures[pictures >= self.starts[0]], "right") - 1)
        return [(start, self._end_of_gop(start)) for start in self.starts[numbers].tolist()]

    def orphans_of(self, start: int) -> list[int]:
        """The leading pictures of a keyframe that cannot be decoded without the GOP before."""
        keyframe, needs_earlier = self._packet(start), self._syntax.needs_earlier_gop
        return [each for each in self._leading(start).tolist() if needs_earlier(keyframe, self._packet(each))]


def _settings(packet: bytes | memoryview) -> str:
    head = bytes(packet[: NalSyntax.HEAD_BYTES]).decode("latin-1")
    return " ".join(_X264_SETTINGS.findall(head.partition("x264 - core")[2].partition("\0")[0]))


def _is_used_up(syntax: NalSyntax, keyframe: bytes) -> bool:
    """Whether the picture is all there, and the decoder stops just where the last slice does.

    With the wrong parameter sets, a decoder may still report no error. But it then leaves the slice's last
    bytes unread, or reads past them, or leaves the picture's last corner blank.
    """
    units = [bytes(unit) for unit in syntax.units(keyframe)] or [bytes(2)]
    last = max(
        (place for place, unit in enumerate(units) if syntax.kind_of(unit) in syntax.SLICES), default=0
    )
    before, tail = b"".join(map(syntax.framed, units[:last])), units[last].rstrip(b"\0\3")

    def decoded(unit: bytes) -> Any:
        picture = lone_picture(syntax.description, before + syntax.framed(unit))
        return picture and picture.reformat(format="yuv444p", threads=1).to_ndarray()

    plain, kept = decoded(tail), max(len(tail) - max(8, len(tail) // 50), min(len(tail) - 1, 12))
    if plain is None or not plain[:, -1, -1].any():
        return False
    changed = (decoded(tail[:kept] + filler * (len(tail) - kept)) for filler in (b"\x55", b"\xa3"))
    longer = decoded(tail + b"\x55" * 64)
    reads_to_end = any(not np.array_equal(plain, other) for other in changed)
    return reads_to_end and (longer is None or np.array_equal(plain, longer))
