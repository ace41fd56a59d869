"""Trimming and joining are exact to the sample, keep metadata true, and are values until written."""

import errno
import pickle
import struct
from dataclasses import replace
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose, assert_array_equal

import sampletables as st
from sampletables.cli.commands.info import describe
from sampletables.pipeline import AudioDecoder
from sampletables.source import BytesSource
from sampletables.wav import concat, trim
from tests.cli.running import succeed
from tests.support.paths import CASES, CORPUS, needs_corpus
from tests.wav import build
from tests.wav.build import (
    INFO,
    RATE,
    bext,
    chunk,
    cues,
    decoded,
    label,
    labels,
    libsndfile_reads,
    loops,
    plain,
    region,
    sound,
)


def at(sample):
    return Fraction(sample, RATE)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "DOUBLE", "ULAW"])
@pytest.mark.parametrize(("format", "endian"), [("WAV", "FILE"), ("WAV", "BIG"), ("W64", "FILE")])
def test_trim_and_concat_are_exact_to_the_sample(subtype, format, endian, stored):
    data = build.by_libsndfile(sound(4001, 3), subtype, format, endian)
    whole, media = libsndfile_reads(data), st.open(data)
    edit = concat([trim(media, 0.132, "0.2001"), media, trim(media, at(4000))])
    expected = np.concatenate([whole[:, 2112:3202], whole, whole[:, 4000:]], axis=1)
    assert_array_equal(decoded(pickle.loads(pickle.dumps(edit))), expected)
    assert_array_equal(libsndfile_reads(stored(edit)), expected)


@given(some.lists(some.tuples(some.booleans(), some.integers(0, 10**6), some.integers(0, 10**6)), max_size=6))
def test_a_chain_of_edits_is_the_same_chain_of_slices(steps):
    media = st.open(plain(500, cues((1, 10), (2, 400))))
    expected, marks = decoded(media), [10, 400]
    for join, a, b in steps:
        start = a % expected.shape[1]
        stop = start + 1 + b % (expected.shape[1] - start)
        cut, inside = trim(media, at(start), at(stop)), [m - start for m in marks if start <= m < stop]
        if join:
            media, marks = concat([cut, media]), inside + [m + stop - start for m in marks]
            expected = np.concatenate([expected[:, start:stop], expected], axis=1)
        else:
            media, marks, expected = cut, inside, expected[:, start:stop]
    assert_array_equal(decoded(media), expected)
    assert_array_equal(AudioDecoder(media).get_samples(3, 700).data, expected[:, 3:700])
    points = [point for m in media.metadata for point in struct.iter_unpack("<II4sIII", m.data[4:])]
    assert [point[5] for point in points] == marks
    assert len({point[0] for point in points}) == len(marks)


def test_a_thousand_joins_one_at_a_time_do_not_nest():
    joined = part = st.open(plain(3))
    for _ in range(1100):
        joined = concat([joined, part])
    assert_array_equal(decoded(pickle.loads(pickle.dumps(joined))), np.tile(decoded(part), 1101))


@pytest.mark.parametrize(
    ("start", "end"), [(1, 2), (0.5, 0.5), (0.6, 0.5), (-0.1, 0.5), (0, 0.00001), (2, None)]
)
def test_a_range_that_is_empty_or_outside_is_refused_with_the_length(start, end):
    with pytest.raises(ValueError, match=r"^one\.wav: .* 1 s long"):
        trim(st.open(BytesSource(plain(RATE), "one.wav")), start, end)


def test_an_end_past_the_file_stops_at_its_end():
    assert trim(st.open(plain(RATE)), 0.75, 9).audio.num_samples == RATE // 4


