"""The five spellings of a WAV file: their signatures, byte order and chunk headers."""

import struct
from functools import cache
from typing import Any, Literal, NamedTuple

from sampletables import fields

ALL_ONES_32 = 2**32 - 1
#: Most Wave64 ids are a four-character code followed by these bytes.
WAVE64_SUFFIX = bytes.fromhex("f3acd3118cd100c04f8edb8a")
WAVE64_RIFF = b"riff" + bytes.fromhex("2e91cf11a5d628db04c10000")
#: For reading: the sizes of the file and of `data`, the count of audio samples, and how many entries follow.
DS64 = struct.Struct("<QQQI")
DS64_ENTRY = struct.Struct("<4sQ")


class Form(NamedTuple):
    name: str
    byteorder: Literal["little", "big"] = "little"
    id_bytes: int = 4
    size_bytes: int = 4
    #: A chunk starts at a multiple of this.
    alignment: int = 2
    #: Wave64 sizes count the chunk's own header.
    counted_header_bytes: int = 0
    has_ds64: bool = False

    @property
    def order(self) -> str:
        """The byte order as `struct` spells it."""
        return "<" if self.byteorder == "little" else ">"

    @property
    def header_bytes(self) -> int:
        return self.id_bytes + self.size_bytes

    @property
    def first_chunk(self) -> int:
        return self.header_bytes + self.id_bytes

    @property
    def max_file_bytes(self) -> int:
        # All ones is no size: it means "unknown".
        return 2**63 if self.has_ds64 or self.size_bytes == 8 else ALL_ONES_32 - 1 + self.header_bytes

    @property
    def _all_ones(self) -> int:
        return (1 << 8 * self.size_bytes) - 1

    def file_header(self, file_bytes: int) -> bytes:
        """What comes before the first chunk."""
        if self.id_bytes == 16:
            return WAVE64_RIFF + self.number(file_bytes) + b"wave" + WAVE64_SUFFIX
        size = ALL_ONES_32 if self.has_ds64 else file_bytes - self.header_bytes
        return self.name.encode() + self.number(size) + b"WAVE"

    def data_size(self, body_bytes: int) -> bytes:
        """The size field of the `data` chunk."""
        return self.number(ALL_ONES_32 if self.has_ds64 else body_bytes + self.counted_header_bytes)

    def padding(self, body_bytes: int) -> bytes:
        return bytes(-body_bytes % self.alignment)

    def audio_padding(self, audio_bytes: int, is_last: bool) -> bytes:
        """libsndfile would read the padding at the end of a Wave64 file as audio, and writes none."""
        return b"" if is_last and self.id_bytes == 16 else self.padding(audio_bytes)

    def header(self, id: str, body_bytes: int, guid: bytes = b"") -> bytes:
        """A chunk's header. A size that does not fit is all ones."""
        return (guid or self.code(id)) + self.number(body_bytes + self.counted_header_bytes)

    def code(self, id: str) -> bytes:
        if len(id) != 4:
            raise ValueError(f"a chunk's id has four characters, unlike {id!r}")
        return (id.encode("latin-1") + WAVE64_SUFFIX)[: self.id_bytes]

    def number(self, value: int) -> bytes:
        """A size or count, as wide as this form's sizes."""
        return min(value, self._all_ones).to_bytes(self.size_bytes, self.byteorder)

    def chunk(self, id: str, body: bytes) -> bytes:
        return self.header(id, len(body)) + body + self.padding(len(body))

    def fact(self, num_samples: int) -> bytes:
        """The body of `fact`. A count that does not fit is all ones."""
        return self.build_fields("fact", num_samples=min(num_samples, self._all_ones))

    def ds64(self, file_bytes: int, audio_bytes: int, num_samples: int, num_entries: int = 0) -> bytes:
        """The body of `ds64`, up to its entries."""
        return self.build_fields(
            "ds64",
            riff_bytes=file_bytes - self.header_bytes,
            data_bytes=audio_bytes,
            num_samples=num_samples,
            num_entries=num_entries,
        )

    def build_fields(self, header: str, **values: Any) -> bytes:
        """The bytes of a header, from the values of the fields that `header_fields.py` lists for it."""
        return fields.build(_table(self, header), values)

    def parse_fields(self, header: str, body: bytes) -> tuple[fields.Values, bytes]:
        return fields.parse(_table(self, header), body)


@cache
def _table(form: Form, header: str) -> Any:
    from sampletables.wav.header_fields import fields_in  # Opening a file must not load construct.

    return fields_in(form.order, form.size_bytes)[header]


RIFF = Form("RIFF")
RIFX = Form("RIFX", "big")
RF64 = Form("RF64", has_ds64=True)
BW64 = Form("BW64", has_ds64=True)
WAVE64 = Form("Wave64", id_bytes=16, size_bytes=8, alignment=8, counted_header_bytes=24)

_BY_SIGNATURE = {form.name.encode(): form for form in (RIFF, RIFX, RF64, BW64)}


def form_of(head: bytes) -> Form | None:
    """The form of the file that starts with `head`, also if that ends inside the signature."""
    if head[:4] in _BY_SIGNATURE:
        return _BY_SIGNATURE[head[:4]] if b"WAVE".startswith(head[8:12]) else None
    is_wave64 = head[:4] == b"riff" and WAVE64_RIFF.startswith(head[:16]) and b"wave".startswith(head[24:28])
    return WAVE64 if is_wave64 else None
