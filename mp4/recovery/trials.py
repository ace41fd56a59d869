"""Decoding a few of the pictures that a scan found: to test the reference, and to see how far damage reaches."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import MAX_REORDER
from sampletables.ffmpeg.pictures import first_damaged, lone_picture
from sampletables.mp4.recovery.reference import Reference, first_packets
from sampletables.mp4.recovery.scan import Pictures
from sampletables.rows import Bools, Ints
from sampletables.source import Reader

_PICTURES_IN_TRIAL, _GOPS_IN_TRIAL = 16, 5
# A longer GOP is taken on trust.
_MOST_GOP_BYTES = 128 << 20
# x264 lists its settings in its first picture. These shape the picture set, yet a wrong one may decode cleanly.
_X264_SETTINGS = re.compile(rb" (?:crf|qp|chroma_qp_offset|cqm)=\S+")


class Trials:
    def __init__(self, reader: Reader, reference: Reference, pictures: Pictures) -> None:
        self._reader, self._syntax, self._pictures = reader, reference.syntax, pictures
        self._reference = reference
        #: Where decoding can start. A stream that refreshes gradually may have no other place than its start.
        self.starts: Ints = np.flatnonzero(pictures.is_keyframe)
        if not len(self.starts) and len(pictures.sizes) and self._syntax.may_be_marked_sync(self.packet(0)):
            self.starts = np.zeros(1, np.int64)

    def packet(self, picture: int) -> bytes:
        return self._reader.read(int(self._pictures.offsets[picture]), int(self._pictures.sizes[picture]))

    def misfit(self) -> str | None:
        """Why the pictures are not like the reference's. Most of the GOPs tried must say so, or else it is damage."""
        if not len(self.starts):
            return f"no {self._syntax.description.codec} keyframe like its own is to be found"
        ours, theirs = _settings(self.packet(0)), _settings(next(first_packets(self._reference.video)))
        if ours and theirs and ours != theirs and not self._syntax.configuration_in(self.packet(0)):
            return f"it was encoded with{theirs.decode()}, and the recording with{ours.decode()}"
        tried = np.unique(self.starts[np.linspace(0, len(self.starts) - 1, _GOPS_IN_TRIAL).astype(int)])
        reasons = [reason for start in tried.tolist() if (reason := self._misfit_at(start))]
        return reasons[0] if 2 * len(reasons) > len(tried) else None

    def _misfit_at(self, start: int) -> str | None:
        entry, keyframe = self._syntax.description, self._with_sets(start)
        picture, own = lone_picture(entry, keyframe), _first_keyframe(self._reference)
        wanted = lone_picture(entry, own)
        if picture and wanted and (picture.width, picture.height) != (wanted.width, wanted.height):
            return f"its pictures are {wanted.width}x{wanted.height}, not {picture.width}x{picture.height}"
        # The last picture may well be cut, which says nothing about the reference.
        stop = min(start + _PICTURES_IN_TRIAL, self._end_of_gop(start), len(self._pictures.sizes) - 1)
        fails = self._first_damaged(start, max(stop, start + 1)) is not None
        if fails or (_is_used_up(self._syntax, own) and not _is_used_up(self._syntax, keyframe)):
            return "the recording's pictures do not decode with its parameter sets"
        return None

    def _with_sets(self, picture: int) -> bytes:
        """With the parameter sets that the first picture brought, on which later ones may rely."""
        sets = self._syntax.configuration_in(self.packet(0))
        return self._syntax.with_configuration(
            self.packet(picture), b"".join(sets[key] for key in sorted(sets))
        )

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

    def _first_damaged(self, start: int, stop: int) -> int | None:
        offsets, sizes = self._pictures.offsets[start + 1 : stop], self._pictures.sizes[start + 1 : stop]
        if sizes.sum() > _MOST_GOP_BYTES:
            return None
        packets = [self._with_sets(start), *self._reader.read_ranges(offsets.tolist(), sizes.tolist())]
        exempt = {
            *(self._leading(start) - start).tolist(),
            *np.flatnonzero(self._pictures.is_second_field[start:stop]).tolist(),
        }
        found = first_damaged(self._syntax.description, packets, exempt)
        return None if found is None else start + found

    def whole_pictures(self, doubts: Ints) -> Bools:
        """Which pictures can be shown. `doubts` are the offsets at which bytes may be missing or wrong."""
        pictures = self._pictures
        count = len(pictures.sizes)
        is_whole = np.arange(count) >= self.starts[0]
        before = pictures.offsets.searchsorted(doubts) - 1
        # A picture that stops where doubt begins may lack its last slices.
        lacking = [
            each for each in before[before >= 0].tolist() if pictures.slices[each] < self._fewest_slices(each)
        ]
        for start in np.unique(
            self._starts_of(np.concatenate([before, np.flatnonzero(pictures.follows_loss)]))
        ).tolist():
            stop = self._end_of_gop(start)
            lost = start + 1 + np.flatnonzero(pictures.follows_loss[start + 1 : stop])
            good = min([stop, *lost.tolist(), *(each for each in lacking if start <= each < stop)])
            damaged = self._first_damaged(start, good) if good > start else None
            is_whole[good if damaged is None else damaged : stop] = False
        for start in self.fresh_starts(is_whole):
            leading = self._leading(start).tolist()
            needs = (
                self._syntax.needs_earlier_gop(self.packet(start), self.packet(each)) for each in leading
            )
            is_whole[np.array(leading, np.int64)[np.fromiter(needs, bool)]] = False
        return is_whole

    def fresh_starts(self, is_whole: Bools) -> Iterator[int]:
        """The keyframes that have no whole GOP before them."""
        for start in self.starts.tolist():
            if is_whole[start] and (
                not start or not is_whole[start - 1] or self._pictures.follows_loss[start]
            ):
                yield start

    def _starts_of(self, pictures: Ints) -> Ints:
        return self.starts[self.starts.searchsorted(pictures[pictures >= self.starts[0]], "right") - 1]

    def _fewest_slices(self, picture: int) -> int:
        neighbours = self._pictures.slices[max(picture - MAX_REORDER, 0) : picture]
        return int(neighbours.min()) if len(neighbours) else 0


def _settings(packet: bytes | memoryview) -> bytes:
    head = bytes(packet[: NalSyntax.HEAD_BYTES])
    return b"".join(_X264_SETTINGS.findall(head.partition(b"x264 - core")[2].partition(b"\0")[0]))


def _first_keyframe(reference: Reference) -> bytes:
    table = reference.video.table
    start, stop = table.byte_range(int(table.entry_points[0]) if len(table.entry_points) else 0)
    return reference.video.source.read(start, stop - start)


def _is_used_up(syntax: NalSyntax, keyframe: bytes) -> bool:
    """Whether the picture is all there, and the decoder stops just where the last slice does.

    With the wrong parameter sets, a decoder may still report no error. But it then leaves the slice's last
    bytes unread, or reads past them, or leaves the picture's last corner blank.
    """
    units = [bytes(unit) for unit in syntax.units(keyframe)]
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
