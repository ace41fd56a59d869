"""Every form and codec of WAV counts, decodes and rewrites as libsndfile or FFmpeg reads it."""

import io
import json
import struct

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import sampletables as st
from sampletables.pipeline import AudioDecoder
from tests.support.paths import CASES, CORPUS, needs_corpus
from tests.support.signals import chirp
from tests.wav import build
from tests.wav.build import chunk, codes, decoded, fmt, libsndfile_reads, riff, sound

PCM = {"PCM_U8": "pcm_u8", "ULAW": "pcm_mulaw", "ALAW": "pcm_alaw"}
WIDE = {"PCM_16": "s16", "PCM_24": "s24", "PCM_32": "s32", "FLOAT": "f32", "DOUBLE": "f64"}
BLOCKS = {"IMA_ADPCM": "adpcm_ima_wav", "MS_ADPCM": "adpcm_ms", "GSM610": "gsm_ms"}
FORMS = [
    (format, endian, subtype)
    for format, endian in [
        ("WAV", "FILE"),
        ("WAV", "BIG"),
        ("WAVEX", "FILE"),
        ("RF64", "FILE"),
        ("W64", "FILE"),
    ]
    for subtype in PCM | WIDE | BLOCKS
    if soundfile.check_format(format, subtype, endian)
]


