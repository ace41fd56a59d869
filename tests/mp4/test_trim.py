"""Trimming is exact to the frame and the audio sample, for us and for FFmpeg."""

from fractions import Fraction

import av
import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline import AudioDecoder, VideoDecoder
from tests.support import oracle
from tests.support.expected import cases_with, corpus_mp4s, expected_frames
from tests.support.paths import CASES, CORPUS
from tests.support.presented import barcodes, case, findings, sound, written

DAMAGED = cases_with("damage")
VIDEOS = [name for name in cases_with("frames") if name not in DAMAGED and not name.startswith("part")]
SOUNDS = [
    name for name in cases_with("samples") if name[0] == "a" and name not in DAMAGED and "pns" not in name
]


def test_the_range_has_exactly_its_frames_and_samples(tmp_path):
    media = case("av_control.mp4")
    out = written(st.mp4.trim(media, 1.32, 2.52), tmp_path)
    assert oracle.barcodes(out) == barcodes(out) == list(range(33, 63))
    assert oracle.frame_times(out) == [Fraction(n, 25) for n in range(30)]
    wanted = sound(media)[:, 63_360:120_960]
    assert st.open(out).audio.num_samples == 57_600
    np.testing.assert_allclose(sound(out), wanted, atol=0.002)
    np.testing.assert_allclose(oracle.audio_samples(out)[:, :57_600], wanted, atol=0.002)
    assert findings(out) == []


def test_only_the_needed_samples_are_kept():
    media = case("av_control.mp4")
    cut, table = st.mp4.trim(media, 1.32, 2.52), media.video.table
    shown = media.video.frames.samples[33:63]
    assert len(cut.video.table) == shown.max() + 1 - table.needed_for(int(shown.min())).start
    assert len(cut.audio.table) <= 57_600 / 1024 + 3


@pytest.mark.parametrize("name", VIDEOS)
@pytest.mark.parametrize("shares", [(0, 0.3), (0.23, 0.52), (0.49, 1)])
def test_every_kind_of_video_trims_to_the_frame(name, shares, tmp_path):
    media, frames = case(name), expected_frames(name)
    first, stop = (int(share * (len(frames) - 1)) for share in shares)
    cut = st.mp4.trim(media, media.video.frames.time_of(first), media.video.frames.time_of(stop))
    out = written(cut, tmp_path)
    assert barcodes(cut) == barcodes(out) == oracle.barcodes(out) == frames[first:stop]
    assert np.array_equal(VideoDecoder(out)[0], VideoDecoder(media)[first])
    assert findings(out) == []


@pytest.mark.parametrize("name", SOUNDS)
def test_every_kind_of_sound_trims_to_the_sample(name, tmp_path):
    media = case(name)
    wanted = AudioDecoder(media).get_samples_played_in_range(0.777, 1.9).data
    out = written(st.mp4.trim(media, 0.777, 1.9), tmp_path)
    np.testing.assert_allclose(sound(out), wanted, atol=0.002)
    assert findings(out) == []


@pytest.mark.parametrize("name", ["av_control.mp4", "v_h264_open_gop.mp4", "v_hevc_open_gop.mp4"])
def test_a_trimmed_file_trims_again(name, tmp_path):
    once = written(st.mp4.trim(case(name), 0.52, 3.4), tmp_path, "once.mp4")
    twice = written(st.mp4.trim(st.open(once), 0.8, 2), tmp_path)
    assert oracle.barcodes(twice) == barcodes(twice) == list(range(33, 63))


@pytest.mark.parametrize("name", [name for name in VIDEOS if "two_segments" not in name])
def test_a_keyframe_cut_hides_no_frame(name, tmp_path):
    media, frames = case(name), expected_frames(name)
    times = [media.video.frames.time_of(int(share * len(frames))) for share in (0.45, 0.6)]
    cut = st.mp4.trim(media, *times, keyframes=True)
    out, shown = written(cut, tmp_path), barcodes(cut)
    first = frames.index(shown[0])
    assert shown == frames[first : first + len(shown)] == oracle.barcodes(out)
    assert {frames[int(0.45 * len(frames))], frames[int(0.6 * len(frames)) - 1]} <= set(shown)
    assert len(cut.video.table) == len(shown)
    assert cut.notes[0].startswith(f"cut from {float(media.video.frames.time_of(first)):.6g} s to ")
    assert findings(out) == []


def test_a_timecode_track_is_advanced(tmp_path):
    def frame_number(path):
        with av.open(str(path)) as container:
            hours, minutes, seconds, frames = map(
                int, container.streams.video[0].metadata["timecode"].split(":")
            )
        return 25 * (3600 * hours + 60 * minutes + seconds) + frames

    out = written(st.mp4.trim(case("av_timecode_track.mov"), 1.32, 2.52), tmp_path, "out.mov")
    assert frame_number(out) == frame_number(CASES / "av_timecode_track.mov") + 33
    assert [track.duration for track in st.open(out).tracks] == [Fraction(6, 5)] * 3


def test_a_track_that_starts_late_stays_late(tmp_path):
    media = case("av_video_starts_late.mp4")
    cut = st.open(written(st.mp4.trim(media, 0.2, 2), tmp_path))
    assert (cut.video.start, cut.audio.start) == (media.video.start - Fraction(1, 5), 0)


@pytest.mark.parametrize(("start", "end"), [(2, 1), (1, 1), (-1, 1), (4, 5)])
def test_an_empty_range_is_refused(start, end):
    with pytest.raises(ValueError, match="the file lasts 4 s"):
        st.mp4.trim(case("av_control.mp4"), start, end)


def decodable(decoder, media, track):
    try:
        return decoder(media, track=track.id)
    except st.UnsupportedError:
        return None


@pytest.mark.parametrize("name", corpus_mp4s(clear_only=True))
def test_corpus_files_trim_to_what_they_showed(name, tmp_path):
    media = st.open(CORPUS / name)
    if "frag_eac3_sidx" in name or not media.duration:
        with pytest.raises((st.DecodeError, ValueError)):
            st.mp4.trim(media, 0.1)
        return
    start = media.duration * Fraction(37, 100)
    end = start + min(media.duration / 3, Fraction(1, 2))
    cut = st.open(written(st.mp4.trim(media, start, end), tmp_path))
    for track in media.tracks:
        if track.kind == "video":
            wanted = track.frames.starting_in(start, end)
            assert cut.track(track.id).num_frames == len(wanted)
            if wanted and (before := decodable(VideoDecoder, media, track)):
                assert np.array_equal(VideoDecoder(cut, track=track.id)[0], before[wanted[0]])
        if track.kind == "audio" and (before := decodable(AudioDecoder, media, track)):
            wanted = before.get_samples_played_in_range(start, end).data
            found = AudioDecoder(cut, track=track.id).get_all_samples().data
            # AAC's substituted noise differs between any two starts, and AMR's state never quite settles.
            np.testing.assert_allclose(
                found, wanted, atol=0.05 if track.codec in ("aac", "amr_nb") else 0.002
            )
