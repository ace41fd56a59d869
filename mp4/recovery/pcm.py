"""Telling PCM from the other bytes between pictures. It has no marks, so the reference must guide."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from sampletables.mp4.recovery.reference import Misfit, Reference
from sampletables.mp4.recovery.scan import Gaps, Sound
from sampletables.rows import Ints
from sampletables.source import Reader
from sampletables.track import Track
from sampletables.values import lazy

# The top bytes of successive values differ by 85 on average in random bytes, and by far less in sound.
_RANDOM_ROUGHNESS, _SOUND_ROUGHNESS = 70, 50
_MOST_BYTES_JUDGED, _CHUNKS_JUDGED, _FRAMES_JUDGED_IN_TAIL = 1 << 16, 64, 256
# A gap this many times the usual size is suspect.
_OUTSIZED = 4
_FEWEST_FRAMES_IN_PACKET = 256


class _Layout(NamedTuple):
    """A gap of the reference: its size, and the offset and size of each run of PCM in it."""

    size: int
    runs: tuple[tuple[int, int], ...]

    @property
    def pcm_bytes(self) -> int:
        return sum(size for _, size in self.runs)

    @property
    def margins(self) -> tuple[int, int]:
        """The other bytes before and after its PCM."""
        return self.runs[0][0], self.size - sum(self.runs[-1])


class PcmFinder:
    def __init__(self, reader: Reader, reference: Reference, audio: Track) -> None:
        self._reader, self._audio, self._frame = reader, audio, audio.description.block_bytes
        layouts = _layouts(reference, audio)
        self._first = layouts[0]
        self._mixed = {each.size: each.runs for each in layouts if each.pcm_bytes < each.size}
        # The first gap often holds a timecode, and the last is short.
        self._usual = [each for each in layouts[1:-1] or layouts if each.runs]
        self._has_other_data = any(len(track.table) > 1 for track in reference.others)

    def chunks(self, gaps: Gaps, holes: Ints, start: int) -> Sound:
        """`holes` are the offsets of the gaps where pictures were lost; `start` is that of the media."""
        sizes, lost = np.where(gaps.is_tail, gaps.broken_at, gaps.sizes), set(holes.tolist())
        inner = sizes[~gaps.is_tail] if not gaps.is_tail.all() else sizes
        usual = int(np.median(inner)) if len(inner) else 0
        repeated = [
            size for size, count in Counter(inner.tolist()).items() if count > 1 and not size % self._frame
        ]
        found = []
        for number, (offset, size) in enumerate(zip(gaps.offsets.tolist(), sizes.tolist(), strict=True)):
            if gaps.is_tail[number]:
                runs = self._in_tail(offset, size, max(_OUTSIZED * usual, int(inner.max())))
            elif offset in lost or (size > _OUTSIZED * usual and self._is_noise(offset, size)):
                runs = ()
            else:
                runs = self._runs_in(offset, size, offset == start, repeated)
            found += [(offset + at, length) for at, length in runs if length]
        offsets, lengths = np.array(found, np.int64).reshape(-1, 2).T
        step = len(offsets) // _CHUNKS_JUDGED + 1
        noisy = list(map(self._is_noise, offsets[::step].tolist(), lengths[::step].tolist()))
        if 2 * sum(noisy) > len(noisy):
            raise Misfit(f"its sound is {self._audio.codec}, and the recording's is noise in that form")
        return Sound(offsets, lengths, lengths // self._frame)

    def _runs_in(
        self, offset: int, size: int, is_first: bool, repeated: list[int]
    ) -> tuple[tuple[int, int], ...]:
        if size in self._mixed and (is_first or self._has_other_data or size not in repeated):
            return self._mixed[size]
        skipped = self._first.margins[0] if is_first and self._first.runs else self._first.size * is_first
        if not self._has_other_data and skipped <= size and not (size - skipped) % self._frame:
            return ((skipped, size - skipped),)
        margins = {each.margins for each in self._usual}
        if self._has_other_data and len(margins) == 1 and any(next(iter(margins))):
            [(before, after)] = margins
            if size > before + after and not (size - before - after) % self._frame:
                return ((before, size - before - after),)
        # Some other data of unknown size lies at one end. The PCM has a usual size, and is the smoother part.
        length = self._usual_size_within(size, [] if self._has_other_data else repeated)
        places = {0, size - length, *(before for before, _ in margins if before <= size - length)}
        return ((min(sorted(places), key=lambda at: self._roughness(offset + at, length)), length),)

    def _usual_size_within(self, size: int, repeated: list[int]) -> int:
        known = [*repeated, *(each.pcm_bytes for each in self._usual)]
        packet = math.gcd(*known)
        if packet >= _FEWEST_FRAMES_IN_PACKET * self._frame:
            return size - size % packet
        if not size % self._frame and any(abs(size - each) <= 2 * self._frame for each in known):
            return size
        return max((each for each in known if each <= size), default=0)

    def _in_tail(self, offset: int, size: int, most: int) -> tuple[tuple[int, int], ...]:
        """After the last picture there may be a chunk that is cut short, and then whatever the disk held."""
        skipped = 0
        if self._has_other_data:
            befores = {each.margins[0] for each in self._usual}
            if len(befores) != 1:
                return self._mixed.get(size, ())
            skipped, most = befores.pop(), min(each.pcm_bytes for each in self._usual)
        size = max(min(size - skipped, most), 0) // self._frame * self._frame
        last = min(size, _FRAMES_JUDGED_IN_TAIL * self._frame)
        return () if self._is_noise(offset + skipped + size - last, last) else ((skipped, size),)

    def _roughness(self, offset: int, size: int, reader: Reader | None = None) -> float:
        """The mean step of each value's top byte from one frame to the next."""
        size = min(size, _MOST_BYTES_JUDGED) // self._frame * self._frame
        entry = self._audio.description
        data = (reader or self._reader).read(offset, size)
        values = np.frombuffer(data, np.uint8 if entry.codec == "pcm_u8" else np.int8).astype(np.int16)
        values = values.reshape(-1, entry.num_channels, self._frame // entry.num_channels)
        tops = values[..., -1 if entry.codec.endswith("le") else 0]
        if entry.codec.startswith("pcm_f") or entry.codec.endswith("law"):
            tops = 2 * (tops & 127)  # The sign is a bit of its own.
        return float(np.abs(np.diff(tops, axis=0)).mean()) if len(tops) > 1 else 0.0

    def _is_noise(self, offset: int, size: int) -> bool:
        return self._roughness(offset, size) > _RANDOM_ROUGHNESS and self._reference_is_smooth

    @lazy
    def _reference_is_smooth(self) -> bool:
        rows = self._audio.table.cut_rows(0, self._audio.num_available)
        row = len(rows.sizes) // 2
        with self._audio.source.open() as reader:
            return (
                self._roughness(int(rows.offsets[row]), int(rows.times_count(rows.sizes)[row]), reader)
                < _SOUND_ROUGHNESS
            )


def _layouts(reference: Reference, audio: Track) -> list[_Layout]:
    """What lies before each run of pictures in the reference. The first may be empty."""
    chunks = []
    for track in reference.media.tracks:
        rows = track.table.cut_rows(0, track.num_available)
        sizes = rows.times_count(rows.sizes)
        chunks += [
            (offset, size, track.id)
            for offset, size in zip(rows.offsets.tolist(), sizes.tolist(), strict=True)
            if size
        ]
    chunks.sort()
    layouts, start, runs = list[_Layout](), chunks[0][0], list[tuple[int, int]]()
    for offset, size, owner in [*chunks, (sum(chunks[-1][:2]), 0, reference.video.id)]:
        if owner == reference.video.id:
            if offset > start or not layouts:
                layouts.append(_Layout(offset - start, tuple(runs)))
            start, runs = offset + size, []
        elif owner == audio.id and runs and sum(runs[-1]) == offset - start:
            runs[-1] = (runs[-1][0], runs[-1][1] + size)
        elif owner == audio.id:
            runs.append((offset - start, size))
    return layouts