def assert_windows_are_slices(source):
    decoder = AudioDecoder(source)
    whole, count = decoder.get_all_samples().data, len(decoder)
    assert whole.shape[1] == count == st.open(source).audio.num_samples
    for start, stop in [
        (count // 2, count),
        (0, count // 3),
        (count // 3, count // 3 + 700),
        (count - 1, count),
    ]:
        assert_allclose(decoder.get_samples(start, stop).data, whole[:, start:stop], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("format", "endian", "subtype"), FORMS)
def test_what_libsndfile_writes_reads_and_rewrites_alike(format, endian, subtype, stored):
    channels = 1 if subtype in BLOCKS else 3
    data = build.by_libsndfile(sound(3201, channels), subtype, format, endian)
    media, expected = st.open(data), libsndfile_reads(data)
    track = media.audio
    problems = ["wrong-fact"] * ((format, subtype) == ("W64", "MS_ADPCM"))  # libsndfile leaves it near 2**63.
    order = "be" if endian == "BIG" else "le"
    assert track.codec == ((PCM | BLOCKS).get(subtype) or f"pcm_{WIDE[subtype]}{order}")
    assert (track.sample_rate, track.num_channels, codes(media)) == (16000, channels, problems)
    assert track.num_samples == 3201 or (subtype in BLOCKS and track.num_samples == expected.shape[1])
    # FFmpeg and libsndfile round MS ADPCM's prediction differently, and the difference builds up in a block.
    assert_allclose(
        decoded(media), expected[:, : track.num_samples], rtol=0, atol=0.003 * (subtype == "MS_ADPCM")
    )
    assert_windows_are_slices(data)
    again = stored(media)
    assert again[:4] == data[:4].replace(b"RF64", b"RIFF")
    assert_array_equal(libsndfile_reads(again)[:, : track.num_samples], expected[:, : track.num_samples])
    assert_array_equal(decoded(again), decoded(media))


@pytest.mark.parametrize("codec", ["pcm_s24le", "adpcm_ima_wav", "adpcm_ms", "mp3", "mp2"])
@pytest.mark.parametrize(("format", "options"), [("wav", {}), ("wav", {"rf64": "always"}), ("w64", {})])
def test_what_ffmpeg_writes_reads_and_rewrites_alike(codec, format, options, stored):
    data = build.by_ffmpeg(sound(20000, 2), codec, format, **options)
    media, expected = st.open(data), build.ffmpeg_reads(data)
    count = media.audio.num_samples
    assert (media.audio.codec, codes(media)) == (codec, [])
    assert 20000 <= count <= expected.shape[1]
    assert_allclose(decoded(media), expected[:, :count], atol=1e-4)
    assert_windows_are_slices(data)
    again = stored(media)
    assert st.open(again).audio.num_samples == count
    assert_allclose(build.ffmpeg_reads(again)[:, :count], expected[:, :count], atol=1e-4)


def test_bw64_reads_like_rf64_and_stays_bw64(stored):
    data = build.by_libsndfile(sound(999, 2), "PCM_24", "RF64")
    again = stored(st.open(b"BW64" + data[4:]))
    assert again[:4] + again[12:16] == b"BW64ds64"
    assert_array_equal(decoded(again), libsndfile_reads(data))
    assert_array_equal(build.ffmpeg_reads(again), libsndfile_reads(data))


def test_ds64_gives_the_size_of_other_chunks_too():
    sizes = struct.pack("<QQQI4sQ", 0, 200, 100, 1, b"axml", 6)
    axml, data = chunk(b"axml", b"<xml/>", 2**32 - 1), chunk(b"data", build.pcm16(100), 2**32 - 1)
    media = st.open(riff(chunk(b"ds64", sizes), fmt(), axml, data, build.INFO, signature=b"RF64"))
    assert (media.audio.num_samples, media.metadata[0].data, codes(media)) == (100, b"<xml/>", [])


@pytest.mark.parametrize(
    ("header", "stored_bits", "valid_bits"),
    [
        (fmt(bits=12), 16, 12),
        (fmt(bits=20), 24, 20),
        (fmt(bits=24, align=4), 32, 24),
        (build.extensible(bits=32, valid=24), 32, 24),
        (build.extensible(bits=24, tail=bytes.fromhex("00002107d3118644c8c1ca000000")), 24, 24),
        (chunk(b"fmt ", fmt()[8:22]), 16, 16),
    ],
    ids=["12 in 16", "20 in 24", "24 in 32", "extensible 24 in 32", "ambisonic", "14-byte fmt"],
)
def test_valid_bits_fill_the_top_of_the_stored_ones(header, stored_bits, valid_bits):
    values = np.round(sound(500)[0].astype(float) * 2 ** (valid_bits - 1)).astype("<i4")
    body = (values << 32 - valid_bits).view(np.uint8).reshape(-1, 4)[:, 4 - stored_bits // 8 :].tobytes()
    media = st.open(riff(header, chunk(b"data", body)))
    assert (media.audio.description.bits_per_sample, codes(media)) == (valid_bits, [])
    assert_array_equal(decoded(media)[0], values / 2 ** (valid_bits - 1))


@pytest.mark.parametrize("top_byte", [0xFFFFFFFF, 0x00FFFFFF], ids=["sign", "zero"])
def test_24_bits_in_the_low_three_of_four_bytes_decode_at_full_scale(top_byte):
    values = np.round(sound(500)[0] * 2**23).astype("<i4")
    body = (values.view("<u4") & top_byte).tobytes()
    assert_array_equal(decoded(riff(fmt(bits=24, align=4), chunk(b"data", body)))[0], values / 2**23)


@pytest.mark.parametrize("level", [1, 0.001])
@pytest.mark.parametrize(
    ("header", "full_scale"),
    [(fmt(channels=2, bits=32, extra=b"\1\0"), 2**15), (fmt(channels=2, bits=24, align=8), 2**23)],
    ids=["16.8", "24.0"],
)
def test_cool_edit_s_floats_decode_as_in_ffmpeg(header, full_scale, level, stored):
    samples = sound(500, 2) * np.float32(level)
    data = riff(header, chunk(b"data", (samples.T * full_scale).astype("<f4").tobytes()))
    assert_array_equal(build.ffmpeg_reads(data), samples)
    assert_array_equal(decoded(data), samples)
    assert_array_equal(decoded(stored(st.wav.trim(st.open(data), 0.01))), samples[:, 160:])
    with pytest.raises(st.UnsupportedError, match="cannot append to pcm_f"):
        st.wav.Writer(io.BytesIO(data), append=True)


@pytest.mark.parametrize("extra", [b"", b"\0\0", b"\1\0\0\0"])
def test_other_extra_bytes_leave_32_bit_integers_as_they_are(extra):
    data = riff(fmt(bits=32, extra=extra), chunk(b"data", (sound(500) * 2**31).astype("<i4").tobytes()))
    assert_array_equal(decoded(data), build.ffmpeg_reads(data))


@pytest.mark.parametrize("bits", [16, 24])
def test_floats_that_really_are_narrow_are_refused_by_name(bits):
    with pytest.raises(st.UnsupportedError, match=f"pcm_f{bits}le"):
        decoded(riff(fmt(3, bits=bits), chunk(b"data", bytes(60))))


@pytest.mark.parametrize("codec", ["adpcm_ima_wav", "adpcm_ms"])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_short_last_block_counts_what_it_holds(codec, channels, stored):
    data = build.by_ffmpeg(sound(5000, channels), codec)
    data = build.with_chunks(data, data=build.chunks_of(data)[b"data"][:-400], fact=None)
    assert_array_equal(decoded(data), build.ffmpeg_reads(data))
    assert_array_equal(decoded(stored(st.open(data))), decoded(data))
    assert_windows_are_slices(data)


def test_the_table_has_a_sample_per_frame_but_one_row():
    table = st.open(build.plain(1000)).audio.table
    assert (len(table), len(table.rows.sizes)) == (1000, 1)
    assert_array_equal(table.offsets, 44 + 2 * np.arange(1000))


@pytest.mark.parametrize(
    ("stated", "count"), [((build.fact(777),), 777), ((), 401)], ids=["fact", "bit rate"]
)
def test_an_unknown_codec_counts_and_rewrites_but_is_named_when_decoded(stated, count, stored):
    data = riff(
        fmt(0x1234, bits=0, align=5, extra=b"own!"), *stated, chunk(b"data", bytes(range(2, 156)) * 13)
    )
    media = st.open(data)
    assert (media.audio.codec, media.audio.num_samples) == ("0x1234", count)
    assert stored(media) == data
    for use in (AudioDecoder, st.wav.trim, lambda media: st.wav.concat([media, media])):
        with pytest.raises(st.UnsupportedError, match="0x1234"):
            use(media)


def test_mp3_frames_are_found_after_a_tag_and_junk_between_them_is_reported():
    data = build.by_ffmpeg(sound(20000), "mp3")
    frames, cut = build.chunks_of(data)[b"data"], int(st.open(data).audio.table.sizes[:5].sum())
    tagged = build.with_chunks(data, data=b"ID3\4\0\0\0\0\0\4\xff\xfb\x90\0" + frames)
    broken = build.with_chunks(data, data=frames[:cut] + b"junk" + frames[cut:])
    assert (codes(st.open(tagged)), codes(st.open(broken))) == ([], ["stray-bytes"])
    assert_array_equal(decoded(tagged), decoded(data))
    assert_array_equal(decoded(broken), decoded(data))
    with pytest.raises(st.LimitError, match="table_rows"):
        st.open(data, limits=st.Limits(table_rows=10))


@pytest.mark.parametrize("path", sorted(CASES.glob("w_*.wav")), ids=lambda path: path.name)
def test_cases_count_decode_and_mend(path, stored):
    case, media = json.loads((CASES / "expected.json").read_text())[path.name], st.open(path)
    assert (media.audio.num_samples, bool(media.problems)) == (case["samples"], "damage" in case)
    for start, stop, source in case["chirp"]:
        # Making a stereo file of the chirp took 3 dB off each channel.
        error = decoded(media)[0, start:stop] * media.audio.num_channels**0.5 - chirp(
            stop - start, media.audio.sample_rate, source
        )
        assert np.sqrt(np.mean(error**2)) < (0.02 if "adpcm" in path.name else 1e-4)
    assert_windows_are_slices(path)
    mended = stored(st.wav.repair(media))
    count = case.get("samples_after_repair", case["samples"])
    assert (st.open(mended).audio.num_samples, codes(st.open(mended))) == (count, [])
    assert_array_equal(libsndfile_reads(mended)[:, :count], decoded(mended))


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("wav/*.wav")), ids=lambda path: path.name)
def test_corpus_files_read_as_libsndfile_does_and_rewrite(path, stored):
    entry, media = json.loads((CORPUS / "expected.json").read_text())[f"wav/{path.name}"], st.open(path)
    track, samples = media.audio, decoded(media)
    assert (track.sample_rate, track.num_channels) == (entry["sample_rate"], entry["channels"])
    count = entry.get("frames", 0) if track.description.is_pcm else entry["header_frames"]["fact_chunk"]
    assert (track.num_samples, codes(media)) == (count, ["truncated"] * ("truncated" in path.name))
    if path.name == "s24_in_4_bytes.wav":
        # libsndfile ignores the block size and reads these four words as packed three-byte samples.
        assert_array_equal(samples.T.ravel() * 2**23, [-96, 23052, 8388607, -8360672])
    elif track.codec != "mp3":
        assert_array_equal(samples, libsndfile_reads(path)[:, :count])
    else:
        assert_allclose(samples, build.ffmpeg_reads(path)[:, :count], atol=1e-4)
    assert_windows_are_slices(path)
    again = st.open(stored(media))
    assert_array_equal(decoded(again), samples)
    assert [(m.id, m.data) for m in again.metadata] == [(m.id, m.data) for m in media.metadata]
    assert not again.problems
