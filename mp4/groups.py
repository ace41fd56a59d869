"""The two boxes of sample groups: `sgpd` describes the groups, and `sbgp` puts samples in them."""

import struct
from collections.abc import Iterable

import numpy as np

from sampletables.mp4.boxes import full_box
from sampletables.rows import Ints, starts_of

#: By grouping type: the descriptions, and the one (from 1) of samples that no `sbgp` covers.
Groups = dict[bytes, tuple[tuple[bytes, ...], int]]
#: In a fragment, group numbers above this count in the fragment's own `sgpd`.
FRAGMENT_LOCAL = 0x10000


def read_groups(bodies: Iterable[bytes]) -> Groups:
    """Raises ValueError or struct.error if a body is cut short."""
    groups = {}
    for body in bodies:
        version = body[0]
        *fields, count = struct.unpack_from(f">{min(version, 2) + 1}I", body, 8)
        at = 12 + 4 * len(fields)
        if count > len(body):
            raise ValueError("more groups than bytes")
        # Version 0 states no lengths; the groups that were defined for it all have a fixed one.
        length = fields[0] if fields else (len(body) - at) // max(count, 1)
        values = []
        for _ in range(count):
            size = length
            if version and not length:
                size, at = struct.unpack_from(">I", body, at)[0], at + 4
            values.append(body[at : at + size])
            at += size
        default = fields[1] if version >= 2 and fields[1] <= count else 0
        groups[body[4:8]] = (tuple(values), default)
    return groups


def read_sbgp(body: bytes, count: int) -> tuple[bytes, Ints]:
    """The grouping type with its parameter, if any, and the group of each of up to `count` samples."""
    at = 12 if body[0] else 8
    runs = np.frombuffer(body, ">u4", 2 * int.from_bytes(body[at : at + 4]), at + 4).astype(np.int64)
    return body[4:at], runs[1::2].repeat(np.diff(np.minimum(starts_of(runs[::2]), count)))


def build_sgpd(name: bytes, values: tuple[bytes, ...]) -> bytes:
    length = len(values[0]) if len(set(map(len, values))) == 1 else 0
    entries = values if length else (len(value).to_bytes(4) + value for value in values)
    return full_box(b"sgpd", 1, 0, name, struct.pack(">II", length, len(values)), *entries)
