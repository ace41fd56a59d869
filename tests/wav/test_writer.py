"""What `Writer` stores, by libsndfile's and FFmpeg's reading."""

import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sampletables as st
from sampletables.wav import Writer
from tests.wav import build
from tests.wav.build import RATE, decoded, ffmpeg_reads, libsndfile_reads, sound
from tests.wav.recordings import TOLERANCES, assert_close, written

SETTINGS = [(name, n) for name in TOLERANCES for n in (1, 2, 6) if n <= 2 or "adpcm" not in name]


@pytest.mark.parametrize(("encoding", "channels"), SETTINGS)
def test_libsndfile_and_ffmpeg_read_back_every_encoding(encoding, channels):
    samples = sound(3001, channels)
    data = written(samples, encoding=encoding, num_channels=channels)
    ours, chunks = decoded(data), build.chunks_of(data)
    assert (ours.shape, st.open(data).problems) == ((channels, 3001), ())
    for theirs in (libsndfile_reads(data), ffmpeg_reads(data)):
        assert_close(theirs, samples, encoding)
        assert_array_equal(theirs[:, :3001] if "adpcm" in encoding else theirs, ours)
    assert chunks.get(b"fact") == (None if encoding.startswith("pcm") else struct.pack("<I", 3001))
    assert (chunks[b"fmt "][:2] == b"\xfe\xff") == (channels > 2 or encoding in ("pcm24", "pcm32"))


@pytest.mark.parametrize("encoding", TOLERANCES)
def test_the_lengths_of_the_pieces_do_not_matter(encoding):
    samples, settings = sound(3001, 2), {"encoding": encoding, "num_channels": 2}
    pieces = np.split(samples, [0, 1, 2, 504, 505, 506, 2000, 2000], axis=1)
    assert written(*pieces, **settings) == written(np.asfortranarray(samples), **settings)


@pytest.mark.parametrize("encoding", TOLERANCES)
def test_an_empty_recording_is_a_valid_file(encoding):
    data = written(encoding=encoding)
    assert (st.open(data).audio.num_samples, st.open(data).problems) == (0, ())
    assert build.chunks_of(data)[b"data"] == b""


@pytest.mark.parametrize("bits", [8, 16, 24, 32])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_round_to_even_and_clip(bits, dtype):
    half = 2 ** (bits - 1)
    samples = np.array([*np.array([0.5, 1.5, 2.5, -0.5, -1.5, 0.75]) / half, 1, -1, 9, -np.inf], dtype)
    body = build.chunks_of(written(samples, encoding=f"pcm{bits}"))[b"data"]
    words = [body[at : at + bits // 8] for at in range(0, len(body), bits // 8)]
    values = [word[0] - 128 if bits == 8 else int.from_bytes(word, "little", signed=True) for word in words]
    assert values == [0, 2, 2, 0, -2, 1, half - 1, -half, half - 1, -half]


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">i2", "u2", "i4"])
@pytest.mark.parametrize("encoding", ["pcm8", "pcm16", "pcm24", "pcm32", "float64"])
def test_an_integer_type_s_range_is_full_scale(dtype, encoding):
    low, half = np.iinfo(dtype).min, 2 ** (np.iinfo(dtype).bits - 1)
    samples = np.array([low, low + half // 2, low + half, low + half + half // 4], dtype)
    assert_array_equal(libsndfile_reads(written(samples, encoding=encoding))[0], [-1, -0.5, 0, 0.25])


@pytest.mark.parametrize(("encoding", "subtype"), [("alaw", "ALAW"), ("mulaw", "ULAW")])
def test_g711_gives_every_value_libsndfile_s_code(encoding, subtype):
    samples = np.arange(-32767, 32768).astype(np.int16)[None]
    ours, theirs = (
        libsndfile_reads(data) * 32768
        for data in (written(samples, encoding=encoding), build.by_libsndfile(samples, subtype))
    )
    assert_array_equal(ours[samples >= 0], theirs[samples >= 0])
    # A negative value on the border between two codes may take either.
    assert ((ours[0, :-1] == theirs[0, :-1]) | (ours[0, :-1] == theirs[0, 1:])).all()


@pytest.mark.parametrize(
    ("samples", "error", "cause"),
    [
        (np.zeros((100, 2)), ValueError, r"\(2, samples\), not \(100, 2\); transpose"),
        (np.zeros(100), ValueError, r"not \(100,\)"),
        (np.full((2, 9), np.nan), ValueError, "NaN"),
        (np.zeros((2, 9), np.int64), TypeError, "int64"),
        (np.zeros((2, 9), complex), TypeError, "complex"),
    ],
)
def test_a_refused_array_writes_nothing_and_the_recording_goes_on(samples, error, cause, tmp_path):
    with Writer(tmp_path / "a.wav", sample_rate=RATE, num_channels=2) as writer:
        with pytest.raises(error, match=cause):
            writer.write(samples)
        writer.write([[0.5], [-0.5]])
    assert_array_equal(libsndfile_reads(tmp_path / "a.wav"), [[0.5], [-0.5]])
    with pytest.raises(ValueError, match="closed"):
        writer.write([[0.5], [-0.5]])


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"encoding": "mp3"}, ValueError, "choose from pcm8"),
        ({"encoding": "ms_adpcm", "num_channels": 3}, ValueError, "allows 1 to 2"),
        ({"num_channels": 0}, ValueError, "num_channels is 0"),
        ({"sample_rate": 0}, ValueError, "sample_rate is 0"),
        ({"sample_rate": None}, TypeError, "needs a sample_rate"),
        ({"overwrite": False}, FileExistsError, "old.wav"),
    ],
)
def test_impossible_settings_leave_an_old_file_alone(settings, error, cause, tmp_path):
    (tmp_path / "old.wav").write_bytes(b"old")
    with pytest.raises(error, match=cause):
        Writer(tmp_path / "old.wav", **{"sample_rate": RATE} | settings)
    assert (tmp_path / "old.wav").read_bytes() == b"old"


def test_a_file_object_is_written_from_its_position_and_left_open():
    file = io.BytesIO(b"prefix")
    file.seek(6)
    with Writer(file, sample_rate=RATE) as writer:
        writer.write(sound(10))
    file.write(b"suffix")
    assert file.getvalue() == b"prefix" + written(sound(10)) + b"suffix"


def test_ffmpeg_is_loaded_only_for_adpcm():
    script = "import io, sys, sampletables as st; st.wav.Writer(io.BytesIO(), sample_rate=8).write([0.0]); "
    subprocess.run([sys.executable, "-c", script + "assert 'av' not in sys.modules"], check=True)
