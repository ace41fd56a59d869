"""Every form of unfragmented MP4 counts and decodes alike."""

import struct
from fractions import Fraction

import numpy as np
import pytest

import sampletables as st
from tests.mp4.surgery import adding, body, box, change, moov_last, moving, words
from tests.support import oracle
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.presented import barcodes, case, findings, sound, written

VIDEO, SOUND = moov_last("v_control.mp4"), moov_last("a_aac_no_editlist.m4a")
FTYP, MEDIA, MOOV = (box(kind, body(VIDEO, kind)) for kind in (b"ftyp", b"mdat", b"moov"))


def compact_sizes(stsz):
    return box(b"stz2", words(0, 16), stsz[8:12], np.frombuffer(stsz[12:], ">u4").astype(">u2").tobytes())


def wide_offsets(stco):
    return box(b"co64", stco[:8], np.frombuffer(stco[8:], ">u4").astype(">u8").tobytes())


FORMS = {
    "moov last": VIDEO,
    "no ftyp": MEDIA + change(MOOV, stco=moving(-len(FTYP))),
    "several mdat": FTYP + box(b"mdat", b"12") + MEDIA + change(MOOV, stco=moving(10)) + box(b"mdat"),
    "64-bit mdat": FTYP
    + struct.pack(">I4sQ", 1, b"mdat", len(MEDIA) + 8)
    + MEDIA[8:]
    + change(MOOV, stco=moving(8)),
    "64-bit moov": FTYP + MEDIA + struct.pack(">I4sQ", 1, b"moov", len(MOOV) + 8) + MOOV[8:],
    "mdat to the end": FTYP + change(MOOV, stco=moving(len(MOOV))) + words(0) + MEDIA[4:],
    "moov to the end": FTYP + MEDIA + words(0) + MOOV[4:],
    "stz2": change(VIDEO, stsz=compact_sizes),
    "co64": change(VIDEO, stco=wide_offsets),
    "trailing bytes": VIDEO + b"\xff\xfe a phone's own data",
    "terminated udta": change(VIDEO, moov=adding(b"moov", box(b"udta", bytes(4)))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_reads_and_rewrites_alike(form, tmp_path):
    media = st.open(FORMS[form])
    assert not media.problems and findings(FORMS[form]) == []
    assert barcodes(media) == oracle.barcodes(written(media, tmp_path)) == list(range(100))


@pytest.mark.parametrize("suffix", ["mov", "3gp", "m4v"])
def test_the_format_comes_from_the_content(suffix, tmp_path):
    path = encode(tmp_path / f"a.{suffix}", VideoSpec(frames=9), AudioSpec(samples=4800))
    media = st.open(path.rename(tmp_path / "a.wav"))
    assert (media.format, media.video.num_frames, media.audio.num_samples) == ("mp4", 9, 4800)


@pytest.mark.parametrize(("bits", "packed"), [(4, b"\x12\xf0"), (8, b"\1\2\x0f")])
def test_small_compact_sizes(bits, packed):
    boxes = box(b"stz2", words(0, bits, 3), packed), box(b"stts", words(0, 1, 3, 1))
    chunks = box(b"stsc", words(0, 1, 1, 3, 1)), box(b"stco", words(0, 1, 50))
    table = st.mp4.parse_stbl(box(b"stbl", box(b"stsd", body(VIDEO, b"stsd")), *boxes, *chunks))
    assert (table.sizes.tolist(), table.offsets.tolist()) == ([1, 2, 15], [50, 51, 53])


def edited(data, *edits):
    """Edits are milliseconds and a first frame, which starts at tick 1024 + 512 n; None is a gap."""
    entries = (
        words(length, -1 if frame is None else 1024 + int(512 * frame), 1 << 16) for length, frame in edits
    )
    return change(data, elst=box(b"elst", words(0, len(edits)), *entries))


@pytest.mark.parametrize(
    ("edits", "frames", "start", "duration"),
    [
        ([(500, None), (4000, 0)], range(100), "0.5", "4"),
        ([(1000, 30)], range(30, 55), "0", "1"),
        ([(1001, 30)], range(30, 56), "0", "1.001"),
        ([(1000, 30.5)], range(31, 56), "0.02", "0.98"),
        ([(9000, 90)], range(90, 100), "0", "0.4"),
        ([(200, 60), (200, 10), (80, 12)], [*range(60, 65), *range(10, 15), 12, 13], "0", "0.48"),
    ],
)
def test_edit_lists_choose_the_frames_that_ffmpeg_shows(edits, frames, start, duration, tmp_path):
    (tmp_path / "a.mp4").write_bytes(edited(VIDEO, *edits))
    media = st.open(tmp_path / "a.mp4")
    assert barcodes(media) == oracle.barcodes(tmp_path / "a.mp4") == list(frames)
    assert (media.video.start, media.video.duration) == (Fraction(start), Fraction(duration))


def test_a_gap_between_edits_delays_what_follows():
    media = st.open(edited(VIDEO, (80, 0), (1000, None), (80, 50)))
    assert barcodes(media) == [0, 1, 50, 51]
    assert media.video.frames.seconds.tolist() == [0, 0.04, 1.08, 1.12]


def test_an_edit_of_no_duration_shows_what_ffmpeg_shows(tmp_path):
    (tmp_path / "a.mp4").write_bytes(edited(VIDEO, (0, 0)))
    assert barcodes(tmp_path / "a.mp4") == oracle.barcodes(tmp_path / "a.mp4")


def test_frames_with_one_timestamp_are_all_counted(tmp_path):
    data = encode(tmp_path / "a.mp4", VideoSpec(frames=9, options={"bf": "0"})).read_bytes()
    media = st.open(change(data, stts=box(b"stts", words(0, 3, 3, 512, 2, 0, 4, 512))))
    assert barcodes(media) == list(range(9)) and len(set(media.video.frames.seconds)) == 7


@pytest.mark.parametrize("marks", ["stps", "rap "])
def test_entry_points_come_from_stps_and_rap_groups(marks):
    data = moov_last("v_h264_open_gop.mp4")
    later = np.frombuffer(body(data, b"stss")[12:], ">u4").tolist()
    steps = np.diff([0, *later]).tolist()
    runs = [number for step in steps for number in (step - 1, 0, 1, 1)]
    boxes = {
        "stps": box(b"stps", words(0, len(later), *later)),
        "rap ": box(b"sgpd", words(1 << 24), b"rap ", words(1, 1), b"\0")
        + box(b"sbgp", words(0), b"rap ", words(len(runs) // 2, *runs)),
    }
    media = st.open(change(data, stss=box(b"stss", words(0, 1, 1)) + boxes[marks]))
    assert media.video.table.sync.sum() == 1
    assert media.video.table.entry_points.tolist() == [0, *(number - 1 for number in later)]
    assert barcodes(st.mp4.trim(media, 3, 3.2)) == list(range(75, 80))
    assert len(st.mp4.trim(media, 3, 3.2).video.table) < 50


def with_gapless_tag(data):
    text = b" 00000000 00000840 000001C0 0000000000010000 00000000"
    item = box(b"mean", words(0), b"com.apple.iTunes"), box(b"name", words(0), b"iTunSMPB")
    tags = box(b"ilst", box(b"----", *item, box(b"data", words(1, 0), text)))
    meta = box(b"meta", words(0), box(b"hdlr", bytes(8), b"mdirappl", bytes(9)), tags)
    return change(data, udta=b"", moov=adding(b"moov", box(b"udta", meta)))


def test_the_gapless_tag_counts_where_there_is_no_edit_list(tmp_path):
    media = st.open(with_gapless_tag(SOUND))
    assert np.array_equal(sound(media), sound(SOUND)[:, 0x840:0x10840])
    assert st.open(written(media, tmp_path)).audio.num_samples == 0x10000
    assert b"iTunSMPB" not in written(st.mp4.trim(media, 1), tmp_path).read_bytes()
    name = "a_aac_priming_editlist.m4a"
    assert st.open(with_gapless_tag(moov_last(name))).audio.num_samples == case(name).audio.num_samples


@pytest.mark.parametrize("rate", [44_100, 96_000])
@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_f32le", "pcm_u8"])
def test_quicktime_sound_descriptions(codec, rate, tmp_path):
    path = encode(tmp_path / "a.mov", AudioSpec(codec, 9001, rate=rate, layout="stereo"))
    track = st.open(path).audio
    assert (track.codec, track.sample_rate, track.num_channels, track.num_samples) == (codec, rate, 2, 9001)
    assert len(track.table) == 9001 and len(track.table.rows.sizes) < 10
    assert np.array_equal(sound(path), oracle.audio_samples(path))


def test_hours_of_pcm_stay_unexpanded(tmp_path):
    count = 4_000_000_000
    tables = {"stsz": (0, 1, count), "stts": (0, 1, count, 1), "stsc": (0, 1, 1, count, 1), "stco": (0, 1, 0)}
    changes = {kind: box(kind.encode(), words(*numbers)) for kind, numbers in tables.items()}
    with open(tmp_path / "a.mov", "wb") as file:
        file.write(change(moov_last("a_pcm_in_mov.mov"), edts=b"", **changes))
        file.truncate(8 * count)
    media = st.open(tmp_path / "a.mov")
    assert media.audio.num_samples == len(media.audio.table) == count
    assert sound(st.mp4.trim(media, 80_000, 80_001)).shape[1] == media.audio.sample_rate


@pytest.mark.parametrize(
    ("handler", "entry", "kind"),
    [
        (b"text", b"text", "subtitle"),
        (b"sbtl", b"tx3g", "subtitle"),
        (b"hint", b"rtp ", "data"),
        (b"meta", b"mebx", "data"),
    ],
)
def test_other_tracks_are_listed_counted_and_rewritten(handler, entry, kind, tmp_path):
    data = change(
        VIDEO,
        hdlr=box(b"hdlr", bytes(8), handler, bytes(13)),
        stsd=box(b"stsd", words(0, 1), box(entry, words(0, 1), bytes(40))),
    )
    for media in (st.open(data), st.open(written(st.open(data), tmp_path))):
        assert (media.tracks[0].kind, len(media.tracks[0].table), media.video) == (kind, 100, None)


def test_an_encrypted_track_counts_and_is_otherwise_refused_by_name(tmp_path):
    keys = {"encryption_key": "00" * 16, "encryption_kid": "11" * 16}
    path = encode(tmp_path / "a.mp4", VideoSpec(frames=9), encryption_scheme="cenc-aes-ctr", **keys)
    media = st.open(path)
    assert (media.video.codec, media.video.encrypted, media.video.num_frames) == ("h264", True, 9)
    for refused in (barcodes, lambda media: written(media, tmp_path), st.mp4.trim):
        with pytest.raises(st.UnsupportedError, match="encrypted"):
            refused(media)


def test_an_unknown_codec_counts_and_rewrites(tmp_path):
    media = st.open(written(st.open(VIDEO.replace(b"avc1\0", b"zzzz\0")), tmp_path))
    assert (media.video.codec, media.video.num_frames) == ("zzzz", 100)
    assert st.mp4.trim(media, 1, 2).video.num_frames == 25


def test_unknown_boxes_survive_at_every_level(tmp_path):
    levels = (b"moov", b"trak", b"mdia", b"minf", b"stbl")
    changes = {kind.decode(): adding(kind, box(b"mine", b"inside " + kind)) for kind in levels}
    media = st.open(change(VIDEO, **changes) + box(b"mine", b"inside file"))
    out = written(media, tmp_path).read_bytes()
    assert all(box(b"mine", b"inside " + kind) in out for kind in (*levels, b"file"))
    with pytest.raises(st.UnsupportedError, match="'mine' table is unknown"):
        st.mp4.trim(media, 1, 2)


def test_per_sample_tables_are_cut_with_the_samples(tmp_path):
    media = st.open(change(VIDEO, stbl=adding(b"stbl", box(b"sdtp", words(0), bytes(range(100))))))
    cut = st.mp4.trim(media, 1, 2)
    kept = bytes(range(25, 25 + len(cut.video.table)))
    assert body(written(st.mp4.concat([cut, cut]), tmp_path).read_bytes(), b"sdtp")[4:] == 2 * kept
    fragmented = written(cut, tmp_path, "fragmented.mp4", fragment_seconds=0.5)
    assert body(written(st.open(fragmented), tmp_path).read_bytes(), b"sdtp")[4:] == kept


def test_chapters_move_with_a_trim_and_a_join(tmp_path):
    def chapters(*entries):
        listed = (round(seconds * 10**7).to_bytes(8) + b"\1" + title for seconds, title in entries)
        return words(1 << 24, 0) + bytes([len(entries)]) + b"".join(listed)

    udta = box(b"udta", box(b"chpl", chapters((0, b"a"), (1, b"b"), (2, b"c"), (3, b"d"))))
    cut = st.mp4.trim(st.open(change(VIDEO, udta=b"", moov=adding(b"moov", udta))), 1.4, 3)
    joined = written(st.mp4.concat([cut, cut]), tmp_path).read_bytes()
    assert body(joined, b"chpl") == chapters((0, b"b"), (0.6, b"c"), (1.6, b"b"), (2.2, b"c"))


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"moov": box(b"moov", box(b"cmov"))}, "cmov"),
        ({"dref": box(b"dref", words(0, 1), box(b"url ", words(0), b"other.mp4\0"))}, "another file"),
    ],
)
def test_forms_that_we_cannot_read_are_refused_by_name(changes, name):
    with pytest.raises(st.UnsupportedError, match=name):
        st.open(change(VIDEO, **changes))


@pytest.mark.parametrize("interleave", [0.01, 1])
def test_a_file_cut_anywhere_presents_only_whole_samples(interleave, tmp_path):
    data = written(case("av_control.mp4"), tmp_path, interleave_seconds=interleave).read_bytes()
    tables = [track.table for track in st.open(data).tracks]
    for size in [*range(data.index(b"mdat") + 4, len(data), 997), len(data) - 1, len(data)]:
        whole = [np.count_nonzero(table.offsets + table.sizes <= size) for table in tables]
        assert [track.num_available for track in st.open(data[:size]).tracks] == whole