def test_trim_moves_markers_and_the_time_reference(stored):
    ixml = b"<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>%d</X><TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>%010d</X>"
    before = [
        bext(2**32 - 400),
        chunk(b"iXML", ixml % (0, 2**32 - 400)),
        cues((1, 999), (2, 1000), (3, 900), (4, 1900), (5, 2000)),
        labels(label(1, b"gone\0"), label(2, b"kept\0"), region(3, 300), region(4, 500)),
        loops((7, 1100, 1999), (8, 1500, 2000)),
        chunk(b"PEAK", bytes(16)),
        INFO,
    ]
    after = [
        bext(2**32 + 600),
        chunk(b"iXML", ixml % (1, 600)),
        cues((2, 0), (3, 0), (4, 900)),
        labels(label(2, b"kept\0"), region(3, 200), region(4, 100)),
        loops((7, 100, 999)),
        INFO,
    ]
    cut = trim(st.open(plain(3000, *before)), at(1000), at(2000))
    assert stored(cut) == build.riff(build.fmt(), chunk(b"data", build.pcm16(3000)[2000:4000]), *after)
    assert [word in " ".join(cut.notes) for word in ("PEAK", "2 cue points", "1 loop")] == [True] * 3


def test_concat_gathers_markers_under_distinct_ids(stored):
    first = plain(100, bext(5), INFO, cues((1, 10)))
    second = plain(100, bext(9), INFO, cues((1, 20), (2, 30)), labels(label(1, b"b\0")), loops((1, 20, 40)))
    joined = concat([st.open(first), st.open(second)])
    after = [bext(5), INFO, cues((1, 10), (3, 120), (2, 130)), labels(label(3, b"b\0")), loops((3, 120, 140))]
    assert stored(joined) == build.riff(build.fmt(), chunk(b"data", build.pcm16(100) * 2), *after)
    assert joined.notes == ("chunks of later parts left out: bext",)


@needs_corpus
def test_a_recorder_s_cues_and_time_reference_move(stored):
    before = st.open(CORPUS / "wav" / "recorder_s16_bext_cue.wav")
    old, new = {m.id.encode(): m.data for m in before.metadata}, build.chunks_of(stored(trim(before, 1)))
    references = [struct.unpack_from("<Q", chunks[b"bext"], 338)[0] for chunks in (old, new)]
    assert references[1] - references[0] == 48000
    points = [(point[0], point[5]) for point in struct.iter_unpack("<II4sIII", new[b"cue "][4:])]
    assert points == [(2, 74592 - 48000), (3, 121200 - 48000)]
    assert new[b"list"] == b"adtl" + label(2, b"02\0\0") + label(3, b"03\0\0")


@pytest.mark.parametrize(("codec", "block"), [("adpcm_ima_wav", 1017), ("adpcm_ms", 1012)])
def test_adpcm_starts_at_a_block_and_ends_anywhere(codec, block, stored):
    data = build.by_ffmpeg(sound(5000, 2), codec)
    whole, media = libsndfile_reads(data), st.open(data)
    edit = concat([trim(media, 0, at(2 * block)), trim(media, at(block), at(3333))])
    expected = np.concatenate([whole[:, : 2 * block], whole[:, block:3333]], axis=1)
    assert_array_equal(decoded(edit), expected)
    assert build.fact_of(stored(edit)) == expected.shape[1]
    assert_array_equal(libsndfile_reads(stored(edit))[:, : expected.shape[1]], expected)
    with pytest.raises(st.UnsupportedError, match=f"{codec} can begin only where a block does") as refusal:
        trim(media, 0.1)
    offered = str(refusal.value).split("start at ")[1].split()[0]
    for cut in (trim(media, offered), trim(media, 0.1, keyframes=True)):
        assert_array_equal(decoded(cut), decoded(media)[:, block:])
    with pytest.raises(st.UnsupportedError, match="block is not full"):
        concat([edit, media])


