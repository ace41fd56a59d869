"""Chunks in odd places and sizes that are wrong: what opens cleanly, what is damage, and what mends it."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sampletables as st
from sampletables.pipeline import AudioDecoder
from sampletables.source import BytesSource
from sampletables.wav.reader import list_chunks
from tests.wav import build
from tests.wav.build import INFO, chunk, codes, decoded, fmt, pcm16, plain, riff, sound

AUDIO = pcm16(3000)
DATA = chunk(b"data", AUDIO)
SAMPLES = np.frombuffer(AUDIO, "<i2")[None] / 32768

UNUSUAL = {
    "odd chunk": riff(fmt(), chunk(b"note", b"abc"), DATA),
    "no pad byte": riff(fmt(), chunk(b"note", b"abc", pad=b""), DATA),
    "no pad byte before an unknown id": riff(
        fmt(), chunk(b"note", b"a", pad=b""), chunk(b"abcd", b"x" * 66), DATA
    ),
    "pad byte is a letter": riff(chunk(b"note", b"abc", pad=b"x"), fmt(), DATA),
    "no last pad byte": riff(fmt(), DATA, chunk(b"note", b"abc", pad=b"")),
    "fmt after data": riff(DATA, INFO, fmt()),
    "stale fact in PCM": riff(fmt(), DATA, build.fact(7)),
    "unknown chunk after data": riff(fmt(), DATA, chunk(b"abcd", b"12")),
    "RIFF size too small": riff(fmt(), DATA, INFO, size=36),
    "RIFF size too large": riff(fmt(), DATA, size=len(AUDIO) + 44),
    "streamed": riff(fmt(), chunk(b"data", AUDIO, 2**32 - 1), size=2**32 - 1),
    "streamed by SoX": riff(fmt(), chunk(b"data", AUDIO, 0x7FFFF000), size=0x7FFFF024),
    "streamed, then tagged": riff(fmt(), chunk(b"data", AUDIO, 0x7FFF0000), INFO, size=0x7FFF0024),
    "zeros at the end": riff(fmt(), DATA) + bytes(100),
    "ID3v1 tag": riff(fmt(), DATA) + b"TAG" + b"a title".ljust(125),
    "half a frame": riff(fmt(), chunk(b"data", AUDIO + b"x")),
}
DAMAGED = {
    "unfinished": (riff(fmt(), chunk(b"data", AUDIO, 0), size=36), 3000, 3000),
    "unfinished with a list": (riff(fmt(), chunk(b"data", AUDIO, 0), INFO, size=0), 3000, 3000),
    "stale-header": (riff(fmt(), chunk(b"data", AUDIO, 2000), size=2036), 1000, 3000),
    "stale-header inside a frame": (riff(fmt(), chunk(b"data", AUDIO, 2001), INFO), 1000, 3000),
    "wrong-data-size": (riff(fmt(), chunk(b"data", AUDIO, 9000), INFO), 3000, 3000),
    "truncated inside a frame": (plain(3000)[: 44 + 2001], 1000, 1000),
    "truncated after the header": (plain(3000)[:44], 0, 0),
    "truncated inside a later chunk": (plain(3000, INFO)[:-3], 3000, 3000),
    "truncated inside a later header": (plain(3000, INFO)[: 44 + 6000 + 5], 3000, 3000),
    "wrong-block-align": (riff(fmt(align=4), DATA), 3000, 3000),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_file_has_no_problems(name, stored):
    media = st.open(UNUSUAL[name])
    again = stored(media)
    assert codes(media) == codes(st.open(again)) == []
    assert_array_equal(decoded(media), SAMPLES)
    assert_array_equal(build.libsndfile_reads(again), SAMPLES)
    assert [m.data for m in st.open(again).metadata] == [m.data for m in media.metadata]


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_reported_and_mended(name, stored):
    data, before, after = DAMAGED[name]
    media = st.open(data)
    assert [(p.code, p.repairable) for p in media.problems] == [(name.split()[0], True)]
    assert_array_equal(decoded(media), SAMPLES[:, :before])
    mended = st.wav.repair(media)
    assert len(mended.notes) == 1
    assert_array_equal(decoded(mended), SAMPLES[:, :after])
    again = stored(mended)
    assert codes(mended) == codes(st.open(again)) == []
    assert build.chunks_of(again)[b"data"] == AUDIO[: 2 * after]
    assert build.chunks_of(again)[b"fmt "] == fmt()[8:]


def test_a_sound_file_is_rewritten_byte_for_byte(stored):
    data = riff(chunk(b"bext", b"b" * 603), fmt(), INFO, DATA, chunk(b"id3 ", b"tag")) + b"TAG" + bytes(125)
    media = st.open(data)
    assert [(m.id, m.size) for m in media.metadata] == [("bext", 603), ("LIST", 20), ("id3 ", 3)]
    assert stored(media) == stored(st.wav.repair(media)) == data
    assert st.wav.repair(media).notes == ()


@pytest.mark.parametrize("name", ["stale-header", "stale-header inside a frame"])
def test_rewriting_keeps_the_audio_that_a_stale_header_leaves_out(name, stored):
    again = st.open(stored(st.open(DAMAGED[name][0])))
    assert again.audio.num_samples == 1000
    assert_array_equal(decoded(st.wav.repair(again)), SAMPLES)


def test_a_truncated_file_keeps_its_missing_samples_in_the_table():
    track = st.open(plain(3000)[:2044]).audio
    assert (len(track.table), track.num_samples) == (3000, 1000)


@pytest.mark.parametrize("later", [(), (INFO,), (chunk(b"abcd", b"123"), chunk(b"efgh", b""))])
def test_a_size_of_zero_is_true_when_chunks_or_nothing_follow(later):
    media = st.open(riff(fmt(), chunk(b"data", b""), *later))
    assert (media.audio.num_samples, len(media.metadata), codes(media)) == (0, len(later), [])


@pytest.mark.parametrize("audio", [bytes(64), b"~~}}" * 16, b"abcd\4\0\0\0" + b"\x80" * 56])
def test_audio_that_resembles_a_chunk_is_still_audio(audio):
    media = st.open(riff(fmt(bits=8), chunk(b"data", audio, 0), size=36))
    assert (media.audio.num_samples, codes(media)) == (64, ["unfinished"])


def test_a_second_data_chunk_is_reported_and_kept(stored):
    data = plain(3000, chunk(b"data", b"more"))
    mended = st.wav.repair(st.open(data))
    assert (codes(mended), stored(mended)) == (["second-data-chunk"], data)
    assert mended.notes[0].startswith("could not mend")


@pytest.mark.parametrize("later", [b"", INFO])
def test_a_size_that_wrapped_at_4_gib_is_unwrapped(later, tmp_path):
    head = riff(fmt(), chunk(b"data", b"", len(AUDIO)), size=36 + len(AUDIO) + len(later))
    media = st.open(build.sparse_file(tmp_path / "long.wav", head, 2**32, AUDIO + later))
    assert (media.audio.num_samples, codes(media)) == (2**31 + 3000, ["wrapped-size"])
    assert_array_equal(AudioDecoder(media).get_samples(2**31).data, SAMPLES)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 2**32 - 1])
def test_a_stream_may_outgrow_the_size_in_its_header(size, tmp_path):
    head = riff(fmt(), chunk(b"data", b"", size), size=size)
    media = st.open(build.sparse_file(tmp_path / "long.wav", head, 2**32 + 2, AUDIO))
    assert (media.audio.num_samples, codes(media)) == (2**31 + 3001, [] if size else ["unfinished"])


@pytest.mark.parametrize(
    ("fact", "count", "mended"),
    [
        (4500, 4500, None),
        (5085, 5085, None),
        (None, 5085, None),
        (4069, 4069, None),
        (4068, 5085, 5085),
        (5086, 5085, 5085),
        (0, 5085, 5085),
        (9000, 5085, 4500),
        (2250, 5085, 4500),
    ],
)
def test_fact_counts_only_inside_the_last_block(fact, count, mended, stored):
    media = st.open(build.with_fact(build.by_ffmpeg(sound(4500, 2), "adpcm_ima_wav"), fact))
    assert (media.audio.num_samples, codes(media)) == (count, ["wrong-fact"] if mended else [])
    assert decoded(media).shape == (2, count)
    assert build.fact_of(stored(st.wav.repair(media))) == (mended or count)


def test_fact_does_not_count_floats_but_is_corrected(stored):
    media = st.open(build.with_fact(build.by_libsndfile(sound(100, 2), "FLOAT"), 200))
    assert (media.audio.num_samples, codes(media)) == (100, ["wrong-fact"])
    assert build.fact_of(stored(st.wav.repair(media))) == 100


def test_fact_counts_mp3():
    data = build.by_ffmpeg(sound(20000), "mp3")
    assert decoded(build.with_fact(data, 20500)).shape == (1, 20500)
    assert decoded(build.with_fact(data, None)).shape == build.ffmpeg_reads(data).shape


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *((plain(10)[:length], "cut short") for length in (4, 11, 12, 18, 30, 36, 43)),
        (riff(fmt()), "no data chunk"),
        (riff(DATA), "no fmt chunk"),
        (riff(fmt(channels=0), DATA), "0 channels"),
        (riff(fmt(rate=0), DATA), "0 Hz"),
        (riff(fmt(bits=72), DATA), "72 bits"),
        (riff(fmt(0xFFFE), DATA), "needs 40"),
        (riff(fmt(0x11, bits=4, align=0), DATA), "blocks of 0 bytes"),
        (riff(fmt(), chunk(b"LIST", b"wavl" + DATA)), "wave list"),
        (riff(fmt(), chunk(b"JUNK", b"") * 60_000, DATA), "more than 50,000 chunks"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_broken_header_is_refused_with_the_name_and_the_cause(data, cause):
    with pytest.raises(st.MediaError, match=f"^broken.wav: .*{cause}"):
        st.open(BytesSource(data, "broken.wav"))


def test_a_plain_file_opens_with_one_read():
    reads = []

    class Counted(BytesSource):
        def open(self):
            reader = super().open()
            fetch = reader.fetch
            reader.fetch = lambda *place: reads.append(place) or fetch(*place)
            return reader

    assert st.open(Counted(plain(30000))).audio.num_samples == 30000
    assert len(reads) == 1


def tree(data):
    with BytesSource(data).open() as reader:
        return list(list_chunks(reader, st.Limits()))


def test_the_tree_lists_children_and_goes_as_far_as_it_can():
    head = [(1, "fmt ", 12, 24), (1, "data", 36, 28)]
    assert tree(plain(10, INFO)) == [(0, "RIFF", 0, 92), *head, (1, "LIST", 64, 28), (2, "INAM", 76, 16)]
    assert tree(plain(10)[:30]) == [(0, "RIFF", 0, 30), head[0]]


def test_lists_nested_past_the_limit_are_refused():
    nested = b""
    for _ in range(40):
        nested = b"LIST" + struct.pack("<I", 4 + len(nested)) + b"deep" + nested
    with pytest.raises(st.LimitError, match="nesting"):
        tree(plain(10, nested))


def test_a_stale_fact_does_not_hide_a_recovered_short_block(stored):
    data = build.with_fact(build.by_ffmpeg(sound(1100, 2), "adpcm_ima_wav"), 1100)
    mended = st.wav.repair(st.open(data + build.chunks_of(data)[b"data"][:56]))
    assert mended.audio.num_samples == st.open(stored(mended)).audio.num_samples == 2 * 1017 + 49


@pytest.mark.parametrize("claimed", [1, 2000])
@pytest.mark.parametrize("later", [b"", chunk(b"data", b"more")])
def test_a_stale_header_is_rewritten_as_it_stands(claimed, later, stored):
    data = riff(fmt(), chunk(b"data", AUDIO, claimed), later)
    assert stored(st.open(data)) == data


@pytest.mark.parametrize(("stated", "count"), [((build.fact(150),), 75), ((build.fact(1),), 1), ((), 50)])
def test_a_truncated_file_of_an_unknown_codec_counts_its_share(stated, count, stored):
    media = st.open(riff(fmt(0x1234, align=4), *stated, chunk(b"data", bytes(400)))[:-199])
    assert media.audio.num_samples == st.open(stored(media)).audio.num_samples == count


def test_junk_after_the_last_chunk_never_becomes_audio(stored):
    junk = b"\x80junk" * 20
    assert stored(st.open(plain(10, INFO) + junk)) == plain(10, INFO) + junk
    assert stored(st.open(riff(chunk(b"data", b""), fmt()) + junk)) == plain(0)
