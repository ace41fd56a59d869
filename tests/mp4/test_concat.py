"""Joins are gapless and do not drift, whatever the parts' timescales, delays and sizes."""

from fractions import Fraction

import av
import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline import AudioDecoder
from tests.support import oracle
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.expected import expected_frames
from tests.support.presented import barcodes, case, findings, sound, written

SECOND_HALVES = ["part_b_240x144.mp4", "part_b_no_bframes.mp4", "part_b_timescale_90000.mp4"]


@pytest.mark.parametrize("name", SECOND_HALVES)
@pytest.mark.parametrize("swapped", [False, True])
def test_unlike_halves_make_exactly_four_seconds(name, swapped, tmp_path):
    joined = st.mp4.concat([case("part_a_bframes.mp4"), case(name)][:: -1 if swapped else 1])
    out, wanted = written(joined, tmp_path), np.roll(range(100), 50 * swapped).tolist()
    assert barcodes(joined) == barcodes(out) == oracle.barcodes(out) == wanted
    assert oracle.frame_times(out) == [Fraction(n, 25) for n in range(100)]
    assert st.open(out).duration == 4 and findings(out) == []


def test_parts_that_start_late_leave_no_gap(tmp_path):
    late = st.open(written(st.mp4.retime(case("part_a_bframes.mp4"), offset=3600), tmp_path, "late.mp4"))
    out = written(st.mp4.concat([late, late]), tmp_path)
    assert oracle.frame_times(out) == [Fraction(n, 25) for n in range(100)]


def test_priming_and_padding_stay_hidden_at_every_join(tmp_path):
    part = case("av_control.mp4")
    out = written(st.mp4.concat([part] * 3), tmp_path)
    assert st.open(out).audio.num_samples == 576_000
    np.testing.assert_allclose(sound(out), np.tile(sound(part), 3), atol=0.002)
    assert oracle.barcodes(out) == 3 * list(range(100)) and findings(out) == []


def test_a_hundred_joins_do_not_drift(tmp_path):
    specs = VideoSpec(frames=7, rate=Fraction(30000, 1001)), AudioSpec(samples=10_000, rate=44_100)
    part = st.open(encode(tmp_path / "part.mp4", *specs, movie_timescale="44100"))
    joined = st.open(written(st.mp4.concat([part] * 100), tmp_path))
    assert joined.video.num_frames == 700 and joined.video.frames.time_of(693) == 99 * part.duration
    last = AudioDecoder(joined).get_samples_played_in_range(99 * part.duration, 100 * part.duration).data
    np.testing.assert_allclose(last, sound(part), atol=0.002)


@pytest.mark.parametrize("name", ["av_control.mp4", "v_hevc_open_gop.mp4", "v_h264_open_gop.mp4"])
def test_trimmed_parts_join(name, tmp_path):
    media = case(name)
    joined = st.mp4.concat([st.mp4.trim(media, 2.2, 3.12), st.mp4.trim(media, 0.28, 0.6)])
    out, wanted = written(joined, tmp_path), [*range(55, 78), *range(7, 15)]
    assert barcodes(joined) == barcodes(out) == oracle.barcodes(out) == wanted
    assert oracle.frame_times(out) == [Fraction(n, 25) for n in range(len(wanted))]
    assert findings(out) == []


@pytest.mark.parametrize("stop", range(36, 44))
def test_no_frame_lasts_so_long_that_ffmpeg_would_repeat_it(stop, tmp_path):
    media = case("av_control.mp4")
    parts = [st.mp4.trim(media, first / 25, last / 25) for first, last in ((33, 63), (7, stop), (55, 75))]
    with av.open(str(written(st.mp4.concat(parts), tmp_path))) as container:
        assert max(frame.duration * frame.time_base for frame in container.decode(video=0)) == Fraction(1, 25)


def test_h264_that_starts_in_an_open_gop_cannot_follow_another_part():
    media = case("v_h264_open_gop.mp4")
    with pytest.raises(st.UnsupportedError, match="open-GOP keyframe"):
        st.mp4.concat([media, st.mp4.trim(media, 2.2, 3.1)])


def test_hevc_that_starts_in_an_open_gop_joins(tmp_path):
    media = case("v_hevc_open_gop.mp4")
    joined = st.mp4.concat([st.mp4.trim(media, 0.28, 0.6), st.mp4.trim(media, 2.2, 3.1)])
    out, wanted = written(joined, tmp_path), [*range(7, 15), *range(55, 78)]
    assert "broken link" in joined.notes[0]
    assert barcodes(joined) == barcodes(out) == oracle.barcodes(out) == wanted


@pytest.mark.parametrize(
    "name",
    [
        "av_editlist_hides_head.mp4",
        "av_fragmented.mp4",
        "av_timecode_track.mov",
        "av_video_starts_late.mp4",
        "v_editlist_two_segments.mp4",
        "v_hevc_starts_on_cra.mp4",
        "v_negative_ctts.mp4",
        "v_vfr_dropped_frames.mp4",
    ],
)
def test_an_awkward_file_joins_to_itself(name, tmp_path):
    out = written(st.mp4.concat([case(name)] * 2), tmp_path)
    assert barcodes(out) == oracle.barcodes(out) == 2 * expected_frames(name)
    length = case(name).duration - min(track.start for track in case(name).tracks)
    assert abs(st.open(out).duration - 2 * length) < 1e-4 and findings(out) == []


@pytest.mark.parametrize("name", ["a_aac_no_editlist.m4a", "a_opus_preskip.mp4", "a_pcm_in_mov.mov"])
def test_sound_joins_to_itself(name, tmp_path):
    out = written(st.mp4.concat([case(name)] * 2), tmp_path)
    np.testing.assert_allclose(sound(out), np.tile(sound(case(name)), 2), atol=0.002)


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ("v_control.mp4", "v_hevc_open_gop.mp4", "its codec is hevc, not h264"),
        ("v_control.mp4", "v_rotate_90.mp4", "its orientation is"),
        ("v_control.mp4", "av_control.mp4", "its tracks are audio, video, not video"),
    ],
)
def test_parts_that_cannot_be_joined_are_refused_with_the_difference(first, second, difference):
    with pytest.raises(st.UnsupportedError, match=f"{second}.* cannot be joined to .*{first}: {difference}"):
        st.mp4.concat([case(first), case(second)])


def test_another_sample_rate_is_refused(tmp_path):
    other = st.open(encode(tmp_path / "other.m4a", AudioSpec(samples=4000, rate=48_000)))
    with pytest.raises(st.UnsupportedError, match="sample rate is 48000, not 44100"):
        st.mp4.concat([case("a_aac_priming_editlist.m4a"), other])
