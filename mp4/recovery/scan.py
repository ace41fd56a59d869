"""Walking through the media, and listing its pictures, its AAC frames and the gaps between them.

What follows a packet is most likely another. Anywhere else, bytes can look like a packet by chance, so more
evidence is asked for: a gap of a size that has occurred before, a packet that follows, or a clean decode.
"""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sampletables.bitstream.bits import BitsError
from sampletables.mp4.recovery.body import Span, Window
from sampletables.mp4.recovery.pictures import Picture, PictureFinder
from sampletables.mp4.recovery.reference import Reference, first_packets
from sampletables.rows import Bools, Ints
from sampletables.source import Reader

if TYPE_CHECKING:
    from sampletables.ffmpeg.aac_frames import AacFrames

_COMMON_GAPS = 3
# Small numbers can pass for a short frame of AAC, such as silence has, but not for several in a row.
_SHORT_FRAME_BYTES, _SHORT_FRAMES_IN_A_ROW = 32, 3
_MOST_PICTURES_TRIED = 3000
#: A larger GOP is never decoded, but taken on trust.
MOST_GOP_BYTES = 128 << 20
_REPORT_BYTES = 4 << 20


class Pictures(NamedTuple):
    """A column for each fact, in stored order. The two fields of a frame are one picture where they touch."""

    offsets: Ints
    sizes: Ints
    #: These two sort the pictures into display order, as long as none is lost.
    periods: Ints
    counts: Ints
    slices: Ints
    is_keyframe: Bools
    is_second_field: Bools
    #: Whether its header shows that pictures are missing before it.
    follows_loss: Bools


class Sound(NamedTuple):
    """AAC frames or runs of PCM."""

    offsets: Ints
    sizes: Ints
    #: The audio samples in each.
    lengths: Ints


class Gaps(NamedTuple):
    """The bytes that are neither pictures nor AAC."""

    offsets: Ints
    sizes: Ints
    #: Where in each a picture starts that is cut or partly unwritten; its size if none does.
    broken_at: Ints
    #: Whether it ends a span that the device never finished.
    is_tail: Bools


