"""Put arbitrary bytes through everything that reads WAV. Shared by the mutation tests and the fuzzer."""

import io
from contextlib import suppress

import numpy as np

import sampletables as st
from sampletables.source import BytesSource
from sampletables.wav.reader import list_chunks
from tests.wav import build
from tests.wav.build import INFO, bext, chunk, cues, label, labels, loops, region, sound


def seeds():
    markers = cues((1, 5), (2, 60)), labels(label(1, b"one\0"), region(2, 30)), loops((1, 60, 90))
    playlist = chunk(b"plst", np.array([1, 2, 10, 1], "<u4").tobytes())
    return [
        build.plain(100, bext(7), *markers, playlist, INFO),
        build.riff(build.fmt(bits=24, align=4), chunk(b"data", b"\1\2\3\0" * 20)),
        build.by_libsndfile(sound(20, 2), "FLOAT", "WAVEX"),
        build.by_libsndfile(sound(20), "PCM_24", "WAV", "BIG"),
        build.by_libsndfile(sound(21), "ULAW", "RF64"),
        build.by_libsndfile(sound(21), "ALAW", "W64"),
        build.by_libsndfile(sound(700), "GSM610"),
        build.by_libsndfile(sound(1100), "MS_ADPCM"),
        build.by_ffmpeg(sound(1100, 2), "adpcm_ima_wav"),
        build.by_ffmpeg(sound(2000), "mp3"),
    ]


def exercise(data, output):
    """Only `MediaError` may escape, and what is written must count as it did before. Returns the media."""
    with suppress(st.MediaError), BytesSource(data).open() as reader:
        list(list_chunks(reader, st.Limits()))
    try:
        media = st.open(data)
    except st.MediaError:
        return None
    if media.format != "wav":
        return None
    edits = [lambda: media, lambda: st.wav.repair(media), lambda: st.wav.concat([media, media])]
    if media.audio.num_samples > 1:
        edits.append(lambda: st.wav.trim(media, media.duration / 2, keyframes=True))
    for edit in edits:
        try:
            edited = edit()
            st.wav.write(output, edited)
        except st.MediaError:
            continue
        again = st.open(output)
        assert again.audio.num_samples == edited.audio.num_samples
    _append(data)
    return media


def _append(data):
    file = io.BytesIO(data)
    try:
        writer = st.wav.Writer(file, append=True)
    except st.MediaError:
        return
    with writer:
        writer.write(np.zeros((writer.num_channels, 3)))
    assert st.open(file.getvalue()).audio.num_samples == writer.num_samples
