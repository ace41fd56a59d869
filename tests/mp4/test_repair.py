"""Repair mends what the file's content can tell, and says what it did."""

import dataclasses

import numpy as np
import pytest

import sampletables as st
from tests.support import oracle
from tests.support.encode import VideoSpec, encode
from tests.support.expected import CASE_FACTS, cases_with, expected_frames
from tests.support.paths import CASES
from tests.support.presented import barcodes, case, findings, outline, written


def patched(name, kind, at, value):
    """The case with 4 bytes of its first `kind` box replaced; `at` counts from the start of the body."""
    data = bytearray((CASES / name).read_bytes())
    start = data.index(kind, data.index(b"moov")) + 4 + at
    data[start : start + 4] = value.to_bytes(4)
    return bytes(data)


@pytest.mark.parametrize("name", [name for name in cases_with("damage") if name in cases_with("frames")])
def test_each_damage_is_mended(name, tmp_path):
    assert findings(CASES / name)
    mended = st.mp4.repair(st.open_damaged(CASES / name))
    out = written(mended, tmp_path)
    assert mended.notes and not mended.problems and findings(out) == []
    assert oracle.barcodes(out) == barcodes(out) == expected_frames(name)
    if "samples" in CASE_FACTS[name]:
        assert st.open(out).audio.num_samples == CASE_FACTS[name]["samples"]


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4", "mpeg2video"])
def test_lost_stss_and_ctts_are_rebuilt_as_the_encoder_made_them(codec, tmp_path):
    options = {"bf": "2", "g": "12"} if codec.startswith("mpeg") else None
    media = st.open(encode(tmp_path / "in.mp4", VideoSpec(codec, options=options)))
    table = media.video.table
    stripped = dataclasses.replace(
        media.video, table=table.replace(sync=True, composition_offsets=0), edits=()
    )
    mended = st.mp4.repair(st.open(written(st.Media([stripped]), tmp_path, "stripped.mp4")))
    out = written(mended, tmp_path)
    assert np.array_equal(mended.video.table.pts.argsort(), table.pts.argsort())
    assert np.array_equal(mended.video.table.sync, table.sync)
    assert oracle.barcodes(out) == barcodes(out) == list(range(50)) and findings(out) == []


@pytest.mark.parametrize(("kind", "at"), [(b"mvhd", 16), (b"tkhd", 20), (b"mdhd", 16)])
def test_header_durations_are_corrected(kind, at, tmp_path):
    data = patched("av_control.mp4", kind, at, 9_000_000)
    assert findings(data) == ["header-duration"]
    mended = st.mp4.repair(st.open(data))
    assert kind.decode() in mended.notes[0] and findings(written(mended, tmp_path)) == []


def test_tables_that_disagree_open_only_for_repair(tmp_path):
    data = patched("av_control.mp4", b"stts", 8, 70)
    with pytest.raises(st.MalformedError, match=r"stsz lists 100 samples but stts times 70.*repair"):
        st.open(data)
    assert oracle.barcodes(written(st.mp4.repair(st.open_damaged(data)), tmp_path)) == list(range(100))


@pytest.mark.parametrize("name", ["av_fragmented.mp4", "a_pcm_in_mov.mov", "v_hevc_open_gop.mp4"])
@pytest.mark.parametrize("share", [0.41, 0.8])
def test_a_file_cut_anywhere_is_mended_to_what_it_presented(name, share, tmp_path):
    options = {"fragment_seconds": 1} if "fragmented" in name else {}
    data = written(case(name), tmp_path, "whole.mp4", **options).read_bytes()
    media = st.open(data[: int(share * len(data))])
    assert {problem.code for problem in media.problems} == {"truncated"}
    out = written(st.mp4.repair(media), tmp_path)
    assert outline(st.open(out)) == outline(media) and findings(out) == []
    assert not media.video or oracle.barcodes(out) == barcodes(media)


def test_a_sound_file_is_left_as_it_is():
    mended = st.mp4.repair(case("av_control.mp4"))
    assert mended.notes == () and outline(mended) == outline(case("av_control.mp4"))
