"""For every codec, sound has its exact length and position, and a window is a slice of the whole."""

from dataclasses import replace

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline import AudioDecoder
from sampletables.pipeline.decode.verify import verify_file
from tests.support import oracle
from tests.support.encode import AudioSpec
from tests.support.signals import chirp

SAMPLES = 100_123
LOSSLESS = ("flac", "alac", "pcm")
MOV_PCM = "u8 s8 s16le s16be s24le s24be s32le s32be f32le f32be f64le f64be alaw mulaw"
ISO_PCM = "s16le s16be s24le s24be s32le s32be f32le f32be f64le f64be"


def spec(codec, rate=48_000, layout="stereo", **options):
    return AudioSpec(codec, SAMPLES, rate=rate, layout=layout, options=options or None)


# The name gives the codec that we should find, and the container.
FORMS = {
    "aac.m4a": spec("aac", 44_100),
    "aac-16k.mov": spec("aac", 16_000, "mono"),
    "aac-96k.mp4": spec("aac", 96_000, b="400k", aac_pns="0"),
    "aac-surround.mp4": spec("aac", layout="5.1"),
    "aac-quad.mp4": spec("aac", layout="quad"),
    "mp3.mp4": spec("libmp3lame", 44_100),
    "mp3-small-frames.mov": spec("libmp3lame", 24_000, "mono", b="16k"),
    "mp2.mov": spec("mp2"),
    "mp2.mp4": spec("mp2"),
    "opus.mp4": spec("libopus"),
    "opus-speech.mp4": spec("libopus", layout="mono", b="12k", application="voip", frame_duration="60"),
    "opus-surround.mp4": spec("libopus", layout="5.1", frame_duration="10"),
    "vorbis.mp4": spec("vorbis", strict="-2"),
    "flac.mp4": spec("flac"),
    "flac-96k.mp4": spec("flac", 96_000, "5.1"),
    "alac.m4a": spec("alac", 44_100),
    "alac-96k.mov": spec("alac", 96_000, "mono"),
    "ac3.mp4": spec("ac3", layout="5.1"),
    "ac3-44k.mov": spec("ac3", 44_100, b="96k"),
    "eac3.mp4": spec("eac3"),
    "eac3-short-frames.mp4": spec("eac3", b="2000k"),
    "adpcm_ima_qt.mov": spec("adpcm_ima_qt"),
    "adpcm_ima_wav.wav": spec("adpcm_ima_wav"),
    "adpcm_ms.wav": spec("adpcm_ms"),
    "pcm_s24le-96k.mov": spec("pcm_s24le", 96_000, "5.1"),
    **{f"pcm_{form}.mov": spec(f"pcm_{form}") for form in MOV_PCM.split()},
    **{f"pcm_{form}.mp4": spec(f"pcm_{form}") for form in ISO_PCM.split()},
}


@pytest.fixture(scope="module", params=FORMS)
def audio(request, encoded):
    # In its default timescale of 1000, some versions of the muxer round the edit down.
    options = {} if request.param.endswith("wav") else {"movie_timescale": str(FORMS[request.param].rate)}
    path = encoded(request.param, FORMS[request.param], **options)
    return path, FORMS[request.param].signal(), AudioDecoder(path).get_all_samples().data


def test_the_count_is_what_decodes_and_what_went_in(audio):
    path, signal, sound = audio
    decoder = AudioDecoder(path)
    assert (decoder.track.codec, decoder.sample_rate) == (path.stem.split("-")[0], FORMS[path.name].rate)
    assert sound.dtype == np.float32 and sound.shape == (len(signal), len(decoder))
    assert len(decoder) == decoder.track.num_samples
    # These encoders do not say how much of their last packet is padding.
    vague = path.name.startswith(("mp2", "ac3", "eac3", "vorbis", "adpcm"))
    assert abs(len(decoder) - SAMPLES) <= (1536 if vague else 0)


def test_priming_is_removed_to_the_sample(audio):
    path, signal, sound = audio
    errors = [np.abs(sound[0, shift : 40_000 + shift] - signal[0, 9:40_009]).mean() for shift in range(19)]
    # Opus's speech coder shifts the phase of low tones.
    assert abs(np.argmin(errors) - 9) <= (5 if "speech" in path.name else 0) and min(errors) < 0.05


def test_samples_are_those_of_ffmpeg(audio):
    path, _, sound = audio
    theirs = oracle.audio_samples(path)
    error = np.abs(sound - theirs[:, : sound.shape[1]]).max()
    assert error <= (0 if path.name.startswith(LOSSLESS) else 0.002)


def test_a_window_is_a_slice_of_the_whole(audio):
    path, _, sound = audio
    decoder, rng = AudioDecoder(path), np.random.default_rng(0)
    for start in [0, 1, len(decoder) - 1, *rng.integers(len(decoder), size=12).tolist()]:
        stop = start + int(rng.integers(1, 5000))
        error = np.abs(decoder.get_samples(start, stop).data - sound[:, start:stop]).max()
        assert error <= (0 if path.name.startswith(LOSSLESS) else 0.002), start


def test_verify_finds_nothing(audio):
    report = verify_file(audio[0], deep=True)
    assert (report.findings, report.skipped) == ((), ())


def test_opus_made_from_16_khz_sound_loses_exactly_its_priming(encoded):
    """The track counts 16,000 ticks a second but decodes at 48 kHz. FFmpeg drops 104 of the 312 samples."""
    decoder = AudioDecoder(encoded("16k.mp4", AudioSpec("libopus", 32_000, rate=16_000)))
    assert (decoder.sample_rate, len(decoder)) == (48_000, 96_000)
    assert np.abs(decoder.get_samples(48_000, 50_000).data[0] - chirp(2000, 48_000, 48_000)).mean() < 0.02


@pytest.mark.parametrize("name", ["aac.m4a", "mp3.mp4", "opus.mp4", "vorbis.mp4", "flac.mp4", "eac3.mp4"])
def test_times_rounded_to_milliseconds_change_no_sample(encoded, name):
    """A remux from Matroska or WebM has such times."""
    media = st.open(encoded(name, replace(FORMS[name], rate=48_000 if "opus" in name else 44_100)))
    track, table = media.audio, media.audio.table
    times = (np.append(table.dts, table.end_dts) * 1000 / track.timescale).round() * track.timescale // 1000
    times[1], times[-1] = table.dts[1], table.end_dts
    rounded = replace(media, tracks=[replace(track, table=table.replace(durations=np.diff(times)))])
    whole, decoder = AudioDecoder(media).get_all_samples().data, AudioDecoder(rounded)
    assert np.array_equal(decoder.get_all_samples().data, whole)
    assert np.abs(decoder.get_samples(70_001, 75_000).data - whole[:, 70_001:75_000]).max() < 0.002
