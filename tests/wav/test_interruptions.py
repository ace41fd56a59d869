"""A kill, a failed write or Ctrl-C at any instant of a recording loses nothing that was stored."""

import io
import itertools
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sampletables as st
from sampletables.wav import Writer
from tests.wav import build
from tests.wav.build import INFO, RATE, chunk, codes, decoded, libsndfile_reads, riff, sound
from tests.wav.recordings import written

ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")
UNKNOWN = chunk(b"abcd", b"an odd size")
WAVE64_LIST = b"list" + bytes.fromhex("2f91cf11a5d628db04c10000") + (32).to_bytes(8, "little") + b"12345678"


def followed_by(data, later):
    return riff(data[12:], later)


FILES = {
    "nothing": build.plain(20),
    "tags": build.plain(20, INFO),
    "an unknown chunk first": build.plain(20, UNKNOWN, INFO),
    "a trailer": build.plain(20) + ID3V1,
    "chunks and a trailer": build.plain(20, INFO) + ID3V1,
    "a summary to drop": build.plain(20, chunk(b"PEAK", bytes(16)), INFO),
    "no audio yet": build.plain(0, INFO),
    "a streamed size": riff(build.fmt(), chunk(b"data", build.pcm16(20), 2**32 - 1), INFO),
    "a missing pad byte": riff(build.fmt(bits=8), chunk(b"data", b"\x90" * 21, pad=b""), INFO),
    "a fact to add": riff(build.fmt(7, bits=8, extra=b""), chunk(b"data", b"\x90" * 21), INFO),
    "RF64": build.by_libsndfile(sound(20), "PCM_24", "RF64") + INFO,
    "Wave64": build.by_libsndfile(sound(20), "PCM_16", "W64") + WAVE64_LIST,
    "an open block": followed_by(written(sound(500), encoding="ima_adpcm"), INFO),
}


class Watched(io.BytesIO):
    """Keeps what a kill would leave after each change (`steps`), and in the middle of one (`torn`)."""

    def __init__(self, data):
        super().__init__(data)
        self.steps, self.torn = [], []

    def write(self, data):
        before, at, data = self.getvalue(), self.tell(), bytes(data)
        # The kernel stops a write only between pages. The header lies in one, and so does an aligned record.
        is_in_one_page = at < before.index(b"data") + 8 or (len(data) == 64 and at % 64 == 0)
        for count in () if is_in_one_page else range(1, len(data), 1 + len(data) // 64):
            self.torn.append(before.ljust(at, b"\0")[:at] + data[:count] + before[at + count :])
        super().write(data)
        self.steps.append(self.getvalue())
        return len(data)

    def truncate(self, size):
        super().truncate(size)
        self.steps.append(self.getvalue())


def append_to(file):
    """One write that is shorter than what follows the audio, and one that is longer."""
    with Writer(file, append=True) as writer:
        writer.write(sound(3))
        writer.write(sound(90))


def metadata_of(media):
    trailer = media.container.trailer
    return [(m.id, m.data) for m in media.metadata if m.id != "PEAK"], trailer.data if trailer else b""


@pytest.mark.parametrize("name", FILES)
def test_a_kill_at_any_instant_of_an_append_loses_nothing(name):
    before, file = st.open(FILES[name]), Watched(FILES[name])
    append_to(file)
    whole = libsndfile_reads(file.getvalue())
    assert_array_equal(whole[:, : before.audio.num_samples], decoded(before))
    for left in {*file.steps, *file.torn}:
        mended = st.wav.repair(st.open(left))
        count = mended.audio.num_samples
        assert count >= before.audio.num_samples and not mended.problems
        assert name == "nothing" or metadata_of(mended) == metadata_of(before)
        assert_array_equal(decoded(mended), whole[:, :count])
    counts = [st.wav.repair(st.open(left)).audio.num_samples for left in file.steps]
    assert counts[-1] == before.audio.num_samples + 93
    assert name == "an open block" or counts == sorted(counts)


def test_repair_and_a_later_append_both_finish_a_killed_append(stored):
    data = FILES["chunks and a trailer"]
    append_to(file := Watched(data))
    killed = [left for left in file.steps if codes(st.open(left)) == ["interrupted-append"]]
    assert killed
    for left in killed:
        mended = st.wav.repair(st.open(left))
        audio = (libsndfile_reads(file.getvalue())[0, : mended.audio.num_samples] * 32768).astype("<i2")
        expected = riff(build.fmt(), chunk(b"data", audio.tobytes()), INFO) + ID3V1
        assert stored(mended) == expected and "before the append stopped" in mended.notes[0]
        Writer(again := Watched(left), append=True).close()
        assert again.getvalue() == expected
        assert all(metadata_of(st.open(twice)) == metadata_of(st.open(data)) for twice in again.steps)


class Interrupted(io.BytesIO):
    writes_left = None

    def write(self, data):
        count = super().write(data)
        if self.writes_left is not None:
            self.writes_left -= 1
            if not self.writes_left:
                raise KeyboardInterrupt
        return count


def test_ctrl_c_after_any_write_leaves_a_valid_file():
    for writes in itertools.count(1):
        file = Interrupted(build.plain(20, INFO))
        writer, file.writes_left = Writer(file, append=True), writes
        try:
            writer.write(np.frombuffer(build.pcm16(50), "<i2")[20:])
        except KeyboardInterrupt:
            assert file.getvalue() in (build.plain(20, INFO), build.plain(50, INFO))
        else:
            break
    assert writes > 1


@pytest.mark.parametrize("encoding", ["ima_adpcm", "ms_adpcm"])
def test_ctrl_c_inside_the_encoder_arrives(encoding):
    def interrupt_in_pyav(frame, event, argument):
        if event == "call" and "av" in frame.f_code.co_filename.split("/"):
            sent.append(True)
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sent, arrived = [], []
    writer = Writer(io.BytesIO(), sample_rate=RATE, encoding=encoding)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.setprofile(interrupt_in_pyav)
        writer.write(sound(1200))
    except KeyboardInterrupt:
        arrived.append(True)
    finally:
        sys.setprofile(None)
        during = signal.signal(signal.SIGINT, before)
    if not sent:
        pytest.skip("this build of PyAV runs no Python code in which an interrupt could be lost")
    assert arrived and during is signal.default_int_handler


def test_adpcm_is_also_recorded_off_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        data = pool.submit(written, sound(1200), encoding="ms_adpcm").result()
    assert data == written(sound(1200), encoding="ms_adpcm")
