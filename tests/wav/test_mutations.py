"""Damaged files open or raise `MediaError`, and what opens decodes to its count."""

import random
import struct
from contextlib import suppress

import pytest

import sampletables as st
from sampletables.pipeline import AudioDecoder
from tests.wav import build
from tests.wav.build import chunk
from tests.wav.exercise import exercise, seeds

SEEDS = seeds()
EXTREMES = [
    b"\0",
    b"\1",
    b"\xff",
    b"\0\0",
    b"\xff\xff",
    bytes(4),
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\xff" * 8,
]


def mutate(data, rng):
    if rng.random() < 0.2:
        return data[: rng.randrange(1, len(data))]
    at = rng.randrange(min(len(data), 140) if rng.random() < 0.7 else len(data))
    value = rng.choice(EXTREMES) if rng.random() < 0.6 else rng.randbytes(rng.choice([1, 2, 4]))
    return data[:at] + value + data[at + len(value) :]


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.mark.parametrize("index", range(len(SEEDS)))
def test_only_media_errors_escape(index, tmp_path):
    rng, opened = random.Random(index), 0
    for _ in range(150):
        media = exercise(mutate(SEEDS[index], rng), tmp_path / "out.wav")
        if media is not None:
            opened += 1
            with suppress(st.MediaError):
                assert AudioDecoder(media).get_all_samples().data.shape[1] == media.audio.num_samples
    assert opened > 30


def test_a_chance_mpeg_header_in_noise_is_no_frame_wherever_the_file_is_cut(tmp_path):
    real = build.by_ffmpeg(build.sound(2000), "mp3")
    start, stop = st.open(real).audio.table.byte_range(0)
    noise = real[:start] + b"\1" * (576 - (stop - start)) + real[start:stop] + b"\1" * 30
    for size in (len(noise), len(noise) - 30):
        assert exercise(noise[:size], tmp_path / "out.wav").audio.sound.block_samples == 0


def test_an_unknown_codec_that_claims_too_many_samples_to_count_is_refused():
    sizes = chunk(b"ds64", struct.pack("<QQQI", 2**56, 2**55, 0, 0))
    header = chunk(b"fmt ", struct.pack("<HHIIHH", 0xA207, 1, 16_000_000, 16_000, 1, 8))
    with pytest.raises(st.MalformedError, match=r"more than 2\*\*60 audio samples"):
        st.open(b"RF64\xff\xff\xff\xffWAVE" + sizes + header + b"data\xff\xff\xff\xff" + bytes(range(1, 23)))
