"""A rewritten file holds the same packets, by FFmpeg's reading, and presents the same."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

import sampletables as st
from sampletables.mp4.reader import list_boxes
from sampletables.opening import as_source
from tests.support import oracle
from tests.support.expected import CASE_FACTS, corpus_mp4s
from tests.support.paths import CASES, CORPUS
from tests.support.presented import barcodes, case, outline, sound, written

WHOLE_CASES = [name for name in CASE_FACTS if name[0] != "w" and "moov.m" not in name and "trunc" not in name]
FILES = [
    *(pytest.param(CASES, name, id=name) for name in WHOLE_CASES),
    *(
        pytest.param(CORPUS, name, id=name)
        for name in corpus_mp4s(clear_only=True)
        if isinstance(name, str) and "truncated" not in name
    ),
]


def kinds(path, depth=None):
    with as_source(path).open() as reader:
        return [kind for level, kind, _, _ in list_boxes(reader, st.Limits()) if depth in (None, level)]


def packet_bytes(media):
    with media.tracks[0].source.open() as reader:
        return [
            b"".join(reader.read_ranges(rows.offsets.tolist(), rows.times_count(rows.sizes).tolist()))
            for rows in (track.table.rows for track in media.tracks)
        ]


@pytest.mark.parametrize(("folder", "name"), FILES)
def test_ffmpeg_reads_the_same_packets_after_a_rewrite(folder, name, tmp_path):
    media = st.open(folder / name)
    out = written(media, tmp_path)
    assert outline(st.open(out)) == outline(media)
    assert packet_bytes(st.open(out)) == packet_bytes(media)
    assert oracle.packets(out) == oracle.packets(folder / name)
    top = kinds(out, 0)
    assert top.index("moov") < top.index("mdat") and top.count("mdat") == 1 and "moof" not in top


@pytest.mark.parametrize(("folder", "name"), FILES)
def test_fragmenting_and_defragmenting_presents_the_same(folder, name, tmp_path):
    media = st.open(folder / name)
    try:
        fragmented = written(media, tmp_path, "fragmented.mp4", fragment_seconds=0.5)
    except st.UnsupportedError as error:
        frames = media.video.frames
        assert "trailing frames" in str(error) and frames.order[-1] not in frames.samples[-1:]
        return
    assert {"sidx", "moof"} <= set(kinds(fragmented, 0))
    flat = written(st.open(fragmented), tmp_path)
    assert outline(st.open(fragmented)) == outline(st.open(flat))
    # The last edit now ends with the table, and no longer where the old movie timescale rounded it to.
    assert outline(st.open(flat), durations=False) == outline(media, durations=False)
    for before, after in zip(media.tracks, st.open(flat).tracks, strict=True):
        assert abs(before.duration - after.duration) < Fraction(1, 25)
    for track in (track for track in media.tracks if track.kind == "video"):
        ours, theirs = (
            oracle.packets(p, ignore_editlist="1").get(track.id, []) for p in (fragmented, folder / name)
        )
        assert [packet[:2] for packet in ours] == [packet[:2] for packet in theirs]


@pytest.mark.parametrize("name", ["av_control.mp4", "av_editlist_hides_head.mp4", "av_video_starts_late.mp4"])
def test_ffmpeg_shows_the_frames_of_a_fragmented_file_when_we_do(name, tmp_path):
    out = written(case(name), tmp_path, fragment_seconds=1)
    shown = [(t, n) for t, n in zip(oracle.frame_times(out), oracle.barcodes(out), strict=True) if t >= 0]
    assert shown == list(zip(oracle.frame_times(CASES / name), barcodes(out), strict=True))
    np.testing.assert_allclose(sound(out), sound(CASES / name), atol=1e-6)


@pytest.mark.parametrize("name", ["av_control.mp4", "a_pcm_in_mov.mov", "av_timecode_track.mov"])
@pytest.mark.parametrize("options", [{"interleave_seconds": "0.2"}, {"force_co64": True}])
def test_layout_options_change_no_sample(name, options, tmp_path):
    out = written(case(name), tmp_path, **options)
    assert outline(st.open(out)) == outline(case(name))
    assert np.array_equal(oracle.audio_samples(out), oracle.audio_samples(CASES / name))
    assert ("co64" in kinds(out), "stco" in kinds(out)) == (
        "force_co64" in options,
        "force_co64" not in options,
    )


@pytest.mark.parametrize("period", [Fraction(1, 5), 2])
def test_the_interleave_period_is_the_length_of_a_chunk(period, tmp_path):
    table = st.open(written(case("av_control.mp4"), tmp_path, interleave_seconds=period)).video.table
    assert 1 + np.count_nonzero(np.diff(table.offsets) != table.sizes[:-1]) == 4 / period


def test_kept_tracks_keep_their_ids_and_lose_references_to_dropped_ones(tmp_path):
    media = case("av_timecode_track.mov")
    assert "tref" in kinds(written(media, tmp_path))
    out = written(st.mp4.select_tracks(media, drop=[3]), tmp_path)
    assert [track.id for track in st.open(out).tracks] == [1, 2] and "tref" not in kinds(out)
    out = written(st.mp4.select_tracks(media, keep=[2]), tmp_path)
    assert oracle.packets(out) == {2: oracle.packets(CASES / "av_timecode_track.mov")[2]}
    with pytest.raises(st.UnsupportedError, match="no track 9"):
        st.mp4.select_tracks(media, drop=[9])


@pytest.mark.parametrize("name", corpus_mp4s(clear_only=True))
def test_every_box_survives(name, tmp_path):
    rebuilt = "free skip wide stz2 stsz co64 stco stss ctts edts elst tref sidx styp mfra tfra mfro prft ssix"
    fragments = "moof mfhd traf tfhd tfdt trun mvex trex mehd trep leva uuid"
    lost = set(kinds(CORPUS / name)) - set(kinds(written(st.mp4.repair(st.open(CORPUS / name)), tmp_path)))
    assert {kind for kind in lost if kind.isprintable()} <= {*rebuilt.split(), *fragments.split()}


def test_a_truncated_file_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(st.MalformedError, match="repair"):
        written(case("av_truncated_download.mp4"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_file_can_be_built_from_packets(tmp_path):
    with av.open(str(CASES / "v_control.mp4")) as container:
        config = container.streams.video[0].codec_context.extradata
        packets = [packet for packet in container.demux() if packet.size]
    track = st.mp4.track_from_packets(
        map(bytes, packets),
        st.mp4.video_entry("h264", 160, 96, config),
        timescale=12800,
        durations=512,
        composition_offsets=[packet.pts - packet.dts for packet in packets],
        sync=[packet.is_keyframe for packet in packets],
    )
    media = st.Media([track])
    assert barcodes(media) == oracle.barcodes(written(media, tmp_path)) == list(range(100))


@pytest.mark.parametrize("rate", [8000, 96_000])
def test_pcm_can_be_built_from_packets(rate, tmp_path):
    values = np.arange(-500, 500, dtype="<i2")
    entry = st.mp4.audio_entry("pcm_s16le", rate, 1)
    track = st.mp4.track_from_packets(
        map(np.ndarray.tobytes, values[:, None]), entry, timescale=rate, durations=1
    )
    out = written(st.Media([track]), tmp_path)
    assert np.array_equal(oracle.audio_samples(out)[0] * 32768, values)
    assert np.array_equal(sound(out)[0] * 32768, values) and st.open(out).audio.sample_rate == rate


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_a_file_in_memory_rewrites_alike(wrap, tmp_path):
    media = st.open(wrap((CASES / "av_fragmented.mp4").read_bytes()))
    assert (
        written(media, tmp_path).read_bytes()
        == written(case("av_fragmented.mp4"), tmp_path, "b").read_bytes()
    )


def test_a_rewrite_of_a_rewrite_is_the_same_bytes(tmp_path):
    first = written(case("av_timecode_track.mov"), tmp_path)
    before = first.read_bytes()
    assert written(st.open(first), tmp_path).read_bytes() == before
