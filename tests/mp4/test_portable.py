"""Portable cuts and joins hide no picture, copy all that they can, and keep sound with the picture."""

import pickle
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest

import sampletables as st
from tests.support import oracle
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.expected import expected_frames
from tests.support.paths import CASES, CORPUS, needs_corpus
from tests.support.presented import barcodes, case, findings, sound, written

FRAME = Fraction(1, 25)


def planes(path, **options):
    with av.open(str(path), options=options) as container:
        return [
            np.concatenate([as_values(plane, frame.format).ravel() for plane in frame.planes])
            for frame in container.decode(video=0)
        ]


def as_values(plane, format):
    """A plane without its padding, scaled to 8 bits."""
    bits = format.components[0].bits
    rows = np.frombuffer(plane, np.uint16 if bits > 8 else np.uint8).reshape(plane.height, -1)
    return rows[:, : plane.width] / np.float32(2 ** (bits - 8))


def check_pictures(out, wanted, media):
    """FFmpeg, ignoring edits, gives just these pictures. Returns how many were re-encoded."""
    found = planes(out, ignore_editlist="1")
    errors = np.array([np.mean((a - b) ** 2) for a, b in zip(found, wanted, strict=True)])
    [note] = [note for note in media.notes if "re-encoded " in note and " of " in note]
    count = int(note.split()[3])
    assert np.count_nonzero(errors) <= count and errors.max() < 255**2 / 10**4.3  # 43 dB.
    assert all(len(track.edits) <= 1 for track in st.open(out).tracks)
    assert not any("--portable" in note for note in media.notes)
    return count


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize(
    ("first", "stop", "count"), [(0, 50, 0), (0, 29, 0), (0, 27, 2), (5, 29, 7), (14, 20, 6), (24, 41, 0)]
)
def test_only_the_pictures_at_the_cuts_are_reencoded(codec, first, stop, count, tmp_path):
    source = encode(tmp_path / "in.mp4", VideoSpec(codec))
    cut = st.mp4.trim(st.open(source), first * FRAME, stop * FRAME, portable=True)
    out = written(cut, tmp_path)
    assert check_pictures(out, planes(source)[first:stop], cut) == count
    assert barcodes(cut) == barcodes(pickle.loads(pickle.dumps(cut))) == list(range(first, stop))
    assert oracle.frame_times(out) == [n * FRAME for n in range(stop - first)] and findings(out) == []


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize(("stop", "first"), [(17, 21), (18, 24), (9, 24), (29, 24), (25, 36), (37, 12)])
def test_parts_follow_each_other_at_any_kind_of_picture(codec, stop, first, tmp_path):
    source = encode(tmp_path / "in.mp4", VideoSpec(codec))
    parts = [st.mp4.trim(st.open(source), a * FRAME, b * FRAME) for a, b in ((0, stop), (first, 45))]
    joined, pictures = st.mp4.concat(parts, portable=True), planes(source)
    out = written(joined, tmp_path)
    assert check_pictures(out, pictures[:stop] + pictures[first:45], joined) < 15
    assert barcodes(out) == [*range(stop), *range(first, 45)] and findings(out) == []


