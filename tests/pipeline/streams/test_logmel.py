"""`LogMel` against SciPy's spectrogram under triangles built one bin at a time, and `Context`."""

import math

import numpy as np
import pytest
from scipy import signal

from sampletables.pipeline import Context, LogMel
from tests.support.signals import chirp

SOUND = chirp(5000, 16_000) + np.random.default_rng(0).normal(0, 0.05, 5000).astype(np.float32)


def htk_mel(hertz):
    return 2595 * math.log10(1 + hertz / 700)


def reference(sound, *, n_mels, n_fft, width, hop, low, high, center):
    window = np.zeros(n_fft)
    window[(n_fft - width) // 2 :][:width] = signal.get_window("hann", width)
    padded = np.pad(sound.astype(np.float64), n_fft // 2 if center else 0)
    hertz, _, spectra = signal.stft(padded, 16_000, window, n_fft, n_fft - hop, boundary=None, padded=False)
    mels = np.linspace(htk_mel(low), htk_mel(high), n_mels + 2)
    corners = 700 * (10 ** (mels / 2595) - 1)
    triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(n_mels)]
    return np.log(np.maximum(np.array(triangles) @ np.abs(spectra * window.sum()) ** 2, 1e-10)).T


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n_fft", "width", "hop"), [(400, 400, 160), (512, 400, 100), (255, 255, 4)])
def test_logmel_matches_scipy(n_fft, width, hop, center):
    ours = LogMel(40, n_fft=n_fft, win_length=width, hop_length=hop, f_min=50, f_max=7000, center=center)
    expected = reference(
        SOUND, n_mels=40, n_fft=n_fft, width=width, hop=hop, low=50, high=7000, center=center
    )
    np.testing.assert_allclose(ours(SOUND, 16_000), expected, atol=2e-3)


def test_the_defaults_are_25_ms_every_10_ms():
    expected = reference(SOUND, n_mels=80, n_fft=400, width=400, hop=160, low=0, high=8000, center=True)
    result = LogMel(sample_rate=16_000)(SOUND[None])
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, atol=5e-3)


def test_slaney_filters_have_equal_area_and_are_linear_below_1_khz():
    filters = LogMel(40, n_fft=16_000, mel_scale="slaney").at_rate(16_000).filters
    np.testing.assert_allclose(filters.sum(axis=0), 1, atol=1e-3)
    peaks = filters.argmax(axis=0)
    assert np.ptp(np.diff(peaks[peaks < 1000])) <= 1
    assert np.ptp(np.diff(np.log(peaks[peaks > 1000]))) < 2e-3


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (1, 1), (159, 1), (160, 2)])
def test_the_shortest_sounds_have_their_frames(samples, frames):
    assert LogMel(20)(SOUND[:samples], 16_000).shape == (frames, 20)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LogMel(0), "n_mels=0"),
        (lambda: LogMel()(SOUND), "sample_rate="),
        (lambda: LogMel(f_max=9000).at_rate(16_000), "f_max <= 8000"),
        (lambda: LogMel(n_fft=256, win_length=400).at_rate(16_000), "raise n_fft"),
        (lambda: LogMel(sample_rate=8000).at_rate(16_000), r"Audio\(sample_rate=8000\)"),
        (lambda: Context(-1, 0), "left=-1"),
    ],
)
def test_impossible_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_context_repeats_the_edge_frames_on_unequal_sides():
    stacked = Context(2, 1)(np.arange(4)[:, None] * [1, 10])
    assert stacked[..., 0].tolist() == [[0, 0, 0, 1], [0, 0, 1, 2], [0, 1, 2, 3], [1, 2, 3, 3]]
    assert np.array_equal(stacked[..., 1], stacked[..., 0] * 10)


def test_context_of_one_frame_is_that_frame():
    assert Context(1, 3)([[7, 8]]).tolist() == [[[7, 8]] * 5]
    assert Context(0, 0)([[7, 8]]).tolist() == [[[7, 8]]]
