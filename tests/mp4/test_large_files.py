"""Offsets and durations past 32 bits, on sparse files."""

import dataclasses
from fractions import Fraction

import av
import numpy as np
import pytest

import sampletables as st
from tests.mp4.surgery import adding, body, box, change, moov_last, words
from tests.support.presented import barcodes, case, written


def test_moving_moov_forward_switches_to_co64_when_it_must(tmp_path):
    # A first track of filler puts the video's one chunk just below 2**32, where moov then pushes it past.
    data, filler = moov_last("v_control.mp4"), (2**32 - 100) // 4
    ftyp, media = box(b"ftyp", body(data, b"ftyp")), body(data, b"mdat")
    start = len(ftyp) + 16
    tables = {"stsz": (0, filler, 4), "stts": (0, 1, 4, 1), "stsc": (0, 1, 1, 4, 1), "stco": (0, 1, start)}
    first = change(
        box(b"trak", body(data, b"trak")),
        tkhd=lambda old: box(b"tkhd", old[:12], words(2), old[16:]),
        hdlr=box(b"hdlr", bytes(8), b"meta", bytes(13)),
        stsd=box(b"stsd", words(0, 1), box(b"fill", words(0, 1))),
        **dict.fromkeys(("edts", "ctts", "stss"), b""),
        **{kind: box(kind.encode(), words(*numbers)) for kind, numbers in tables.items()},
    )
    moov = change(box(b"moov", body(data, b"moov")), stco=box(b"stco", words(0, 1, start + 4 * filler)))
    with open(tmp_path / "in.mp4", "wb") as file:
        file.write(ftyp + words(1) + b"mdat" + (16 + 4 * filler + len(media)).to_bytes(8))
        file.seek(4 * filler, 1)
        file.write(media + change(moov, moov=adding(b"moov", first)))
    before = st.open(tmp_path / "in.mp4")
    out = written(before, tmp_path)
    assert before.video.table.offsets[0] < 2**32 <= st.open(out).video.table.offsets[0]
    with open(out, "rb") as file:
        head = file.read(8192)
    assert head.count(b"co64") == head.count(b"stco") == 1
    assert barcodes(out) == list(range(100))
    with av.open(str(out)) as container:
        container.streams[1].discard = av.stream.Discard.all
        assert sum(1 for _ in container.decode(video=0)) == 100


def test_long_durations_get_64_bit_headers(tmp_path):
    track = case("v_control.mp4").video
    table = track.table.replace(durations=2**28, composition_offsets=track.table.composition_offsets << 19)
    slow = dataclasses.replace(track, table=table, edits=[st.Edit(2**29, Fraction(100 * 2**28, 12_800))])
    out = written(st.Media([slow]), tmp_path)
    assert np.array_equal(st.open(out).video.table.pts, table.pts) and st.open(out).video.num_frames == 100
    with av.open(str(out)) as container:
        assert container.streams.video[0].duration == 100 * 2**28


def test_a_gap_too_long_for_64_bits_is_refused_and_not_shortened(tmp_path):
    track = case("v_control.mp4").video
    distant = dataclasses.replace(track, edits=[st.Edit(None, Fraction(2**60)), *track.edits])
    with pytest.raises(st.MalformedError, match="64 bits"):
        written(st.Media([distant]), tmp_path)
