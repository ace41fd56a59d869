"""`Writer` as a recorder: flushing, being killed, appending, pipes, a full disk and 4 GiB."""

import io
import os
import resource
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

import sampletables as st
from sampletables.pipeline import AudioDecoder
from sampletables.source import FileSource
from sampletables.wav import Writer
from tests.wav import build
from tests.wav.build import INFO, RATE, chunk, codes, decoded, libsndfile_reads, sound
from tests.wav.recordings import TOLERANCES, assert_close, written

RECORDER = """
import os, signal, sys
import numpy as np
import sampletables as st
writer = st.wav.Writer(sys.argv[1], sample_rate=16000, encoding=sys.argv[2])
samples = np.frombuffer(sys.stdin.buffer.read(), np.float32)
writer.write(samples[:1201])
writer.flush()
writer.write(samples[1201:])
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "take.wav"


@pytest.mark.parametrize("encoding", TOLERANCES)
def test_each_flush_leaves_a_valid_file(encoding, path):
    samples, block = sound(2103), {"ima_adpcm": 505, "ms_adpcm": 500}.get(encoding, 1)
    with Writer(path, sample_rate=RATE, encoding=encoding) as writer:
        for stop in (701, 1402, 2103):
            writer.write(samples[:, stop - 701 : stop])
            writer.flush()
            data, count = path.read_bytes(), stop // block * block
            assert (writer.num_samples, st.open(data).audio.num_samples, codes(st.open(data))) == (
                stop,
                count,
                [],
            )
            assert libsndfile_reads(data).shape == (1, count)
            assert encoding.startswith("pcm") or build.fact_of(data) == count
    assert path.read_bytes() == written(samples, encoding=encoding)


@pytest.mark.parametrize(
    ("encoding", "flushed", "stored"), [("pcm24", 1201, 3000), ("ima_adpcm", 1010, 2525)]
)
def test_a_killed_recorder_keeps_what_it_flushed_and_can_go_on(encoding, flushed, stored, path):
    samples = sound(4000)
    run = subprocess.run([sys.executable, "-c", RECORDER, path, encoding], input=samples[:, :3000].tobytes())
    assert run.returncode == -signal.SIGKILL
    media = st.open(path)
    assert (media.audio.num_samples, codes(media)) == (flushed, ["stale-header"])
    assert_close(libsndfile_reads(path), samples[:, :flushed], encoding)
    assert st.wav.repair(media).audio.num_samples == stored
    with Writer(path, append=True) as writer:
        writer.write(samples[:, writer.num_samples :])
    assert (st.open(path).audio.num_samples, codes(st.open(path))) == (4000, [])
    assert_close(libsndfile_reads(path), samples, encoding)


@pytest.mark.parametrize("encoding", TOLERANCES)
@pytest.mark.parametrize("channels", [1, 2])
def test_appending_never_changes_the_audio_that_is_there(encoding, channels, path):
    samples, before, start = sound(2600, channels), np.zeros((channels, 0)), 0
    for stop in (1, 333, 333, 340, 1010, 1501, 2600):
        with Writer(path, sample_rate=RATE, num_channels=channels, encoding=encoding, append=True) as writer:
            writer.write(samples[:, start:stop])
            writer.flush()
            assert st.open(path).audio.num_samples >= start
        now = libsndfile_reads(path)[:, :stop]
        assert_array_equal(now[:, :start], before)
        assert_array_equal(decoded(path), now)
        before, start = now, stop
    assert_close(before, samples, encoding)
    assert "adpcm" in encoding or path.read_bytes() == written(
        samples, encoding=encoding, num_channels=channels
    )


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "FLOAT", "ALAW"])
@pytest.mark.parametrize(
    ("format", "endian"), [("WAV", "FILE"), ("WAV", "BIG"), ("RF64", "FILE"), ("W64", "FILE")]
)
def test_another_program_s_file_is_continued_in_its_own_form(subtype, format, endian):
    data = build.by_libsndfile(sound(101), subtype, format, endian)
    file, old = io.BytesIO(data), libsndfile_reads(data)
    with Writer(file, append=True) as writer:
        writer.write(old[:, :99])
    media = st.open(file.getvalue())
    assert_array_equal(libsndfile_reads(file.getvalue()), np.concatenate([old, old[:, :99]], axis=1))
    assert (file.getvalue()[:4], media.audio.num_samples, codes(media)) == (data[:4], 200, [])
    assert "PEAK" not in [m.id for m in media.metadata]


def test_chunks_after_the_audio_are_there_after_every_write(path):
    header = build.fmt(7, bits=8, extra=b"")
    path.write_bytes(build.riff(header, chunk(b"data", b"\xff" * 3), INFO))
    with Writer(path, append=True) as writer:
        for count in (8, 13):
            writer.write(np.zeros(5))
            assert path.read_bytes() == build.riff(
                header, chunk(b"data", b"\xff" * count), build.fact(count), INFO
            )


def test_appending_to_a_truncated_file_drops_only_the_half_frame(path):
    path.write_bytes(build.plain(100)[:-51])
    with Writer(path, append=True) as writer:
        writer.write(np.frombuffer(build.pcm16(100), "<i2")[74:])
    assert path.read_bytes() == build.plain(100)


@pytest.mark.parametrize(
    ("data", "settings", "error", "cause"),
    [
        (build.plain(9), {"sample_rate": 8000}, ValueError, "sample_rate=8000: the file's is 16000"),
        (build.plain(9), {"encoding": "alaw"}, ValueError, "the file's is 'pcm16'"),
        (build.by_libsndfile(sound(9), "GSM610"), {}, st.UnsupportedError, "gsm_ms"),
        (b"some text", {"sample_rate": 8000}, st.UnsupportedError, "not a WAV file"),
    ],
    ids=["rate", "encoding", "codec", "foreign"],
)
def test_a_refused_append_leaves_the_file_alone(data, settings, error, cause, path):
    path.write_bytes(data)
    with pytest.raises(error, match=cause):
        Writer(path, append=True, **settings)
    assert path.read_bytes() == data


@pytest.mark.parametrize("encoding", ["pcm8", "pcm24", "float32", "ms_adpcm"])
def test_a_pipe_gets_a_stream_that_others_read(encoding, path):
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(path.read_bytes)
        with Writer(path, sample_rate=RATE, encoding=encoding) as writer:
            writer.write(sound(40001))
            writer.flush()
    data, count = received.result(), 40500 if encoding == "ms_adpcm" else 40001
    assert (st.open(data).audio.num_samples, codes(st.open(data))) == (count, [])
    for samples in (libsndfile_reads(data), build.ffmpeg_reads(data)):
        assert samples.shape == (1, count)
        assert_close(samples, sound(40001), encoding)


def test_a_file_in_append_mode_gets_a_stream_since_it_cannot_seek(path):
    with open(path, "ab") as file, Writer(file, sample_rate=RATE) as writer:
        writer.write(sound(100))
    assert_array_equal(decoded(path), decoded(written(sound(100))))


def test_a_closed_pipe_raises():
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as pipe:
        writer = Writer(pipe, sample_rate=RATE)
        os.close(reading)
        with pytest.raises(BrokenPipeError):
            writer.write(sound(100))


@contextmanager
def disk_holding(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_raises_and_leaves_all_that_fitted(path):
    path.write_bytes(build.plain(0, INFO))
    writer, audio = Writer(path, append=True), np.frombuffer(build.pcm16(9000), "<i2")
    with pytest.raises(OSError, match=r"take\.wav"), disk_holding(5001):
        writer.write(audio[:1000])
        writer.write(audio[1000:])
    assert path.read_bytes() == build.plain(1000, INFO)
    with pytest.raises(ValueError, match="closed"):
        writer.write(audio)


def test_a_close_that_fails_raises(path):
    writer = Writer(path, sample_rate=RATE, encoding="ima_adpcm")
    writer.write(sound(600))
    with pytest.raises(OSError, match=r"take\.wav"), disk_holding(path.stat().st_size + 10):
        writer.close()
    assert (st.open(path).audio.num_samples, codes(st.open(path))) == (505, [])


@pytest.mark.parametrize(("encoding", "width"), [("pcm16", 2), ("float32", 4), ("mulaw", 1)])
def test_past_4_gib_the_file_becomes_rf64_in_place(encoding, width, path):
    # A recording that was never finished, and is silent up to just under the limit.
    build.sparse_file(path, written(encoding=encoding), 2**32 - 1000, b"")
    silent, inode = (2**32 - 1000) // width, path.stat().st_ino
    with Writer(path, append=True) as writer:
        for count, form in ((100, "WAV"), (2100, "RF64"), (2200, "RF64")):
            writer.write(sound(count)[:, writer.num_samples - silent :])
            writer.flush()
            assert (soundfile.info(path).format, soundfile.info(path).frames) == (form, silent + count)
    media = st.open(path)
    assert (media.audio.num_samples, codes(media), path.stat().st_ino) == (silent + 2200, [], inode)
    assert_close(AudioDecoder(media).get_samples(silent).data, sound(2200), encoding)
    with av.open(path) as container:
        assert container.streams.audio[0].duration == silent + 2200


def test_a_file_with_no_room_for_ds64_is_copied_once_to_pass_4_gib(path, monkeypatch):
    def copy_leaving_holes(reader, file, offset, size):
        if size > 1000:
            file.seek(size, io.SEEK_CUR)
        else:
            file.write(reader.read(offset, size))

    monkeypatch.setattr(type(FileSource(__file__).open()), "copy_to", copy_leaving_holes)
    size = 2**32 - 2000
    head = build.riff(build.fmt(), b"data" + struct.pack("<I", size), size=size + 36 + len(INFO))
    build.sparse_file(path, head, size, INFO)
    with open(path, "r+b") as file, pytest.raises(st.UnsupportedError, match="cannot grow past 4 GiB"):
        Writer(file, append=True).write(sound(2000))
    with Writer(path, append=True) as writer:
        writer.write(sound(2000))
    assert (soundfile.info(path).format, soundfile.info(path).frames) == ("RF64", size // 2 + 2000)
    assert [m.data for m in st.open(path).metadata] == [INFO[8:]]
    assert_close(AudioDecoder(path).get_samples(size // 2).data, sound(2000), "pcm16")
