"""Read chunk headers, and step from one chunk to the next."""

import re
import uuid
from typing import NamedTuple

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.source import Reader
from sampletables.wav.forms import ALL_ONES_32, DS64, DS64_ENTRY, WAVE64_SUFFIX, form_of

#: Ids that are taken for a chunk on sight, where other bytes could as well be audio.
KNOWN_IDS = frozenset(
    {"fmt ", "data", "fact", "ds64", "LIST", "list", "JUNK", "junk", "PAD ", "FLLR", "PEAK", "levl"}
    | {"cue ", "plst", "smpl", "inst", "acid", "bext", "iXML", "axml", "chna", "cart", "r64m", "DISP"}
    | {"id3 ", "ID3 ", "_PMX", "umid", "regn", "minf", "elm1", "MD5 "}
)
_WINDOW_BYTES = 4096
_PRINTABLE_ID = re.compile("[!-~][ -~]{3,}").fullmatch
_DS64_TABLE_ENTRIES = 1024


class Chunk(NamedTuple):
    """A header at `offset`, and a body of `size` bytes from `body` on."""

    id: str
    offset: int
    body: int
    size: int
    #: Wave64's id in full.
    guid: bytes = b""

    @property
    def end(self) -> int:
        return self.body + self.size

    @property
    def is_named(self) -> bool:
        return _PRINTABLE_ID(self.id) is not None


class ChunkFile:
    """An opened WAV file. Small reads near each other cost one fetch."""

    def __init__(self, reader: Reader, head: bytes = b"") -> None:
        self.reader, self.name, self.size = reader, reader.source.name, reader.source.size
        head = head or reader.read(0, min(_WINDOW_BYTES, self.size))
        form = form_of(head)
        if form is None:
            raise UnsupportedError(f"{self.name}: not a WAV file (it starts with {head[:8]!r})")
        if self.size < form.first_chunk:
            raise MalformedError(f"{self.name}: the file is cut short inside its {form.name} header")
        self.form = form
        self._header_bytes = form.header_bytes
        self._window, self._window_start = head, 0
        size = int.from_bytes(head[form.id_bytes : self._header_bytes], form.byteorder)
        #: Where the file ends by its own account.
        self.stated_end = self._header_bytes + size - form.counted_header_bytes
        #: From `ds64`: the sizes that stand for all ones, and the count of audio samples.
        self.long_sizes: dict[str, int] = {}
        self.long_count: int | None = None
        if form.has_ds64:
            self._read_ds64()

    def _read_ds64(self) -> None:
        chunk = self.chunk_at(self.form.first_chunk)
        if chunk is None or chunk.id != "ds64":
            return  # The 32-bit sizes, or the file's own, still tell where the audio is.
        body = self.read(chunk.body, min(chunk.size, DS64.size + _DS64_TABLE_ENTRIES * DS64_ENTRY.size))
        if len(body) < DS64.size - 4:
            return
        riff_bytes, data_bytes, self.long_count, entries = DS64.unpack_from(body.ljust(DS64.size, b"\0"))
        self.stated_end = riff_bytes + self._header_bytes
        table = body[DS64.size :]
        table = table[: min(entries, len(table) // DS64_ENTRY.size) * DS64_ENTRY.size]
        self.long_sizes = {id.decode("latin-1"): size for id, size in DS64_ENTRY.iter_unpack(table)}
        self.long_sizes["data"] = data_bytes

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer where the file ends."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        at = offset - self._window_start
        if at < 0 or at + size > len(self._window):
            self._window = self.reader.read(offset, min(max(size, _WINDOW_BYTES), self.size - offset))
            self._window_start, at = offset, 0
        return self._window[at : at + size]

    def chunk_at(self, offset: int) -> Chunk | None:
        """The header at `offset` read as it stands, sensible or not; None where the file ends."""
        form, header = self.form, self.read(offset, self._header_bytes)
        if len(header) < self._header_bytes:
            return None
        id, size = header[:4].decode("latin-1"), int.from_bytes(header[form.id_bytes :], form.byteorder)
        body = offset + self._header_bytes
        if form.id_bytes == 16:
            guid = header[:16]
            return Chunk(_wave64_id(guid), offset, body, max(size - form.counted_header_bytes, 0), guid)
        if id in self.long_sizes and (size == ALL_ONES_32 or (id == "data" and self.long_sizes[id])):
            size = self.long_sizes[id]
        return Chunk(id, offset, body, size)

    def offset_after(self, chunk: Chunk) -> int:
        """Where the next chunk starts, whether or not the writer remembered the padding."""
        end = chunk.end
        padded = end + -chunk.size % self.form.alignment
        if padded == end or not self.read(end, 1).strip(b"\0"):
            return padded
        # Padding is not always zero, so take the better of the two readings.
        return max((padded, end), key=self._likelihood)

    def _likelihood(self, offset: int) -> tuple[bool, bool, bool]:
        chunk = self.chunk_at(offset)
        if chunk is None:
            return False, offset == self.size, False
        fits = chunk.is_named and chunk.end <= self.size
        return chunk.id in KNOWN_IDS, fits, fits and self.size - chunk.end < self.form.alignment

    def starts_chunks(self, offset: int) -> bool:
        """Whether the bytes at `offset` are chunks, and not audio that happens to spell an id."""
        chunk = self.chunk_at(offset)
        if chunk is None or not chunk.is_named:
            return False
        if chunk.id in KNOWN_IDS:
            return True
        after = self.offset_after(chunk)
        if chunk.end <= self.stated_end <= after:
            return True
        if chunk.end > self.size:
            return False
        following = self.chunk_at(after)
        if following is None:
            return True
        # Every 16 bytes make a GUID, so in Wave64 only the sizes can tell.
        return following.id in KNOWN_IDS or (following.is_named and following.end <= self.size)


def _wave64_id(guid: bytes) -> str:
    """The four characters that a GUID starts with, or else all of it."""
    code = guid[:4].decode("latin-1")
    if guid[4:] == WAVE64_SUFFIX or code in ("list", "junk") or not any(guid):
        return code
    return str(uuid.UUID(bytes_le=guid))
