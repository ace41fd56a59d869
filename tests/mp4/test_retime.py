"""Retiming changes when frames are shown, and never which."""

from fractions import Fraction

import numpy as np
import pytest

import sampletables as st
from tests.support import oracle
from tests.support.expected import expected_frames
from tests.support.presented import barcodes, case, findings, outline, sound, written

AWKWARD = [
    "av_control.mp4",
    "av_editlist_hides_head.mp4",
    "v_editlist_two_segments.mp4",
    "v_h264_open_gop.mp4",
    "v_hevc_starts_on_cra.mp4",
    "v_negative_ctts.mp4",
    "v_vfr_dropped_frames.mp4",
]


@pytest.mark.parametrize("name", AWKWARD)
def test_a_constant_rate_is_exact(name, tmp_path):
    out = written(st.mp4.retime(case(name), fps="30000/1001"), tmp_path)
    frames, times = expected_frames(name), oracle.frame_times(out)
    assert barcodes(out) == oracle.barcodes(out) == frames
    assert set(np.diff(times)) == {Fraction(1001, 30000)}
    assert st.open(out).video.frame_rate == Fraction(30000, 1001) and findings(out) == []


@pytest.mark.parametrize("name", [name for name in AWKWARD if "two_segments" not in name])
def test_timestamps_are_exact(name, tmp_path):
    frames = expected_frames(name)
    times = [Fraction(250 + n * n + 10 * n, 1000) for n in range(len(frames))]
    out = written(st.mp4.retime(case(name), timestamps=times), tmp_path)
    assert barcodes(out) == oracle.barcodes(out) == frames
    assert oracle.frame_times(out) == times and findings(out) == []


@pytest.mark.parametrize("track", [1, 2])
def test_a_new_timescale_presents_the_same(track, tmp_path):
    media = case("av_control.mp4")
    result = st.open(written(st.mp4.retime(media, timescale=96_000, track=track), tmp_path))
    assert result.track(track).timescale == 96_000 and outline(result) == outline(media)
    assert np.array_equal(sound(result), sound(media))


def test_an_offset_moves_one_track(tmp_path):
    media = case("av_control.mp4")
    late = written(st.mp4.retime(media, offset=0.5), tmp_path, "late.mp4")
    assert oracle.frame_times(late)[0] == st.open(late).video.start == 0.5 and st.open(late).audio.start == 0
    early = written(st.mp4.retime(media, offset=-0.25, track=2), tmp_path)
    np.testing.assert_allclose(sound(early), sound(media)[:, 12_000:], atol=0.002)
    np.testing.assert_allclose(oracle.audio_samples(early)[:, :9000], sound(early)[:, :9000], atol=0.002)
    assert barcodes(st.mp4.retime(media, offset=-1)) == list(range(25, 100))


def test_replaced_columns_are_written(tmp_path):
    media = case("v_control.mp4")
    sync = np.arange(100) == 0
    out = written(st.mp4.replace_columns(media, durations=1024, sync=sync), tmp_path)
    assert oracle.frame_times(out) == [Fraction(2 * n, 25) for n in range(100)]
    assert [packet[-1] for packet in oracle.packets(out)[1]] == sync.tolist()
    assert barcodes(out) == list(range(100))


@pytest.mark.parametrize(
    ("request_", "error", "reason"),
    [
        ({"fps": 0}, ValueError, "above 0"),
        ({"timestamps": [0, 1]}, ValueError, "100 frames, but there are 2 timestamps"),
        ({"timestamps": [0] * 100}, ValueError, "must rise"),
        ({"timescale": 10}, st.UnsupportedError, "too coarse"),
        ({"offset": -5}, ValueError, "leaves nothing"),
        ({"fps": 30, "track": 2}, st.UnsupportedError, "no video track with id 2"),
    ],
)
def test_impossible_requests_are_refused_with_the_reason(request_, error, reason):
    with pytest.raises(error, match=reason):
        st.mp4.retime(case("av_control.mp4"), **request_)


def test_an_inconsistent_column_is_refused():
    with pytest.raises(st.MalformedError, match="there are 100 samples"):
        st.mp4.replace_columns(case("v_control.mp4"), durations=[1, 2])
    with pytest.raises(st.MalformedError, match="no sync sample"):
        st.mp4.replace_columns(case("v_control.mp4"), sync=False)