class Scan:
    def __init__(self, reader: Reader, reference: Reference, with_sound: bool = True) -> None:
        self._reader, self._syntax = reader, reference.syntax
        self._finder, self._counter = PictureFinder(reference), reference.syntax.order_counter()
        self._aac = _aac_frames(reference) if with_sound else None
        self._frame_length = reference.audio.sound.block_samples if reference.audio else 0
        starts = [self._finder.start, *([self._aac.start] if self._aac else [])]
        self._starts = re.compile(b"|".join(starts), re.DOTALL)
        self._pictures, self._frames, self._gaps = array("q"), array("q"), array("q")
        self._gap_sizes = Counter({0: 1})
        self._unpaired: Any = None
        self._last_keyframe: int | None = None
        self._pictures_tried = 0

    @property
    def num_pictures(self) -> int:
        return len(self._pictures) // len(Pictures._fields)

    @property
    def num_packets(self) -> int:
        return self.num_pictures + len(self._frames) // 2

    @property
    def pictures(self) -> Pictures:
        columns = _columns(self._pictures, len(Pictures._fields))
        return Pictures(*columns[:5], *columns[5:].astype(bool))

    @property
    def aac_frames(self) -> Sound:
        offsets, sizes = _columns(self._frames, 2)
        return Sound(offsets, sizes, np.full(len(sizes), self._frame_length))

    @property
    def gaps(self) -> Gaps:
        offsets, sizes, broken_at, is_tail = _columns(self._gaps, len(Gaps._fields))
        return Gaps(offsets, sizes, broken_at, is_tail.astype(bool))

    def walk(self, span: Span) -> Iterator[int]:
        """Go through a span, and yield the offset reached at each keyframe and every few megabytes."""
        window = Window(self._reader, span)
        at = end = reported = span.start
        broken: Picture | None = None
        while at < window.stop:
            window.move_to(at)
            picture, length = self._finder.at(window, at), 0
            if picture and self._is_picture(window, picture, at - end):
                length = picture.stop - at
                self._add_picture(window, picture)
            elif picture and not broken and self._is_broken(window, picture, at - end):
                broken = picture
            if not length and (length := self._aac_length(window, at, at - end)):
                self._frames.extend((at, length))
            if length:
                # Nothing would follow a picture that was really cut.
                self._add_gap(end, at, None if broken and broken.is_cut else broken, False)
                at = end = at + length
                broken = None
            else:
                at = window.search(self._starts, at + 1)
            if at - reported >= _REPORT_BYTES or (length and self._last_keyframe == self.num_pictures - 1):
                yield (reported := at)
        self._add_gap(end, window.stop, broken, not span.is_finished)

    def _is_picture(self, window: Window, picture: Picture, gap: int) -> bool:
        if picture.is_cut:
            return False
        is_likely = not picture.is_odd and self._counter.may_come_next(picture.header)
        is_believed = (
            (is_likely and gap in self._gap_sizes)
            or self._packet_follows(window, picture)
            or (is_likely and self._decodes(window, picture))
        )
        return is_believed and not self._finder.is_unwritten(window, picture)

    def _is_broken(self, window: Window, picture: Picture, gap: int) -> bool:
        """Whether the next picture does start here, but is not all there."""
        if gap not in self._gap_sizes or not (
            picture.header is None or self._counter.may_come_next(picture.header)
        ):
            return False
        return picture.is_cut or self._finder.is_unwritten(window, picture)

    def _aac_length(self, window: Window, at: int, gap: int) -> int:
        if self._aac is None:
            return 0
        length = self._aac.length_of(window.read(at, self._aac.most_bytes), is_expected=not gap)
        if not length or not gap or gap in self._common_gaps():
            return length
        return length if self._packet_at(window, at + length) else 0

    def _common_gaps(self) -> set[int]:
        return {0, *dict(self._gap_sizes.most_common(_COMMON_GAPS))}

    def _packet_follows(self, window: Window, picture: Picture) -> bool:
        """The next picture may rely on parameter sets that this one brings."""
        sets, self._finder.sets = self._finder.sets, picture.sets
        follows = self._packet_at(window, picture.stop)
        self._finder.sets = sets
        return follows

    def _packet_at(self, window: Window, end: int, short_frames: int = 0) -> bool:
        """Whether a packet starts at `end`, or one of the commonest gaps after it."""
        for at in (end + gap for gap in self._common_gaps()):
            if at == window.stop:
                return True
            picture = self._finder.at(window, at)
            if picture and picture.header is not None and not picture.is_odd:
                return True
            length = self._aac.length_of(window.read(at, self._aac.most_bytes), False) if self._aac else 0
            if length >= _SHORT_FRAME_BYTES or (length and short_frames == _SHORT_FRAMES_IN_A_ROW):
                return True
            if length and self._packet_at(window, at + length, short_frames + 1):
                return True
        return False

    def _decodes(self, window: Window, picture: Picture) -> bool:
        """This costs a GOP each time, so after a while the header is believed."""
        from sampletables.ffmpeg.pictures import first_damaged  # It loads PyAV.

        first = self.num_pictures if self._is_keyframe(window, picture) else self._last_keyframe
        if first is None or _is_field(picture):  # A decoder gives nothing for these, good or bad.
            return True
        if self.num_pictures - first > _MOST_PICTURES_TRIED - self._pictures_tried:
            return True
        width = len(Pictures._fields)
        offsets, sizes = _columns(self._pictures[first * width :], width)[:2]
        if sizes.sum() > MOST_GOP_BYTES:
            return True
        packets = self._reader.read_ranges(offsets.tolist(), sizes.tolist())
        packets.append(memoryview(window.read(picture.start, picture.stop - picture.start)))
        self._pictures_tried += len(packets)
        return first_damaged(self._syntax.description, packets, exempt=range(len(packets) - 1)) is None

    def _is_keyframe(self, window: Window, picture: Picture) -> bool:
        if not picture.header.is_intra:
            return False
        verdict = self._syntax.is_keyframe(window.read(picture.start, picture.stop - picture.start))
        return bool(picture.header.is_idr if verdict is None else verdict)

    def _add_picture(self, window: Window, picture: Picture) -> None:
        header, size, width = picture.header, picture.stop - picture.start, len(Pictures._fields)
        follows_loss = not self._counter.may_come_next(header)
        try:
            key = self._counter.key_of(header)
        except BitsError:
            key, follows_loss = (0, 0), True
        self._finder.sets = picture.sets
        is_second = self._unpaired is not None and header.completes(self._unpaired)
        self._unpaired = header if _is_field(picture) and not is_second else None
        if is_second:
            offset, first_size, *key = self._pictures[-width:][:4]  # type: ignore[assignment]
            if offset + first_size == picture.start:
                self._pictures[1 - width] += size
                return
        is_keyframe = not is_second and self._is_keyframe(window, picture)
        if is_keyframe:
            self._last_keyframe = self.num_pictures
        self._pictures.extend(
            (picture.start, size, *key, picture.slices, is_keyframe, is_second, follows_loss)
        )

    def _add_gap(self, start: int, stop: int, broken: Picture | None, is_tail: bool) -> None:
        self._gap_sizes[stop - start] += 1
        if start < stop:
            self._gaps.extend((start, stop - start, (broken.start if broken else stop) - start, is_tail))


def _is_field(picture: Picture) -> bool:
    return getattr(picture.header, "is_field", False)


def _columns(values: "array[int]", width: int) -> Ints:
    return np.array(values, np.int64).reshape(-1, width).T


def _aac_frames(reference: Reference) -> "AacFrames | None":
    from sampletables.ffmpeg.aac_frames import AacFrames  # It loads PyAV.

    audio = reference.audio
    if audio is None or audio.codec != "aac":
        return None
    return AacFrames(
        audio.description, audio.num_channels, (packet[0] for packet in first_packets(audio) if packet)
    )
