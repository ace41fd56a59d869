"""A WAV file that grows: audio goes on the end, and the sizes are brought up to date in place."""

import errno
import io
import os
import stat
from dataclasses import dataclass
from typing import BinaryIO

from sampletables import system
from sampletables.wav.forms import ALL_ONES_32, DS64, RF64, RIFF, Form
from sampletables.wav.layout import BOOKMARK_BYTES, Bookmark, Tail


@dataclass(kw_only=True)
class GrowingFile:
    """Offsets count from `base`, where the WAV file starts in `file`."""

    file: BinaryIO
    form: Form
    #: Where the audio starts, how many bytes of it there are, and how many audio samples they present.
    audio_offset: int
    audio_bytes: int = 0
    num_samples: int = 0
    base: int = 0
    seekable: bool = True
    #: The size of a first chunk that is `ds64` or can become it; 0 if there is none.
    ds64_bytes: int = 0
    #: Where the count in `fact` lies, and whether `fact` has to follow the audio instead.
    fact_offset: int | None = None
    fact_follows: bool = False
    #: Whole chunks after the audio, and bytes after the last chunk. They move along as the audio grows.
    later_chunks: bytes = b""
    trailer: bytes = b""
    #: Where the file holds a whole copy of those now. None in a new file, which has neither.
    tail: Tail | None = None
    #: How far bytes may have been written.
    reach: int = 0

    @classmethod
    def create(cls, file: BinaryIO, fmt: bytes, has_fact: bool) -> "GrowingFile":
        """Write a header. That of a pipe says "unknown" for each size, and has no `fact` to be wrong."""
        chunks = RIFF.chunk("fmt ", fmt)
        if not can_rewind(file):
            head = RIFF.file_header(2**64) + chunks + RIFF.header("data", ALL_ONES_32)
            _write_all(file, head)
            return cls(file=file, form=RIFF, audio_offset=len(head), seekable=False)
        chunks = RIFF.chunk("JUNK", bytes(DS64.size)) + chunks
        fact_offset = RIFF.first_chunk + len(chunks) + RIFF.header_bytes if has_fact else None
        chunks += (RIFF.chunk("fact", RIFF.fact(0)) if has_fact else b"") + RIFF.header("data", 0)
        size, base = RIFF.first_chunk + len(chunks), file.tell()
        _write_all(file, RIFF.file_header(size) + chunks)
        return cls(
            file=file, form=RIFF, audio_offset=size, base=base, ds64_bytes=DS64.size, fact_offset=fact_offset
        )

    def has_room_for(self, more_bytes: int) -> bool:
        """False if the file would pass 4 GiB and cannot become RF64 in place."""
        if not self.seekable or self.ds64_bytes:
            return True
        return self._end_of_chunks(self.audio_bytes + more_bytes) <= self.form.max_file_bytes

    def append(self, audio: bytes, num_samples: int, replacing_bytes: int = 0) -> None:
        """Add `audio`, over the last `replacing_bytes`. If that fails, the counts stay as they were."""
        kept = self.audio_bytes - replacing_bytes
        offset, counts = self.audio_offset + kept, (kept + len(audio), self.num_samples + num_samples)
        if not self.seekable:
            _write_all(self.file, audio)
        elif self._has_tail:
            data = audio + self._after_audio(*counts)
            self._park_tail(beyond=offset + len(data))
            self.write_at(offset, data)
        else:
            self.write_at(offset, audio)
        self.audio_bytes, self.num_samples = counts
        if self._has_tail:
            self._end_at(offset + len(data))

    def take_over(self) -> None:
        """Make an existing file valid. That may move its tail, as when a chunk is added or dropped."""
        self.append(b"", 0)
        self.update()

    def update(self) -> None:
        """Make the file valid as it stands, and send it to the disk."""
        if self.seekable:
            after = self._after_audio(self.audio_bytes, self.num_samples)
            end = self.audio_offset + self.audio_bytes + len(after)
            self.write_at(end - len(after), after)
            self._end_at(end)
        self.file.flush()
        descriptor = _descriptor(self.file)
        if descriptor is not None and stat.S_ISREG(os.fstat(descriptor).st_mode):
            system.sync(descriptor)

    def write_at(self, offset: int, data: bytes) -> None:
        self.reach = max(self.reach, offset + len(data))
        self.file.seek(self.base + offset)
        _write_all(self.file, data)
        self.file.flush()  # What a kill leaves must not depend on a buffer's order of writes.

    def _park_tail(self, beyond: int) -> None:
        """Copy the tail out of the way of a write that ends at `beyond`, and end the file with a bookmark."""
        assert self.tail is not None
        data, reach = self._tail_bytes(self.num_samples), self.reach
        parked = self._tail_ending_at(max(beyond, reach) + len(data))
        offset = parked.end + -parked.end % BOOKMARK_BYTES
        try:
            # The bookmark comes first, so that half a copy is never taken for a part of the file.
            self.write_at(offset, Bookmark(self.audio_bytes, self.tail).pack())
            self.write_at(parked.start, data)
            self.write_at(offset, Bookmark(self.audio_bytes, parked).pack())
        except BaseException:
            self._truncate(reach)
            raise

    def _end_at(self, end: int) -> None:
        """Finish a file whose audio and tail are in place. A bookmark stays until the sizes are right."""
        self._write_sizes()
        if self.reach > end:
            self._truncate(end)
        self.tail = self._tail_ending_at(end)
        self.file.seek(self.base + end)

    def _truncate(self, end: int) -> None:
        self.file.truncate(self.base + end)
        self.reach = end

    @property
    def _has_tail(self) -> bool:
        return bool(self.later_chunks or self.trailer or self.fact_follows)

    def _after_audio(self, audio_bytes: int, num_samples: int) -> bytes:
        return self.form.audio_padding(audio_bytes, not self._has_tail) + self._tail_bytes(num_samples)

    def _tail_bytes(self, num_samples: int) -> bytes:
        fact = self.form.chunk("fact", self.form.fact(num_samples)) if self.fact_follows else b""
        return fact + self.later_chunks + self.trailer

    def _tail_ending_at(self, end: int) -> Tail:
        return Tail(end - len(self._tail_bytes(0)), end - len(self.trailer), end)

    def _end_of_chunks(self, audio_bytes: int) -> int:
        return self.audio_offset + audio_bytes + len(self._after_audio(audio_bytes, 0)) - len(self.trailer)

    def _write_sizes(self) -> None:
        end = self._end_of_chunks(self.audio_bytes)
        if end > self.form.max_file_bytes:
            self.form = RF64
        form = self.form
        head = form.file_header(end)
        if form.has_ds64:
            # One write with the signature, so that no RF64 is ever without its `ds64`.
            head += form.header("ds64", self.ds64_bytes)
            head += form.ds64(end, self.audio_bytes, self.num_samples)
        if self.fact_offset is not None:
            self.write_at(self.fact_offset, form.fact(self.num_samples))
        self.write_at(0, head)
        self.write_at(self.audio_offset - form.size_bytes, form.data_size(self.audio_bytes))


def can_rewind(file: BinaryIO) -> bool:
    """Whether a header can be written again. In append mode, as after a shell's `>>`, seeking is ignored."""
    seekable = hasattr(file, "seekable") and file.seekable()
    return seekable and not system.is_in_append_mode(file, _descriptor(file))


def _descriptor(file: BinaryIO) -> int | None:
    try:
        return file.fileno()
    except (AttributeError, io.UnsupportedOperation):
        return None


def _write_all(file: BinaryIO, data: bytes) -> None:
    """An unbuffered file may take only part of what it is given."""
    rest = memoryview(data)
    while rest:
        taken: int | None = file.write(rest)
        if taken is None and not isinstance(file, io.RawIOBase):
            return  # Many hand-made file objects take everything and return nothing.
        if not taken:
            raise OSError(errno.EAGAIN, "The file takes no more bytes")
        rest = rest[taken:]
