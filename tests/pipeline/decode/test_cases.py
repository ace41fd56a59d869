"""Every entry of the awkward cases holds."""

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline.decode.audio import AudioDecoder
from sampletables.pipeline.decode.video import VideoDecoder
from tests.support import oracle
from tests.support.expected import CASE_FACTS, cases_with, expected_frames
from tests.support.paths import CASES
from tests.support.signals import chirp, read_barcode

UNORDERED = "v_bframes_ctts_missing.mp4"
DISPLAY = {
    "mirrored left to right": lambda f: f[:, :, ::-1],
    "quarter turn anticlockwise": lambda f: np.rot90(f, 1, (1, 2)),
}


@pytest.mark.parametrize("name", [name for name in cases_with("frames") if name != UNORDERED])
def test_frames_in_any_order_are_those_of_a_sequential_decode(name):
    expected, decoder = expected_frames(name), VideoDecoder(CASES / name)
    assert st.open(CASES / name).video.num_frames == len(decoder) == len(expected)
    reference = {}
    frames = oracle.video_frames(CASES / name)
    while len(reference) < len(expected) - 2 * ("truncated" in name):
        frame = next(frames)
        reference[read_barcode(frame)] = DISPLAY.get(CASE_FACTS[name].get("display"), lambda f: f)(frame)
    for index in np.random.default_rng(0).permutation(len(expected)).tolist():
        frame = decoder[index]
        assert read_barcode(oracle.as_stored(frame, decoder.track.orientation)) == expected[index]
        assert np.array_equal(frame, reference.get(expected[index], frame))


def test_a_missing_ctts_never_gives_a_wrong_frame():
    refused = 0
    for index in range(100):
        try:
            assert read_barcode(VideoDecoder(CASES / UNORDERED)[index]) == index
        except st.DecodeError as error:
            assert "ctts" in str(error) and "repair" in str(error)
            refused += 1
    assert refused


def test_a_missing_ctts_never_gives_a_wrong_frame_in_iteration():
    with pytest.raises(st.DecodeError, match="repair"):
        for index, frame in enumerate(VideoDecoder(CASES / UNORDERED)):
            assert read_barcode(frame) == index


@pytest.mark.parametrize("name", cases_with("samples"))
def test_sound_has_its_length_and_position(name):
    facts, decoder = CASE_FACTS[name], AudioDecoder(CASES / name)
    sound = decoder.get_all_samples().data
    assert st.open(CASES / name).audio.num_samples == len(decoder) == sound.shape[1] == facts["samples"]
    for start, stop, source in facts.get("chirp", ()):
        errors = [
            np.median(np.abs(sound[0, start:stop] / np.std(sound[0, start:stop]) - wanted / np.std(wanted)))
            for wanted in (chirp(stop - start, decoder.sample_rate, source + shift) for shift in (-1, 0, 1))
        ]
        assert np.argmin(errors) == 1 and errors[1] < 0.1


@pytest.mark.parametrize(
    "name", [n for n in cases_with("samples") if not CASE_FACTS[n].get("noise_substitution")]
)
def test_windows_are_slices_of_the_full_read(name):
    decoder = AudioDecoder(CASES / name)
    sound = decoder.get_all_samples().data
    for start, stop in np.sort(np.random.default_rng(0).integers(len(decoder) + 1, size=(20, 2))).tolist():
        np.testing.assert_allclose(
            decoder.get_samples(start, stop).data, sound[:, start:stop], rtol=0, atol=0.002
        )


def test_noise_substitution_keeps_windows_in_position():
    decoder = AudioDecoder(CASES / "a_aac_noise_pns.m4a")
    sound, window = decoder.get_all_samples().data[0], decoder.get_samples(50_000, 60_000).data[0]
    assert np.argmax(np.correlate(sound[49_900:60_100], window)) == 100


def test_a_file_without_moov_is_refused_by_name():
    with pytest.raises(st.MalformedError, match=r"av_no_moov\.mp4: there is no moov box"):
        st.open(CASES / "av_no_moov.mp4")