@pytest.mark.parametrize("codec", ["gsm_ms", "mp3"])
def test_a_codec_with_memory_is_cut_only_at_its_end(codec, stored):
    data = (
        build.by_ffmpeg(sound(9000), codec) if codec == "mp3" else build.by_libsndfile(sound(9000), "GSM610")
    )
    media = st.open(data)
    assert_allclose(decoded(stored(trim(media, 0, 0.3))), decoded(media)[:, :4800], atol=1e-6)
    for edit in (lambda: trim(media, 0.18), lambda: concat([media, media])):
        with pytest.raises(st.UnsupportedError, match=f"{codec} depends on the audio before it.*PCM"):
            edit()


@pytest.mark.parametrize(
    ("header", "difference"),
    [
        (build.fmt(channels=2, rate=8000), "sample rate is 8000 Hz, not 16000 Hz"),
        (build.fmt(), "channel count is 1, not 2"),
        (build.fmt(channels=2, bits=24), "codec is pcm_s24le, not pcm_s16le"),
        (build.extensible(channels=2, mask=0x30), "channel layout is 0x30, not 0x3"),
    ],
)
def test_concat_names_the_difference(header, difference):
    first = st.open(build.riff(build.extensible(channels=2, mask=3), chunk(b"data", bytes(12))))
    with pytest.raises(st.UnsupportedError, match=f"^b.wav: .*{difference}"):
        concat([first, st.open(BytesSource(build.riff(header, chunk(b"data", bytes(12))), "b.wav"))])


def test_forms_of_one_codec_join(stored):
    files = [
        build.by_libsndfile(sound(100, 2), "PCM_24", format) for format in ("WAV", "WAVEX", "RF64", "W64")
    ]
    assert_array_equal(libsndfile_reads(stored(concat(map(st.open, files)))), np.tile(decoded(files[0]), 4))


def test_what_wav_cannot_hold_is_refused(stored):
    media = st.open(plain(100))
    with pytest.raises(st.UnsupportedError, match="this is MP4, not WAV"):
        concat([media, st.open(CASES / "a_pcm_in_mov.mov")])
    with pytest.raises(st.UnsupportedError, match="edit list"):
        stored(replace(media, tracks=[replace(media.audio, edits=[st.Edit(5, at(10))])]))
    with pytest.raises(st.UnsupportedError, match="durations"):
        stored(replace(media, tracks=[replace(media.audio, table=media.audio.table.replace(durations=2))]))


def test_a_file_can_be_its_own_output_and_is_replaced_only_if_allowed(tmp_path):
    path, calls = tmp_path / "a.wav", []
    path.write_bytes(plain(1000))
    with pytest.raises(FileExistsError):
        st.wav.write(path, trim(st.open(path), 0, at(10)), overwrite=False)
    st.wav.write(path, trim(st.open(path), 0, at(10)), progress=lambda *call: calls.append(call))
    assert path.read_bytes() == plain(10)
    assert calls == sorted(calls) and calls[-1] == (64, 64)


def test_a_failed_write_leaves_the_old_output_and_nothing_else(tmp_path):
    def disk_is_full(done, total):
        if done > 44:
            raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "out.wav").write_bytes(b"old")
    with pytest.raises(OSError, match=r"out\.wav"):
        st.wav.write(tmp_path / "out.wav", st.open(plain(1000)), progress=disk_is_full)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


class Silence(st.source.Source):
    """A long silent WAV file that is copied as a hole, so that the output is sparse."""

    def __init__(self, audio_bytes):
        self.head = build.riff(build.fmt(3, bits=32), chunk(b"data", b"", audio_bytes), size=36 + audio_bytes)
        self.name, self.size = "silence.wav", len(self.head) + audio_bytes

    def open(self):
        class Holes(st.source.Reader):
            def fetch(self, offset, size):
                return self.source.head[offset : offset + size].ljust(size, b"\0")

            def copy_to(self, file, offset, size):
                file.seek(size, 1)

        return Holes(self)


