"""What cameras' own tools and FFmpeg need of an edited file, and what a killed recording leaves."""

import struct
from fractions import Fraction

import numpy as np
import pytest

import sampletables as st
from tests.mp4 import cameras
from tests.mp4.breaking import top_level
from tests.mp4.surgery import adding, body, box, change, moov_last, split
from tests.support import oracle
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.paths import CASES
from tests.support.presented import barcodes, case, findings, sound, written


@pytest.fixture
def gopro(tmp_path):
    return st.open(cameras.like_gopro(CASES / "av_control.mp4", tmp_path / "gopro.mp4"))


def stated_durations(path):
    """Each track's, from `mdhd`. GoPro's parser gives up on a file in which one is 0."""
    traks = [inner for kind, inner in split(body(path.read_bytes(), b"moov")) if kind == b"trak"]
    return [struct.unpack_from(">16xI", body(trak, b"mdhd"))[0] for trak in traks]


def test_a_rewrite_keeps_the_stated_duration_of_a_track_whose_samples_last_no_time(gopro, tmp_path):
    out = written(gopro, tmp_path)
    assert stated_durations(out)[3] == 4000 and len(st.open(out).track(4).table) == len(gopro.track(4).table)


def test_a_cut_or_a_join_leaves_that_track_out_and_says_so(gopro, tmp_path):
    for edited in (st.mp4.trim(gopro, 1, 3), st.mp4.concat([gopro, gopro])):
        assert sum("left out track 4 (fdsc)" in note for note in edited.notes) == 1
        durations = stated_durations(written(edited, tmp_path))
        assert len(durations) == 3 and all(durations)


@pytest.mark.parametrize("portable", [False, True])
def test_telemetry_keeps_its_own_durations_and_an_edit_places_it(portable, gopro, tmp_path):
    track = st.open(written(st.mp4.trim(gopro, 1.32, 3.2, portable=portable), tmp_path)).track(3)
    assert track.table.durations.tolist() == [cameras.PAYLOAD_TICKS] * 3
    assert track.edits == (st.Edit(1320 - cameras.PAYLOAD_TICKS, Fraction("1.88")),)


def test_a_portable_join_starts_each_payload_on_time_and_says_which_it_shortens(gopro, tmp_path):
    joined = st.mp4.concat([st.mp4.trim(gopro, 0, 1.2), st.mp4.trim(gopro, 2.4, 4)], portable=True)
    assert st.open(written(joined, tmp_path)).track(3).table.dts.tolist() == [0, 1001, 1200, 1803]
    assert any("samples at the joins are shortened" in note for note in joined.notes)


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s24be"])
def test_fragments_hold_pcm_in_packets(codec, tmp_path):
    source = encode(tmp_path / "in.mov", VideoSpec(), AudioSpec(codec, 96_001, layout="stereo"))
    out = written(st.open(source), tmp_path, fragment_seconds=0.5)
    again = written(st.mp4.trim(st.open(out), 0.3), tmp_path, "again.mov")
    assert len(oracle.packets(out)[2]) < 130 and findings(out) == findings(again) == []
    assert np.array_equal(oracle.audio_samples(out), sound(source)) and np.array_equal(
        sound(out), sound(source)
    )
    assert np.array_equal(sound(again), sound(source)[:, 14_400:])
    assert np.array_equal(oracle.audio_samples(written(st.open(out), tmp_path, "flat.mov")), sound(source))


@pytest.fixture
def fragmented(tmp_path):
    """The file's bytes, and where each fragment's header and its media start."""
    data = written(case("av_control.mp4"), tmp_path, fragment_seconds=1).read_bytes()
    return data, [start for kind, start, _ in top_level(data) if kind in (b"moof", b"mdat")]


@pytest.mark.parametrize(
    ("box_number", "within"), [(6, 0), (6, 6), (6, 40), (6, 200), (7, 0), (7, 8), (7, 3000), (5, 900)]
)
@pytest.mark.parametrize("spare", [0, 70_000])
def test_the_zeros_that_a_killed_recording_ends_in_are_found_and_cut(
    box_number, within, spare, fragmented, tmp_path
):
    data, starts = fragmented
    stop = starts[box_number] + within
    killed, cut = (
        data[:stop].ljust(len(data) + spare, b"\0"),
        data[: stop if box_number % 2 else starts[box_number]],
    )
    assert "zero-filled" in findings(killed)
    mended = st.mp4.repair(st.open_damaged(killed))
    out = written(mended, tmp_path)
    assert oracle.barcodes(out) == barcodes(st.mp4.repair(st.open_damaged(cut))) and findings(out) == []
    assert "zeros" in "".join(mended.notes) and out.stat().st_size < stop + 4000


def test_a_download_that_was_given_its_size_in_advance_is_cut_too(tmp_path):
    data = written(case("av_control.mp4"), tmp_path).read_bytes()
    out = written(st.mp4.repair(st.open(data[:40_000].ljust(len(data), b"\0"))), tmp_path)
    assert oracle.barcodes(out) == barcodes(data[:40_000]) and findings(out) == []


def test_silence_at_the_end_of_pcm_is_no_fault(tmp_path):
    spec = AudioSpec("pcm_s16le", 200_000)
    spec.signal = lambda: np.zeros((1, spec.samples), np.float32)
    assert findings(written(st.open(encode(tmp_path / "in.mov", VideoSpec(), spec)), tmp_path)) == []


def test_a_missing_fragment_is_a_finding_that_repair_cannot_mend(fragmented):
    data, starts = fragmented
    holed = st.open(data[: starts[2]] + data[starts[4] :])
    assert (
        findings(data) == [] and [each.code for each in st.mp4.repair(holed).problems] == ["fragment-gap"] * 2
    )
    assert "no fragment holds 1 s to 2 s" in holed.problems[0].message


def test_a_join_of_hdr_and_sdr_says_so(tmp_path):
    hdr = st.open(encode(tmp_path / "hdr.mp4", VideoSpec(attributes={"color_trc": 16})))
    sdr = st.open(encode(tmp_path / "sdr.mp4", VideoSpec()))
    assert "hdr.mp4: track 1 is HDR (PQ), but the first part is SDR" in st.mp4.concat([sdr, hdr]).notes[0]
    assert st.mp4.concat([hdr, hdr]).notes == ()


def with_projection(stsd):
    entry = stsd[8:]
    return box(b"stsd", stsd[:8], box(entry[4:8], entry[8:], box(b"sv3d", box(b"proj"))))


@pytest.mark.parametrize(
    "changes",
    [
        {"stsd": with_projection},
        {"trak": adding(b"trak", box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd")))},
    ],
)
def test_a_join_of_spherical_and_flat_says_so(changes):
    sphere = st.open(change(moov_last("v_control.mp4"), **changes))
    assert (
        "is flat, but the first part is spherical" in st.mp4.concat([sphere, case("v_control.mp4")]).notes[0]
    )