@pytest.mark.parametrize(
    "spec",
    [
        VideoSpec(pix_fmt="yuv420p10le"),
        VideoSpec(pix_fmt="yuv444p"),
        VideoSpec("libx265", pix_fmt="yuv422p10le"),
        VideoSpec(options={"profile": "baseline", "g": "12"}),
        VideoSpec(options={"flags": "+ildct+ilme", "g": "12"}),
        VideoSpec(options={"x264-params": "intra-refresh=1:keyint=12"}),
        VideoSpec(options={"x264-params": "aud=1:repeat-headers=1:keyint=12"}),
        VideoSpec(attributes={"sample_aspect_ratio": Fraction(4, 3), "color_range": 2, "colorspace": 1}),
    ],
    ids=str,
)
def test_reencoded_pictures_have_the_form_and_tags_of_their_neighbours(spec, tmp_path):
    source = encode(tmp_path / "in.mp4", spec)
    cut = st.mp4.trim(st.open(source), 5 * FRAME, 31 * FRAME, portable=True)
    out = written(cut, tmp_path)
    check_pictures(out, planes(source)[5:31], cut)
    forms = []
    for path in (source, out):
        with av.open(str(path)) as container:
            frames = container.decode(video=0)
            forms.append({(f.format.name, f.color_range, f.colorspace, f.interlaced_frame) for f in frames})
    before, after = st.open(source).video, st.open(out).video
    assert forms[0] == forms[1] and before.pixel_aspect == after.pixel_aspect
    if spec.options and "profile" in spec.options:
        assert {entry.extradata[1] for entry in after.table.entries} == {66}


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_noise_is_reencoded_as_finely(codec, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    noise = lambda *_: rng.integers(0, 256, (96, 160, 3), np.uint8)  # noqa: E731
    monkeypatch.setattr("tests.support.encode.barcode_picture", noise)
    source = encode(tmp_path / "in.mp4", VideoSpec(codec, 12))
    cut = st.mp4.trim(st.open(source), 2 * FRAME, portable=True)
    assert check_pictures(written(cut, tmp_path), planes(source)[2:], cut) == 10


@pytest.mark.parametrize(
    "name", sorted(path.name for path in CASES.glob("*v_*") if "no_moov" not in path.name)
)
def test_an_awkward_file_becomes_portable(name, tmp_path):
    if name in ("v_bframes_ctts_missing.mp4", "v_stss_missing.mp4"):
        media = st.mp4.repair(case(name))
    else:
        media = case(name)
    joined = st.mp4.concat([st.mp4.trim(media, media.duration / 3), media], portable=True)
    wanted = barcodes(st.mp4.trim(media, media.duration / 3)) + barcodes(media)
    for seconds in (None, 1):
        out = written(joined, tmp_path, fragment_seconds=seconds)
        assert barcodes(out) == wanted and len(planes(out, ignore_editlist="1")) == len(wanted)
        assert all(len(track.edits) <= 1 for track in st.open(out).tracks) and findings(out) == []


@pytest.mark.parametrize("name", ["41_h264_field_per_sample.mp4", "42_intra_refresh_no_idr.mp4"])
def test_fields_and_a_stream_with_no_keyframe_are_cut(name, tmp_path):
    media = case(f"reported/{name}")
    cut = st.mp4.trim(media, media.video.frames.time_of(4), media.video.frames.time_of(25), portable=True)
    check_pictures(written(cut, tmp_path), planes(CASES / "reported" / name)[4:25], cut)


def test_a_cut_between_frames_moves_to_the_first_frame(tmp_path):
    out = written(st.mp4.trim(case("av_control.mp4"), 1.33, 2.5, portable=True), tmp_path)
    assert barcodes(out) == list(range(34, 63)) and st.open(out).duration == 29 * FRAME
    assert oracle.frame_times(out) == [n * FRAME for n in range(29)]


def test_a_join_gives_each_parts_last_frame_its_whole_length(tmp_path):
    parts = [st.mp4.trim(case("av_control.mp4"), *each) for each in ((0.33, 0.8001), (2.01, 2.5), (1, 1.2))]
    out = written(st.mp4.concat(parts, portable=True), tmp_path)
    assert oracle.barcodes(out) == [*range(9, 21), *range(51, 63), *range(25, 30)]
    assert oracle.frame_times(out) == [n * FRAME for n in range(29)]


def test_a_late_video_holds_its_first_frame_and_loses_no_sound(tmp_path):
    media = case("av_video_starts_late.mp4")
    out = st.open(written(st.mp4.trim(media, portable=True), tmp_path))
    assert barcodes(out) == expected_frames("av_video_starts_late.mp4")
    assert out.video.frames.seconds.tolist() == [0, *media.video.frames.seconds[1:].tolist()]
    np.testing.assert_allclose(sound(out), sound(media), atol=0.002)


def test_other_codecs_name_keyframes_and_are_portable_with_them(tmp_path):
    media = st.open(encode(tmp_path / "in.mp4", VideoSpec("libvpx-vp9", options={"g": "12"}), AudioSpec()))
    with pytest.raises(st.UnsupportedError, match=r"not vp9; cut it with --keyframes"):
        st.mp4.trim(media, 0.6, 1.4, portable=True)
    part = st.mp4.trim(media, 0.6, 1.4, keyframes=True)
    assert oracle.barcodes(written(st.mp4.concat([part, part], portable=True), tmp_path)) == 2 * [
        *range(12, 35)
    ]


def test_damaged_pictures_are_not_reencoded(tmp_path):
    data = bytearray((CASES / "v_control.mp4").read_bytes())
    start, stop = case("v_control.mp4").video.table.byte_range(1)
    data[start + 12 : stop] = np.random.default_rng(0).bytes(stop - start - 12)
    with pytest.raises(st.DecodeError, match="cannot be re-encoded"):
        st.mp4.trim(st.open(bytes(data)), FRAME, portable=True)


def packet_times(path):
    """The checksum of each packet of sound, and when FFmpeg plays it."""
    return [(checksum, time) for checksum, _, time, _, _ in oracle.packets(path)[2]]


@pytest.mark.parametrize(
    ("codec", "rate", "packet"),
    [("aac", 44_100, 1024), ("libopus", 48_000, 960), ("libmp3lame", 48_000, 1152), ("ac3", 48_000, 1536)],
)
@pytest.mark.parametrize("seconds_of_sound", [2, 0.7])
def test_sound_stays_within_half_a_packet_over_many_parts(codec, rate, packet, seconds_of_sound, tmp_path):
    """Parts whose sound is short, or missing, are filled with silence."""
    sound_spec = AudioSpec(codec, int(seconds_of_sound * rate), rate=rate, layout="stereo")
    source = encode(tmp_path / "in.mp4", VideoSpec(options={"g": "1"}), sound_spec)
    ranges = [(7 * n % 40 * FRAME, (7 * n % 40 + 3 + n % 7) * FRAME) for n in range(100, 0, -1)]
    joined = st.mp4.concat([st.mp4.trim(st.open(source), *each) for each in ranges], portable=True)
    out = written(joined, tmp_path)
    origins, starts = dict(packet_times(source)), np.cumsum([0, *(end - start for start, end in ranges)])
    found, length = packet_times(out), Fraction(packet, rate)
    assert {b - a for (_, a), (_, b) in pairwise(found)} == {length}
    assert seconds_of_sound < 2 or all(checksum in origins for checksum, _ in found)  # No needless silence.
    checked = 0
    for checksum, time in found:
        part = int(starts.searchsorted(time + length / 2, "right")) - 1
        if checksum in origins and starts[part] + length < time < starts[min(part + 1, 100)] - 2 * length:
            assert abs(time - starts[part] + ranges[part][0] - origins[checksum]) <= length / 2 + Fraction(
                1, rate
            )
            checked += 1
    assert checked > 100 and len(st.open(out).audio.edits) == 1 and findings(out) == []


@pytest.mark.parametrize("start", [0, 0.3, 0.34, 0.37])
def test_parts_shorter_than_a_packet_join(start, tmp_path):
    media = st.open(encode(tmp_path / "in.mp4", AudioSpec("flac")))
    parts = [st.mp4.trim(media, start, start + 0.01), st.mp4.trim(media, 1, 1.01), st.mp4.trim(media, 1, 2)]
    out = st.open(written(st.mp4.concat(parts, portable=True), tmp_path))
    assert abs(out.audio.num_samples - 48_960) <= media.audio.table.durations[0] / 2 and findings(out) == []


def test_pcm_is_exact_and_its_gaps_are_silent(tmp_path):
    media = st.open(encode(tmp_path / "in.mov", VideoSpec(), AudioSpec("pcm_s16le", 48_000)))
    parts = [st.mp4.trim(media, 0.52, 1.4), st.mp4.trim(media, 0.2, 0.6)]
    out = written(st.mp4.concat(parts, portable=True), tmp_path, "out.mov")
    np.testing.assert_array_equal(oracle.audio_samples(out), sound(st.mp4.concat(parts)))


def test_a_gap_in_the_timestamps_of_sound_becomes_silence(tmp_path):
    media = case("a_aac_timestamp_gap.m4a")
    out = written(st.mp4.trim(media, portable=True), tmp_path)
    assert abs(oracle.audio_samples(out).shape[1] - media.audio.num_samples) <= 1024
    assert oracle.audio_samples(CASES / "a_aac_timestamp_gap.m4a").shape[1] < media.audio.num_samples - 2048


def test_the_default_names_the_flag_only_where_it_would_help():
    media = case("av_control.mp4")
    needing = [st.mp4.trim(media, 1.32, 2.52), st.mp4.concat([media, media])]
    needing.append(st.mp4.concat([needing[0], needing[0]]))
    assert [sum("--portable" in note for note in each.notes) for each in needing] == [1, 1, 1]
    silent = case("v_control.mp4")
    for each in (st.mp4.trim(media), st.mp4.concat([silent, silent]), st.mp4.trim(needing[0], portable=True)):
        assert not any("--portable" in note for note in each.notes)


def test_a_default_join_of_other_parameter_sets_decodes_by_its_first_description(tmp_path):
    parts = [
        encode(tmp_path / f"{crf}.mp4", VideoSpec(options={"crf": crf, "g": "12"})) for crf in ("18", "28")
    ]
    joined = st.mp4.concat(map(st.open, parts))
    again = st.mp4.concat([joined, joined]).video.table
    assert again.sizes.tolist() == 2 * joined.video.table.sizes.tolist()
    table = joined.video.table.replace(descriptions=0)
    blind = st.Media([st.Track(id=1, kind="video", timescale=12800, table=table, source=joined.video.source)])
    for found, wanted in zip(
        planes(written(blind, tmp_path)), planes(parts[0]) + planes(parts[1]), strict=True
    ):
        np.testing.assert_array_equal(found, wanted)


def corpus_videos():
    return sorted(path.name for path in CORPUS.glob("mp4/*") if "h264" in path.name or "hevc" in path.name)


@needs_corpus
@pytest.mark.parametrize("name", corpus_videos())
def test_a_real_file_is_cut_and_joined_portably(name, tmp_path):
    media = st.open(CORPUS / "mp4" / name)
    if any(track.encrypted for track in media.tracks) or not media.video.num_frames:
        pytest.skip("it has no picture to decode")
    frames = media.video.frames
    first, stop = (
        len(frames) // 3,
        min(len(frames), len(frames) // 3 + (30 if media.video.width < 1000 else 6)),
    )
    part = st.mp4.trim(media, frames.time_of(first), frames.time_of(stop) if stop < len(frames) else None)
    if name.startswith("mv_"):
        with pytest.raises(st.UnsupportedError, match="second view"):
            st.mp4.concat([part, part], portable=True)
        return
    joined = st.mp4.concat([part, part], portable=True)
    out, wanted = written(joined, tmp_path), planes(written(part, tmp_path, "part.mp4"))
    joined = st.Media([], notes=joined.notes[:1] if "six_tracks" in name else joined.notes)
    check_pictures(out, 2 * wanted, joined)
    assert st.open(out).video.num_frames == 2 * (stop - first) and findings(out) == []