def test_a_join_that_passes_4_gib_is_written_as_rf64(tmp_path):
    silence, end = st.open(Silence(2**31)), st.open(build.by_libsndfile(sound(100), "FLOAT"))
    st.wav.write(tmp_path / "long.wav", concat([silence, silence, end]))
    with soundfile.SoundFile(tmp_path / "long.wav") as file:
        assert (file.format, file.frames) == ("RF64", 2**30 + 100)
        file.seek(2**30)
        assert_array_equal(file.read(dtype="float32"), sound(100)[0])
    media = st.open(tmp_path / "long.wav")
    assert (media.audio.num_samples, media.problems) == (2**30 + 100, ())


def broadcast(loudness, *ixml):
    """A second of sound with version 2 of `bext`, two cue points, and these elements in its iXML."""
    fields = struct.pack(
        "<256s32s32s10s8sQH64x5h180x", b"Take 1", b"Desk", b"", b"2021-03-04", b"05:06:07", 9, 2, *loudness
    )
    markers = cues((1, 12000), (2, 4000)), labels(label(1, b"Coda\0"))
    xml = chunk(b"iXML", b"<BWFXML>%b</BWFXML>" % b"".join(ixml))
    return plain(RATE, chunk(b"bext", fields + b"A=PCM\r\n"), xml, *markers)


def sync_point(kind, sample):
    numbers = b"<SYNC_POINT_LOW>%d</SYNC_POINT_LOW><SYNC_POINT_HIGH>0</SYNC_POINT_HIGH>" % sample
    return b"<SYNC_POINT><SYNC_POINT_TYPE>%b</SYNC_POINT_TYPE>%b</SYNC_POINT>" % (kind, numbers)


def test_trim_moves_relative_sync_points_and_drops_those_outside():
    points = [sync_point(b"RELATIVE", sample) for sample in (100, 9000, 15000)] + [sync_point(b"ABSOLUTE", 7)]
    source = broadcast([0x7FFF] * 5, b"<SYNC_POINT_COUNT>4</SYNC_POINT_COUNT>", *points)
    cut = st.wav.trim(st.open(source), 0.25, 0.75)
    tree = ElementTree.fromstring(next(each.data for each in cut.metadata if each.id == "iXML"))
    assert [int(each.text) for each in tree.iter("SYNC_POINT_LOW")] == [5000, 7]
    assert tree.findtext("SYNC_POINT_COUNT") == "2" and "dropped 2 iXML sync points" in "".join(cut.notes)
    assert "loudness" not in "".join(cut.notes)


def test_loudness_is_cleared_when_the_audio_changes(tmp_path):
    media = st.open(
        broadcast([-2300, 500, -100, -1800, -2000], b"<LOUDNESS_VALUE>-23</LOUDNESS_VALUE><TAKE>1</TAKE>")
    )
    assert describe(st.wav.trim(media))["bext"]["loudness"] == -23
    for edited in (st.wav.trim(media, 0, 0.5), st.wav.concat([media, media])):
        bext_data, xml = (each.data for each in edited.metadata[:2])
        assert (
            struct.unpack_from("<5h", bext_data, 412) == (0x7FFF,) * 5
            and xml == b"<BWFXML><TAKE>1</TAKE></BWFXML>"
        )
        assert "cleared of their loudness" in "".join(edited.notes)


def test_info_shows_bext_and_cue_points_and_split_cuts_at_them(tmp_path):
    (path := tmp_path / "take.wav").write_bytes(broadcast([-2300, 0x7FFF, -100, -1800, -2000]))
    printed = succeed("info", path)
    for line in (
        "description: Take 1",
        "date: 2021-03-04",
        "time reference: 9",
        "loudness: -23.0",
        "history: A=PCM",
    ):
        assert line in printed
    assert "cue 1 at 0.250 s\ncue 2 at 0.750 s: Coda" in printed and "loudness range" not in printed
    succeed("split", path, "-o", tmp_path / "parts")
    pieces = {each.name: st.open(each).audio.num_samples for each in (tmp_path / "parts").iterdir()}
    assert pieces == {"take-01.wav": 4000, "take-02.wav": 8000, "take-03-Coda.wav": 4000}
