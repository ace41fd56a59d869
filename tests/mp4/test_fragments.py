"""Every way of writing fragments gives the table of the unfragmented file."""

import numpy as np
import pytest

import sampletables as st
from tests.mp4.surgery import box, emptied, moov_last, words
from tests.support import oracle
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.presented import barcodes, findings, sound, written

FLAT = moov_last("v_control.mp4")
TABLE = st.open(FLAT).video.table
NOT_SYNC = 0x10000


def fragment(at, start, stop, base="moof", duration="trun", flags="trun", time=0, runs=1):
    """A moof for byte `at`, and its mdat. `base`, `duration` and `flags` say where each is stated."""

    def moof(size):
        header_flags, header = {
            "moof": (0x20000, b""),
            "implied": (0, b""),
            "explicit": (1, (at + size + 8).to_bytes(8)),
        }[base]
        if duration == "tfhd":
            header_flags, header = header_flags | 8, header + words(512)
        parts = [box(b"tfhd", words(header_flags, 1), header)]
        if time is not None:
            parts.append(box(b"tfdt", words(0, time + 512 * start)))
        for number, samples in enumerate(np.array_split(np.arange(start, stop), runs)):
            marks = np.where(TABLE.sync[samples], 0, NOT_SYNC)
            run_flags, lead, columns = 0xA00, b"", [TABLE.sizes[samples], TABLE.composition_offsets[samples]]
            if not number and base != "explicit":
                run_flags, lead = run_flags | 1, words(size + 8)
            if flags == "trun":
                run_flags, columns = run_flags | 0x400, [columns[0], marks, columns[1]]
            else:
                run_flags, lead = run_flags | 4, lead + words(int(marks[0]))
            if duration == "trun":
                run_flags, columns = run_flags | 0x100, [TABLE.durations[samples], *columns]
            entries = np.column_stack(columns).astype(">u4").tobytes()
            parts.append(box(b"trun", words(run_flags, len(samples)), lead, entries))
        return box(b"moof", box(b"mfhd", words(0, start + 1)), box(b"traf", *parts))

    return moof(len(moof(0))) + box(b"mdat", *(FLAT[slice(*TABLE.byte_range(n))] for n in range(start, stop)))


def fragmented(times=(0, 0, 0, 0), **form):
    data = emptied(FLAT, 512 if form.get("duration") == "trex" else 7, 0, NOT_SYNC)
    for start, time in zip(range(0, 100, 25), times, strict=True):
        data += fragment(len(data), start, start + 25, time=time, **form)
    return data


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"base": "implied"},
        {"base": "explicit"},
        {"duration": "tfhd"},
        {"duration": "trex", "flags": "first"},
        {"times": [None] * 4},
        {"runs": 3},
    ],
    ids=str,
)
def test_every_variant_gives_the_same_table(form, tmp_path):
    media = st.open(fragmented(**form))
    for column in ("sizes", "dts", "pts", "sync"):
        assert np.array_equal(getattr(media.video.table, column), getattr(TABLE, column))
    assert barcodes(media) == oracle.barcodes(written(media, tmp_path)) == list(range(100))


def test_a_jump_in_time_is_kept_through_a_rewrite(tmp_path):
    media = st.open(fragmented(times=(0, 0, 12_800, 12_800)))
    assert media.video.frames.seconds[49:51].tolist() == [1.96, 3]
    assert [
        float(t) for t in oracle.frame_times(written(media, tmp_path))
    ] == media.video.frames.seconds.tolist()


def test_time_that_runs_backwards_is_reported_and_follows_on(tmp_path):
    media = st.open(fragmented(times=(0, 0, -25_600, -25_600)))
    assert [problem.code for problem in media.problems] == ["fragment-time"]
    assert barcodes(media) == list(range(100)) and media.duration == 4
    assert findings(written(st.mp4.repair(media), tmp_path)) == []


@pytest.mark.parametrize(
    "movflags",
    [
        "frag_keyframe",
        "frag_keyframe+empty_moov",
        "frag_keyframe+delay_moov+omit_tfhd_offset",
        "frag_keyframe+delay_moov+separate_moof",
        "frag_every_frame+delay_moov+negative_cts_offsets",
        "frag_keyframe+dash+delay_moov+global_sidx",
        "frag_keyframe+isml",
    ],
)
def test_what_ffmpeg_fragments_reads_as_it_does(movflags, tmp_path):
    specs = VideoSpec(frames=30, options={"bf": "0", "g": "12"}), AudioSpec("flac", 12 * 4608)
    path = encode(tmp_path / "a.mp4", *specs, movflags=movflags)
    assert barcodes(path) == oracle.barcodes(written(st.open(path), tmp_path)) == list(range(30))
    assert np.array_equal(sound(path), oracle.audio_samples(path)) and findings(path) == []


def test_a_media_segment_alone_is_refused_with_the_remedy():
    with pytest.raises(st.MalformedError, match="initialisation segment"):
        st.open(fragment(0, 0, 25))
