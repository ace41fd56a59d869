"""Indices and seconds may be numpy values or tensors, and mean what the same plain numbers do."""

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline import AudioDecoder, VideoDecoder
from tests.support.encode import VideoSpec
from tests.support.paths import CASES
from tests.support.signals import read_barcode, read_barcodes

CONTROL = CASES / "av_control.mp4"


@pytest.fixture(params=["numpy scalars", "numpy arrays", "torch"])
def array(request):
    """`array(values, dtype)` in one of the libraries."""
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        return lambda values, dtype: torch.tensor(values, dtype=getattr(torch, dtype))
    return np.array if request.param == "numpy arrays" else lambda values, dtype: np.array(values, dtype)[()]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_seconds_mean_what_was_typed(array, dtype):
    # As a float32, 1.32 lies just after the start of frame 33, and 2.52 just before that of frame 63.
    start, stop, video = array(1.32, dtype), array(2.52, dtype), VideoDecoder(CONTROL)
    assert read_barcodes(video.get_frames_played_at(array([2.52, 0, 1.32], dtype)).data) == [63, 0, 33]
    assert read_barcode(video.get_frame_played_at(stop).data) == 63
    assert read_barcodes(video.get_frames_played_in_range(start, stop).data) == list(range(33, 63))
    assert len(video.get_frames_played_in_range(array(3, "int64"), array(np.inf, dtype))) == 25
    sound = AudioDecoder(CONTROL).get_samples_played_in_range(start, stop)
    assert (sound.pts_seconds, sound.data.shape[1]) == (1.32, 57_600)
    assert st.mp4.trim(st.open(CONTROL), start, stop).duration * 10 == 12


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_frame_s_own_time_finds_it_at_any_precision(array, dtype, encoded):
    late = st.mp4.retime(st.open(encoded("a.mp4", VideoSpec(rate=30))), offset="7/30")
    video = VideoDecoder(late)
    times = array([(7 + frame) / 30 for frame in range(50)], dtype)
    assert read_barcodes(video.get_frames_played_at(times).data) == list(range(50))


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_indices_work_as_plain_ones(array, dtype):
    video, audio = VideoDecoder(CONTROL), AudioDecoder(CONTROL)
    two, nine = array(2, dtype), array(9, dtype)
    assert read_barcode(video[nine]) == read_barcode(video.get_frame_at(nine).data) == 9
    frames = video.get_frames_at(array([9, 2, 70], dtype))
    assert read_barcodes(frames.data) == [9, 2, 70] and read_barcode(frames[two].data) == 70
    assert read_barcodes(video[two:nine:two]) == [2, 4, 6, 8]
    assert read_barcodes(video.get_frames_in_range(two, nine, two).data) == [2, 4, 6, 8]
    assert np.array_equal(audio.get_samples(two, nine).data, audio.get_samples(2, 9).data)


def test_a_mask_is_not_taken_for_indices(array):
    with pytest.raises(TypeError, match="not a mask"):
        VideoDecoder(CONTROL).get_frames_at(array([True, False], "bool"))
