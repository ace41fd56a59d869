"""Using `AudioDecoder`: ranges, resampling, remixing, tracks that start late, limits, forks and pickles."""

import multiprocessing
import os
import pickle
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr

import sampletables as st
from sampletables.pipeline import AudioDecoder, VideoDecoder
from sampletables.timeline import Edit
from tests.support.encode import AudioSpec, VideoSpec
from tests.support.paths import CASES
from tests.support.signals import chirp, read_barcodes


@pytest.fixture
def path(encoded):
    """2 s of the chirp as AAC at 48 kHz, with the right channel at half the level."""
    return encoded("a.m4a", AudioSpec(layout="stereo"))


def wav_of(folder, sound, rate):
    soundfile.write(folder / "a.wav", sound.T, rate, "FLOAT")
    return folder / "a.wav"


def is_chirp_from(samples, first):
    """Whether the chirp fits well there, and better than a sample earlier or later."""
    found, rate = samples.data[0], samples.sample_rate
    errors = [np.median(np.abs(found - chirp(len(found), rate, first + shift))) for shift in (-1, 0, 1)]
    return np.argmin(errors) == 1 and errors[1] < 0.05


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (500, None), (-300, None), (10, -10), (95_990, 99_999)])
def test_a_range_of_samples_is_read_as_a_slice_is(path, start, stop):
    decoder = AudioDecoder(path)
    np.testing.assert_allclose(
        decoder.get_samples(start, stop).data, decoder.get_all_samples().data[:, start:stop], atol=1e-6
    )


@pytest.mark.parametrize(
    ("start", "stop", "first", "count"),
    [
        (0.5, 1.32, 24_000, 39_360),
        (Fraction(1, 3), "2/3", 16_000, 16_000),
        (-1, 1, 0, 48_000),
        (1.9, None, 91_200, 4800),
        (1.9, float("inf"), 91_200, 4800),
    ],
)
def test_a_range_of_seconds_gives_its_samples_and_says_where_they_start(path, start, stop, first, count):
    samples = AudioDecoder(path).get_samples_played_in_range(start, stop)
    assert (samples.data.shape, samples.sample_rate) == ((2, count), 48_000)
    assert (samples.pts_seconds, samples.duration_seconds) == (first / 48_000, count / 48_000)
    assert is_chirp_from(samples, first)


def test_bad_arguments_are_refused(path):
    assert AudioDecoder(path).get_samples_played_in_range(5, 6).data.shape == (2, 0)
    with pytest.raises(ValueError, match="before it starts"):
        AudioDecoder(path).get_samples(9, 3)
    with pytest.raises(ValueError, match="before it starts"):
        AudioDecoder(path).get_samples_played_in_range(1, 0.5)
    with pytest.raises(ValueError, match="sample_rate must be a whole number above 0"):
        AudioDecoder(path, 0)
    with pytest.raises(ValueError, match="sample_rate must be a whole number above 0"):
        AudioDecoder(path, 22_050.5)
    assert AudioDecoder(path, 16e3).sample_rate == 16_000


RATES = [
    (48_000, 16_000),
    (44_100, 16_000),
    (8000, 44_100),
    (44_100, 48_000),
    (22_051, 16_000),
    (16_000, 100),
]


@pytest.mark.parametrize(("rate", "new_rate"), RATES)
def test_resampled_windows_add_up_to_the_full_read_which_is_soxrs(tmp_path, rate, new_rate):
    rng = np.random.default_rng(0)
    noise = rng.uniform(-0.5, 0.5, (2, 2 * rate + 77)).astype(np.float32)
    decoder = AudioDecoder(wav_of(tmp_path, noise, rate), new_rate)
    whole = decoder.get_all_samples().data
    assert whole.shape[1] == len(decoder) == int(Fraction(noise.shape[1] * new_rate, rate) + Fraction(1, 2))
    # Silence goes first, because soxr's own first few samples are not those of a signal that follows silence.
    theirs = soxr.resample(np.pad(noise, ((0, 0), (rate, 0))).T, rate, new_rate).T[:, new_rate:]
    np.testing.assert_allclose(whole, theirs, rtol=0, atol=1e-5)
    cuts = [0, *sorted(rng.integers(len(decoder), size=9).tolist()), len(decoder)]
    assert np.array_equal(np.hstack([decoder.get_samples(*cut).data for cut in pairwise(cuts)]), whole)


def test_resampled_aac_stays_in_position(path):
    window = AudioDecoder(path, 16_000, 2).get_samples_played_in_range(0.7, 1.2)
    assert window.data.shape == (2, 8000) and is_chirp_from(window, 11_200)


def test_remixing_averages_copies_and_folds(tmp_path):
    levels = np.array([0.1, 0.2, 0.3, 0.9, 0.5, 0.6], np.float32)
    left, right, centre, _, rear_left, rear_right = levels

    def mixed(channels, to):
        sound = np.tile(levels[:channels, None], 50)
        return AudioDecoder(wav_of(tmp_path, sound, 8000), num_channels=to).get_samples(3, 4).data[:, 0]

    assert mixed(2, 1) == pytest.approx([0.15]) and mixed(1, 2) == pytest.approx([0.1, 0.1])
    assert mixed(2, 4) == pytest.approx([0.1, 0.2, 0, 0])
    # ITU-R BS.775, scaled so that it cannot clip.
    folded = np.array([left, right]) + 0.5**0.5 * (centre + np.array([rear_left, rear_right]))
    assert mixed(6, 2) == pytest.approx(folded / (1 + 2**0.5))
    with pytest.raises(ValueError, match="no standard mix of 6 channels to 3"):
        mixed(6, 3)


