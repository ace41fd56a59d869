"""Cue points, their labels and regions, and sampler loops: read from chunks, moved, and put back."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from sampletables.media import Metadata
from sampletables.wav.container import with_body
from sampletables.wav.forms import ALL_ONES_32, RIFF, RIFX, Form

_CUE, _LOOP, _PLAY = "II4sIII", "6I", "3I"
_SAMPLER_HEAD_BYTES = 28


class Cue(NamedTuple):
    id: int
    sample: int
    #: The second place in the entry. None where it repeats `sample`; else it is 0 or a play order.
    position: int | None


class CueLabel(NamedTuple):
    """A child of the `adtl` list. `length` is that of an `ltxt` region, in audio samples."""

    kind: str
    cue_id: int
    length: int | None
    rest: bytes


class SamplerLoop(NamedTuple):
    cue_id: int
    type: int
    first: int
    #: The last sample played, not the one after it.
    last: int
    fraction: int
    repeats: int


class Play(NamedTuple):
    cue_id: int
    length: int
    repeats: int


@dataclass
class Markers:
    form: Form
    cues: list[Cue] = field(default_factory=list)
    labels: list[CueLabel] = field(default_factory=list)
    loops: list[SamplerLoop] = field(default_factory=list)
    playlist: list[Play] = field(default_factory=list)

    def cut(self, start: int, stop: int, total: int) -> "Markers":
        """Those from `start` to `stop`, moved to 0. A region is clipped; a loop is kept only whole."""
        lengths = {label.cue_id: label.length for label in self.labels if label.length}
        cues, clipped = [], {}
        for cue in self.cues:
            first, end = max(cue.sample, start), min(cue.sample + lengths.get(cue.id, 0), stop)
            if first < end or start <= cue.sample < stop or cue.sample == stop == total:
                cues.append(cue._replace(sample=first - start))
                clipped[cue.id] = end - first
        gone = {cue.id for cue in self.cues} - clipped.keys()
        places = {cue.id: cue.sample for cue in self.cues}
        return Markers(
            self.form,
            cues,
            [
                label._replace(length=label.length and clipped.get(label.cue_id, label.length))
                for label in self.labels
                if label.cue_id not in gone
            ],
            [
                loop._replace(first=loop.first - start, last=loop.last - start)
                for loop in self.loops
                # Some writers end a loop over the whole file one sample late.
                if start <= loop.first <= loop.last < stop + (stop == total)
            ],
            [play for play in self.playlist if start <= places.get(play.cue_id, -1) <= stop - play.length],
        )

    def extend(self, other: "Markers", shift: int, used: set[int]) -> None:
        """Add `other`, `shift` audio samples later. Its ids that are among `used` get new numbers."""
        own = other.ids()
        free = (id for id in count(len(used) + 1) if id not in used and id not in own)
        new = {id: next(free) if id in used else id for id in sorted(own)}
        used.update(new.values())
        room = ALL_ONES_32 - shift
        cues = [cue for cue in other.cues if cue.sample <= room]
        gone = {cue.id for cue in other.cues} - {cue.id for cue in cues}
        self.cues += [cue._replace(id=new[cue.id], sample=cue.sample + shift) for cue in cues]
        self.labels += [x._replace(cue_id=new[x.cue_id]) for x in other.labels if x.cue_id not in gone]
        self.playlist += [x._replace(cue_id=new[x.cue_id]) for x in other.playlist if x.cue_id not in gone]
        self.loops += [
            loop._replace(cue_id=new[loop.cue_id], first=loop.first + shift, last=loop.last + shift)
            for loop in other.loops
            if max(loop.first, loop.last) <= room
        ]

    def ids(self) -> set[int]:
        users: list[CueLabel | SamplerLoop | Play] = [*self.labels, *self.loops, *self.playlist]
        return {cue.id for cue in self.cues} | {user.cue_id for user in users}


def marker_kind(chunk: Metadata, form: Form) -> str | None:
    """Which of the chunks that hold markers this is, if any."""
    if chunk.id in ("cue ", "plst") or (chunk.id == "smpl" and chunk.size >= _SAMPLER_HEAD_BYTES + 8):
        return chunk.id
    is_list = chunk.id in ("LIST", "list") and chunk.size >= 4 and form.id_bytes == 4
    return "adtl" if is_list and chunk.source.read(chunk.offset, 4) == b"adtl" else None


def read_markers(metadata: Sequence[Metadata], form: Form) -> Markers:
    markers = Markers(form)
    for chunk in metadata:
        match marker_kind(chunk, form):
            case "cue ":
                for id, position, _, _, block, offset in _entries(chunk.data, 0, 4, form.order + _CUE):
                    # With a block start, the offset may count from that block and not from the file's start.
                    sample = max(position, offset) if block else offset
                    markers.cues.append(Cue(id, sample, None if position == sample else position))
            case "plst":
                markers.playlist += map(Play._make, _entries(chunk.data, 0, 4, form.order + _PLAY))
            case "smpl":
                at = _SAMPLER_HEAD_BYTES
                markers.loops += map(SamplerLoop._make, _entries(chunk.data, at, at + 8, form.order + _LOOP))
            case "adtl":
                markers.labels += _read_labels(chunk.data, form)
    return markers


def _entries(body: bytes, count_at: int, start: int, layout: str) -> list[tuple[int, ...]]:
    """As many entries as the count says and the body holds."""
    size = struct.calcsize(layout)
    if len(body) < start:
        return []
    (stated,) = struct.unpack_from(layout[0] + "I", body, count_at)
    return list(
        struct.iter_unpack(layout, body[start : start + min(stated, (len(body) - start) // size) * size])
    )


def _read_labels(body: bytes, form: Form) -> Iterator[CueLabel]:
    at = 4
    while at + 12 <= len(body):
        code, size, cue_id = struct.unpack_from(form.order + "4sII", body, at)
        rest, length = body[at + 12 : at + 8 + size], None
        if code == b"ltxt" and len(rest) >= 4:
            rest, length = rest[4:], int.from_bytes(rest[:4], form.byteorder)
        if size >= 4:
            yield CueLabel(code.decode("latin-1"), cue_id, length, rest)
        at += 8 + size
        if size % 2 and not body[at : at + 1].isalpha():
            at += 1


def store_markers(metadata: Sequence[Metadata], markers: Markers) -> tuple[Metadata, ...]:
    """`metadata` with `markers` in the first chunk of each kind, and no other of that kind."""
    stored, seen = [], set()
    for chunk in metadata:
        kind = marker_kind(chunk, markers.form)
        if kind is None:
            stored.append(chunk)
        elif kind not in seen:
            stored.append(with_body(chunk, _body(kind, chunk, markers)))
        seen.add(kind)
    return tuple(stored)


def _body(kind: str, chunk: Metadata, markers: Markers) -> bytes:
    form = RIFX if markers.form == RIFX else RIFF  # The fields have 32 bits in every form.
    if kind == "smpl":
        return _sampler_body(chunk.data, markers.loops, form)
    if kind == "adtl":
        entries = [
            form.chunk(id, form.number(cue_id) + (b"" if length is None else form.number(length)) + rest)
            for id, cue_id, length, rest in markers.labels
        ]
    elif kind == "plst":
        entries = [struct.pack(form.order + _PLAY, *play) for play in markers.playlist]
    else:
        entries = [
            struct.pack(form.order + _CUE, id, at if position is None else position, b"data", 0, 0, at)
            for id, at, position in markers.cues
        ]
    head = b"adtl" if kind == "adtl" else form.number(len(entries))
    return head + b"".join(entries)


def _sampler_body(old: bytes, loops: list[SamplerLoop], form: Form) -> bytes:
    """The pitch before the loops and the sampler's own data after them stay as they are."""
    at, layout = _SAMPLER_HEAD_BYTES, form.order + _LOOP
    end = at + 8 + len(_entries(old, at, at + 8, layout)) * struct.calcsize(layout)
    packed = b"".join(struct.pack(layout, *loop) for loop in loops)
    return old[:at] + form.number(len(loops)) + old[at + 4 : at + 8] + packed + old[end:]
