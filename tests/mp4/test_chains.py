"""Any chain of edits presents what a simple model of frame numbers and audio samples says."""

import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as some

import sampletables as st
from tests.support import oracle
from tests.support.presented import barcodes, case, findings, sound, written

SAMPLES_PER_FRAME = 48_000 // 25


def apply_edits(data, media, folder):
    """Draw edits and return the result, with the source frames that it must show."""
    frames = list(range(100))
    for step in range(data.draw(some.integers(1, 5))):
        edit = data.draw(some.sampled_from(["trim", "trim", "concat", "timescale", "repair", "write"]))
        first = data.draw(some.integers(0, len(frames) - 1))
        stop = data.draw(some.integers(first + 1, min(first + 60, len(frames))))
        part = st.mp4.trim(media, Fraction(first, 25), Fraction(stop, 25))
        if edit == "trim":
            media, frames = part, frames[first:stop]
        elif edit == "concat":
            order = data.draw(some.sampled_from([1, -1]))
            media = st.mp4.concat([media, part][::order])
            frames = [number for numbers in [frames, frames[first:stop]][::order] for number in numbers]
        elif edit == "timescale":
            media = st.mp4.retime(media, timescale=data.draw(some.sampled_from([25, 600, 90_000])))
        elif edit == "repair":
            media = st.mp4.repair(media)
        else:
            media = st.open(written(media, folder, f"{step}.mp4"))
    return media, frames


@settings(max_examples=60, phases=[Phase.generate])
@given(some.data(), some.sampled_from(["av_control.mp4", "v_hevc_open_gop.mp4", "v_negative_ctts.mp4"]))
def test_a_chain_of_edits_presents_what_the_model_says(data, name):
    with tempfile.TemporaryDirectory() as folder:
        media, frames = apply_edits(data, case(name), Path(folder))
        out = written(media, Path(folder))
        assert barcodes(media) == frames
        # FFmpeg's HEVC decoder can take a broken link for a picture that it already holds.
        if "hevc" not in name or len(media.video.table.entries) == 1:
            assert oracle.barcodes(out) == frames
            assert oracle.frame_times(out) == [Fraction(n, 25) for n in range(len(frames))]
        assert st.open(out).duration == Fraction(len(frames), 25) and findings(out) == []
        if media.audio:
            wanted = sound(case(name)).reshape(100, SAMPLES_PER_FRAME)[frames].reshape(1, -1)
            np.testing.assert_allclose(sound(out), wanted, atol=0.002)