def test_remixed_and_resampled_windows_add_up(encoded):
    decoder = AudioDecoder(encoded("a.mp4", AudioSpec("flac", 30_000, layout="5.1")), 22_050, 2)
    windows = [decoder.get_samples(at, at + 999).data for at in range(0, len(decoder), 999)]
    assert np.array_equal(np.hstack(windows), decoder.get_all_samples().data)


def test_a_track_is_chosen_by_id(encoded):
    specs = VideoSpec(frames=2), AudioSpec(samples=9600), AudioSpec("flac", 4000, first=900, rate=8000)
    path = encoded("three.mp4", *specs)
    assert len(AudioDecoder(path)) == 9600
    assert is_chirp_from(AudioDecoder(path, track=3).get_all_samples(), 900)
    with pytest.raises(st.UnsupportedError, match="no audio track with id 1"):
        AudioDecoder(path, track=1)
    with pytest.raises(st.UnsupportedError, match="there is no track 9"):
        AudioDecoder(path, track=9)


@pytest.mark.parametrize(("video_delay", "audio_delay"), [(0, 0), (Fraction(2, 5), 0), (0, Fraction(2, 5))])
def test_pictures_and_sound_of_the_same_seconds_line_up(encoded, tmp_path, video_delay, audio_delay):
    media = st.open(encoded("av.mp4", VideoSpec(), AudioSpec()))
    tracks = [
        replace(track, edits=(Edit(None, delay), *track.edits)) if delay else track
        for track, delay in zip(media.tracks, (video_delay, audio_delay), strict=True)
    ]
    st.mp4.write(tmp_path / "late.mp4", replace(media, tracks=tracks))
    video, audio = VideoDecoder(tmp_path / "late.mp4"), AudioDecoder(tmp_path / "late.mp4")
    frames, samples = video.get_frames_played_in_range(1, 1.2), audio.get_samples_played_in_range(1, 1.2)
    assert frames.pts_seconds[0] == samples.pts_seconds == 1
    assert read_barcodes(frames.data) == [int(25 * (1 - video_delay)) + index for index in range(5)]
    assert is_chirp_from(samples, int(48_000 * (1 - audio_delay)))
    assert video.get_frames_played_in_range(0, 1).pts_seconds[0] == float(video_delay)
    assert audio.get_samples_played_in_range(0, 1).pts_seconds == float(audio_delay)


def test_a_gap_in_the_timestamps_is_silence():
    sound = AudioDecoder(CASES / "a_aac_timestamp_gap.m4a").get_samples(49_000, 74_000).data[0]
    assert sound[:152].any() and not sound[152:24_152].any() and sound[24_152:].any()


def test_an_unknown_codec_is_named(path):
    media = st.open(path.read_bytes().replace(b"mp4a", b"zzzz").replace(b"esds", b"free"))
    assert media.audio.num_samples == 96_000
    with pytest.raises(st.UnsupportedError, match="no audio decoder for the codec 'zzzz'"):
        AudioDecoder(media)


def test_an_encrypted_track_is_counted_and_refused(encoded):
    keys = {"encryption_scheme": "cenc-aes-ctr", "encryption_key": "00" * 16, "encryption_kid": "11" * 16}
    media = st.open(encoded("secret.m4a", AudioSpec(samples=4800), **keys))
    assert (media.audio.codec, media.audio.num_samples) == ("aac", 4800)
    with pytest.raises(st.UnsupportedError, match=r"secret\.m4a: track 1 is encrypted"):
        AudioDecoder(media)


def test_a_call_past_the_byte_limit_is_refused(path):
    decoder = AudioDecoder(path, limits=st.Limits(decoded_bytes=8000))
    assert decoder.get_samples(0, 1000).data.nbytes == 8000
    with pytest.raises(st.LimitError, match=r"a\.m4a: .*Limits\(decoded_bytes="):
        decoder.get_samples(0, 1001)
    with pytest.raises(st.LimitError, match="decoded_bytes"):
        AudioDecoder(path, 2_000_000_000).get_all_samples()


def test_noise_substitution_does_not_depend_on_what_was_read_before():
    decoder = AudioDecoder(CASES / "a_aac_noise_pns.m4a")
    first = decoder.get_samples(50_000, 60_000).data
    decoder.get_samples(0, 9000)
    assert np.array_equal(decoder.get_samples(50_000, 60_000).data, first)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_decoder_in_use_survives_a_pickle_and_a_fork(path):
    decoder = AudioDecoder(path, 16_000, 1)
    expected = decoder.get_samples(100, 9000).data
    assert np.array_equal(pickle.loads(pickle.dumps(decoder)).get_samples(100, 9000).data, expected)

    def child():
        os._exit(not np.array_equal(decoder.get_samples(100, 9000).data, expected))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0
