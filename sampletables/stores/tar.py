"""Finding the members of an uncompressed tar archive, so that each can be read in place.

Not `tarfile`, which takes several times as long a header and ends without a word at a damaged one.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.source import HEAD_BYTES, Reader

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]+)=")
_LONGEST_EXTENSION = 1 << 20
# Enough for a sample's label files, the next headers and the start of the next member.
_WINDOW_BYTES = 8 << 10
# Where members are small, a request for each costs more than reading through them.
_LONG_WINDOW_BYTES, _SMALL_MEMBER_BYTES, _MEMBERS_TO_JUDGE = 1 << 20, 32 << 10, 8


class Member(NamedTuple):
    """A file's `size` bytes lie at `offset`, unless `obstacle` says why they cannot be read in place."""

    name: str
    offset: int
    size: int
    obstacle: str | None = None


def refuse_archive(name: str, head: bytes) -> None:
    """Raise if `head` starts a tar archive, which was taken for one media file."""
    if head[257:262] == b"ustar":
        raise UnsupportedError(f"{name}: is a tar archive; name a file in it as {name}/MEMBER, or scan it")
    _refuse_compressed(name, head)


def _refuse_compressed(name: str, head: bytes) -> None:
    for magic, tool in _COMPRESSIONS.items():
        if head.startswith(magic):
            raise UnsupportedError(
                f"{name}: is compressed with {tool}, so its content cannot be read in place by offset; "
                f"decompress it first ({tool} -d)"
            )


class Archive:
    """One pass over an opened tar file."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._name, self._size = reader, reader.source.name, reader.source.size
        self._start, self._window, self._window_bytes = 0, b"", HEAD_BYTES

    def read(self, offset: int, size: int) -> bytes:
        """Neighbouring reads share one fetch."""
        at = offset - self._start
        if at < 0 or at + size > len(self._window):
            kept = self._window[at:] if at >= 0 else b""
            length = min(max(size, self._window_bytes), self._size - offset) - len(kept)
            self._start, self._window, at = offset, kept + self._reader.read(offset + len(kept), length), 0
        return self._window[at : at + size]

    def head_of(self, member: Member) -> bytes:
        """As much of a member's start as has been fetched already."""
        at = member.offset - self._start
        return self._window[at : at + min(member.size, HEAD_BYTES)] if at >= 0 else b""

    def members(self) -> Iterator[Member]:
        """The files in stored order. Damage raises, after the members that come before it."""
        first = self.read(0, _BLOCK)
        if not _is_header(first) and first != _ZEROS:
            _refuse_compressed(self._name, first)
            raise MalformedError(f"{self._name}: is not a tar archive (it starts with {first[:8]!r})")
        files: dict[str, Member] = {}
        for count, (kind, member, link) in enumerate(self._entries(), 1):
            small = count >= _MEMBERS_TO_JUDGE and member.offset < count * _SMALL_MEMBER_BYTES
            self._window_bytes = _LONG_WINDOW_BYTES if small else _WINDOW_BYTES
            if kind in b"12":
                target = link if kind == b"1" else posixpath.join(posixpath.dirname(member.name), link)
                unlinked = Member(
                    "", 0, 0, f"is a link to {link}, which does not come before it in the shard"
                )
                member = files.get(_tidy(target), unlinked)._replace(name=member.name)
            elif kind == b"S":
                member = member._replace(obstacle="is stored sparse; make the shard without tar's --sparse")
            elif kind not in b"07\0":
                continue
            files[member.name] = member
            yield member

    def _entries(self) -> Iterator[tuple[bytes, Member, str]]:
        """(type, member, link's target), with GNU's and POSIX's extended headers applied."""
        at, closed = 0, False
        extended: dict[bytes, bytes] = {}
        while at + _BLOCK <= self._size:
            header = self.read(at, _BLOCK)
            at += _BLOCK
            # Archives that were joined with `cat` go on after the end marker.
            if closed := header == _ZEROS:
                continue
            if not _is_header(header):
                raise self._damaged(at - _BLOCK)
            kind = header[156:157]
            size = int(extended[b"size"]) if b"size" in extended else _number(header[124:136])
            size = 0 if kind in b"123456" else size
            if size < 0 or (kind in b"xLK" and size > _LONGEST_EXTENSION):
                raise self._damaged(at - _BLOCK)
            if at + size > self._size:
                break
            if kind == b"x":
                extended |= self._pax_records(at, size)
            elif kind in b"LK":
                extended[b"path" if kind == b"L" else b"linkpath"] = self.read(at, size)
            else:
                prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else ""
                stored = extended.get(b"GNU.sparse.name") or extended.get(b"path")
                name = _text(stored) if stored else f"{prefix}/{_text(header[:100])}"
                link = _text(extended.get(b"linkpath") or header[157:257])
                if kind == b"S" and header[482]:
                    at = self._after_sparse_map(at)
                sparse = any(key.startswith(b"GNU.sparse.") for key in extended)
                yield b"S" if sparse else kind, Member(_tidy(name), at, size), link
                extended = {}
            at += size + -size % _BLOCK
        if not closed:
            raise MalformedError(
                f"{self._name}: the archive is cut short at byte {self._size}, so later members are "
                "missing; copy or write it again"
            )

    def _pax_records(self, offset: int, size: int) -> dict[bytes, bytes]:
        body, at, records = self.read(offset, size), 0, {}
        while (found := _PAX_RECORD.match(body, at)) and found.end() < at + int(found[1]) <= size:
            at += int(found[1])
            records[found[2]] = body[found.end() : at - 1]
        if body[at:].strip(b"\0") or not re.fullmatch(rb"[0-9]{1,19}", records.get(b"size", b"0")):
            raise self._damaged(offset)
        return records

    def _after_sparse_map(self, at: int) -> int:
        while at + _BLOCK < self._size and self.read(at, _BLOCK)[504]:
            at += _BLOCK
        return at + _BLOCK

    def _damaged(self, at: int) -> MalformedError:
        return MalformedError(
            f"{self._name}: the tar header at byte {at} is damaged, so later members cannot be found; "
            "copy or write the archive again"
        )


def _is_header(block: bytes) -> bool:
    # The sum is taken with spaces in its own field.
    return len(block) == _BLOCK and _number(block[148:156]) == sum(block) - sum(block[148:156]) + 8 * 32


def _number(field: bytes) -> int:
    """Octal text, or GNU's binary form for large values; -1 if it is neither."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    try:
        return int(field.partition(b"\0")[0].strip() or b"0", 8)
    except ValueError:
        return -1


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")


def _tidy(name: str) -> str:
    """Without "./", a leading slash or "..", so that a name can never lead out of its shard."""
    return posixpath.normpath("/" + name).lstrip("/")
