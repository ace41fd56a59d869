"""A recording with no moov comes back picture for picture, or is refused; never as garbage."""

import dataclasses
from fractions import Fraction

import numpy as np
import pytest

import sampletables as st
from tests.mp4 import cameras
from tests.mp4.breaking import first_second, pictures, slip, sound_packets, top_level, without_moov
from tests.support import oracle
from tests.support.encode import H264, HEVC, AudioSpec, VideoSpec, encode
from tests.support.paths import CASES, CORPUS, needs_corpus
from tests.support.presented import barcodes, findings, written

PACKET = Fraction(1024, 44_100)
STEREO = AudioSpec(layout="stereo")


def x264(settings, **options):
    return VideoSpec(options={"x264-params": f"keyint=12:{settings}", **options})


def x265(settings="", **fields):
    return VideoSpec("libx265", options={"x265-params": f"{HEVC['x265-params']}:{settings}"}, **fields)


@dataclasses.dataclass
class Quiet(AudioSpec):
    """Values of a few steps, and stretches of silence, whose bytes look like lengths and headers."""

    def signal(self):
        noise = np.random.default_rng(self.first).normal(0, 40 / 2**15, super().signal().shape)
        return (noise * (np.arange(self.samples) // 20_000 % 3 > 0)).astype(np.float32)


def record(path, video, audio, seconds, later=0):
    """Another `later` gives another recording with the same settings."""
    specs = [dataclasses.replace(video, frames=int(seconds * video.rate), first=later)]
    if audio:
        specs.append(dataclasses.replace(audio, samples=int(seconds * audio.rate), first=1000 * later))
    return encode(path, *specs)


def recorded(folder, video, audio, seconds=4):
    suffix = ".mov" if audio and audio.codec.startswith("pcm") else ".mp4"
    good = record(folder / f"good{suffix}", video, audio, 1, later=77)
    return record(folder / f"original{suffix}", video, audio, seconds), good


def check(original, good, folder, share=0.9, in_step=True):
    """Every whole picture and packet of sound is back, bit for bit."""
    broken, stop = without_moov(original, share)
    media = st.recover(broken, good)
    out = written(media, folder, "out.mov")
    assert [checksum for checksum, _ in pictures(out)] == [
        checksum for checksum, _ in pictures(original, stop)
    ]
    if st.open(good).audio and st.open(good).audio.codec != "ac3":
        before, after = (
            b"".join(data for data, _ in each) for each in (sound_packets(original, stop), sound_packets(out))
        )
        if media.audio.codec == "aac":
            assert before == after
        else:  # A chunk that is cut short is kept in part.
            whole = b"".join(data for data, _ in sound_packets(original))
            assert whole.startswith(after) and len(after) >= len(before.rstrip(b"\0")) - 32_768
        assert not in_step or slip(original, out, stop) <= PACKET
    assert any(note.startswith("timing is inferred") for note in media.notes) and findings(out) == []
    return media


@pytest.mark.parametrize(
    "video",
    [
        VideoSpec(),
        VideoSpec(rate=Fraction(30000, 1001), pix_fmt="yuv422p10le"),
        x264("slices=3:aud=1:repeat-headers=1"),
        x264("open-gop=1:b-adapt=0"),
        x264("intra-refresh=1"),
        x264("bframes=0", preset="ultrafast"),
        x264("nal-hrd=cbr:bitrate=500:vbv-bufsize=500:vbv-maxrate=500"),
        x264("bframes=2", flags="+ildct+ilme"),
        x265(),
        x265("open-gop=0:aud=1:repeat-headers=1:hash=1:temporal-layers=2", pix_fmt="yuv420p10le"),
    ],
    ids=str,
)
def test_every_whole_picture_comes_back_in_order(video, tmp_path):
    check(*recorded(tmp_path, video, STEREO), tmp_path)


@pytest.mark.parametrize(
    "audio",
    [
        None,
        AudioSpec(rate=44_100),
        AudioSpec(layout="5.1"),
        AudioSpec(rate=16_000),
        Quiet(),
        AudioSpec("ac3"),
        AudioSpec("pcm_s16le", layout="stereo"),
        AudioSpec("pcm_s24be", rate=44_100),
        AudioSpec("pcm_f32le"),
        Quiet("pcm_s16le", layout="stereo"),
        Quiet("pcm_s16be"),
        Quiet("pcm_s24le", layout="stereo"),
    ],
    ids=str,
)
@pytest.mark.parametrize("video", [VideoSpec(), x265()], ids=["h264", "hevc"])
def test_sound_comes_back_in_step(video, audio, tmp_path):
    check(*recorded(tmp_path, video, audio), tmp_path)


@pytest.mark.parametrize("name", ["41_h264_field_per_sample.mp4", "42_intra_refresh_no_idr.mp4"])
def test_fields_and_a_stream_with_no_keyframe_come_back(name, tmp_path):
    original = CASES / "reported" / name
    out = written(st.recover(without_moov(original, 1)[0], original), tmp_path)
    assert [each for each, _ in pictures(out)] == [each for each, _ in pictures(original)]
    assert st.open(out).video.frame_rate == 25 and findings(out) == []


def test_a_cut_at_any_byte_gives_just_the_whole_pictures(tmp_path):
    original, good = recorded(tmp_path, x264("slices=3"), STEREO, 2)
    data, table = without_moov(original, 1)[0], st.open(original).video.table
    start, stop = table.byte_range(30)
    second_slice = start + 4 + int.from_bytes(data[start : start + 4])
    for end in (start, start + 3, start + 6, second_slice, second_slice + 5, stop - 1, stop):
        for filler in (b"", bytes(100_000)):
            out = written(st.recover(data[:end] + filler, good), tmp_path)
            assert pictures(out) == pictures(original, end), (end - start, len(filler))


@pytest.mark.parametrize("header", ["zero", "eight", "wide", "question marks", "missing", "moov cut"])
def test_any_unfinished_header_will_do(header, tmp_path):
    original, good = recorded(tmp_path, VideoSpec(), STEREO, 2)
    data = original.read_bytes()
    start, stop = next((start, stop) for kind, start, stop in top_level(data) if kind == b"mdat")
    headers = {
        "zero": data[:start] + b"\0\0\0\0mdat",
        "eight": data[:start] + b"\0\0\0\x08mdat",
        "wide": data[:start] + b"\0\0\0\1mdat" + bytes(8),
        "question marks": data[:start] + b"????mdat",
        "missing": bytes(start + 8),
        "moov cut": data[: start + 8],
    }
    broken = headers[header] + data[start + 8 : stop + 300 * (header == "moov cut")]
    out = written(st.recover(broken, good), tmp_path)
    assert pictures(out) == pictures(original) and sound_packets(out) == sound_packets(original)


@pytest.mark.parametrize("audio", [STEREO, AudioSpec()], ids=["stereo", "mono"])
def test_a_gopros_own_tracks_are_stepped_over(audio, tmp_path):
    original, good = (cameras.like_gopro(path, path) for path in recorded(tmp_path, VideoSpec(), audio, 6))
    notes = "\n".join(check(original, good, tmp_path).notes)
    assert "not recovered: 3 (gpmd), 4 (fdsc)" in notes and "skipped" in notes and "missing" not in notes


@pytest.mark.parametrize(("sizes", "rate"), [([1024], 50), ([300, 411, 96], 1), ([64, 128, 100], 25)])
@pytest.mark.parametrize("audio", [STEREO, AudioSpec("pcm_s16be", layout="stereo")], ids=["aac", "pcm"])
def test_other_data_beside_the_sound_does_not_become_sound(audio, sizes, rate, tmp_path):
    original, _ = recorded(tmp_path, VideoSpec(), audio, 6)
    good = record(tmp_path / f"good{original.suffix}", VideoSpec(), audio, 2, later=5)
    check(*(cameras.with_records(path, path, sizes, rate) for path in (original, good)), tmp_path)


def test_a_timecode_before_pcm_is_not_taken_for_sound(tmp_path):
    specs = VideoSpec(), AudioSpec("pcm_s16le", layout="stereo")
    original = encode(tmp_path / "in.mov", *specs)
    media = st.open(original)
    timecode = cameras.data_track("tmcd", [(90_000).to_bytes(4)], 2000, 3)
    st.mp4.write(original, dataclasses.replace(media, tracks=[timecode, media.audio, media.video]))
    check(original, original, tmp_path)


def test_a_track_that_the_reference_lacks_is_skipped(tmp_path):
    original, _ = recorded(tmp_path, VideoSpec(), STEREO)
    media = check(original, record(tmp_path / "silent.mp4", VideoSpec(), None, 1), tmp_path)
    assert media.audio is None and "skipped" in media.notes[1]


@pytest.mark.parametrize("filler", ["zeros", "noise"])
@pytest.mark.parametrize("share", [0.41, 0.47])
@pytest.mark.parametrize(
    ("video", "audio"),
    [
        (VideoSpec(), STEREO),
        (x265(), STEREO),
        (x264("open-gop=1"), None),
        (VideoSpec(), AudioSpec("pcm_s16le")),
    ],
    ids=["h264", "hevc", "open_gop", "pcm"],
)
def test_a_hole_costs_only_its_gops_and_sound_stays_in_step(video, audio, share, filler, tmp_path):
    original, good = recorded(tmp_path, video, audio, 10)
    data, _ = without_moov(original, 1)
    start, size = int(share * len(data)), len(data) // 25
    hole = bytes(size) if filler == "zeros" else np.random.default_rng(0).bytes(size)
    media = st.recover(data[:start] + hole + data[start + size :], good)
    out, wanted = written(media, tmp_path, "out.mov"), dict(pictures(original))
    found = pictures(out)
    assert 250 - 40 <= len(found) < 250 and all(checksum in wanted for checksum, _ in found)
    assert barcodes(out) == sorted(set(barcodes(out))) and "pictures are missing" in "".join(media.notes)
    if audio:
        ends = [st.open(path).audio.duration - pictures(path)[-1][1] for path in (original, out)]
        assert abs(ends[0] - ends[1]) <= 2 * PACKET


def test_another_frame_rate_is_found_from_the_sound(tmp_path):
    original = record(tmp_path / "original.mp4", VideoSpec(rate=50), STEREO, 4)
    good = record(tmp_path / "good.mp4", VideoSpec(rate=30), STEREO, 1)
    assert "50 frames a second, from the pace of the sound" in "".join(check(original, good, tmp_path).notes)


def test_a_rate_that_falls_in_the_dark_follows_the_sound(tmp_path):
    times = [*range(300), *range(300, 900, 2)]
    original = encode(tmp_path / "in.mp4", VideoSpec(frames=600, times=times), AudioSpec(samples=36 * 48_000))
    good = record(tmp_path / "good.mp4", VideoSpec(), AudioSpec(), 1)
    check(original, good, tmp_path, 1, in_step=False)
    assert slip(original, tmp_path / "out.mov") < 1.5  # At the reference's rate, it would end 12 s early.


PCM = AudioSpec("pcm_s16le", layout="stereo")
MISFITS = {
    "wider": (VideoSpec(), STEREO, VideoSpec(width=320), STEREO),
    "taller": (VideoSpec(), STEREO, VideoSpec(height=192), STEREO),
    "shorter": (VideoSpec(), STEREO, VideoSpec(height=64), STEREO),
    "other quality": (VideoSpec(), None, VideoSpec(options=H264 | {"crf": "30"}), None),
    "other quality, plain codes": (x264("cabac=0", crf="20"), None, x264("cabac=0", crf="30"), None),
    "other profile": (VideoSpec(), None, x264("", profile="baseline"), None),
    "other depth": (VideoSpec(), None, VideoSpec(pix_fmt="yuv420p10le"), None),
    "sets in the stream": (x264("repeat-headers=1"), None, VideoSpec(width=320), None),
    "hevc for h264": (VideoSpec(), STEREO, x265(), STEREO),
    "h264 for hevc": (x265(), STEREO, VideoSpec(), STEREO),
    "hevc wider": (x265(), None, x265(width=320), None),
    "hevc taller": (x265(), None, x265(height=192), None),
    "hevc shorter": (x265(height=192), None, x265(height=128), None),
    "mono for stereo": (VideoSpec(), STEREO, VideoSpec(), AudioSpec()),
    "stereo for mono": (VideoSpec(), AudioSpec(), VideoSpec(), STEREO),
    "other sample rate": (VideoSpec(), AudioSpec(rate=44_100), VideoSpec(), AudioSpec()),
    "aac for pcm": (VideoSpec(), PCM, VideoSpec(), STEREO),
    "pcm for aac": (VideoSpec(), STEREO, VideoSpec(), PCM),
    "other byte order": (VideoSpec(), PCM, VideoSpec(), AudioSpec("pcm_s16be", layout="stereo")),
    "other pcm depth": (VideoSpec(), AudioSpec("pcm_s24le", layout="stereo"), VideoSpec(), PCM),
    "other pcm channels": (VideoSpec(), AudioSpec("pcm_s16le"), VideoSpec(), PCM),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_reference_that_does_not_fit_is_refused(name, tmp_path):
    video, audio, *other = MISFITS[name]
    broken, _ = without_moov(record(tmp_path / "original.mov", video, audio, 4))
    with pytest.raises(st.UnsupportedError, match=r"good\.mov does not fit as its reference, since"):
        st.recover(broken, record(tmp_path / "good.mov", *other, 1))


def test_a_recording_with_its_own_parameter_sets_uses_them(tmp_path):
    original = record(tmp_path / "original.mp4", x264("repeat-headers=1", crf="18"), None, 2)
    check(original, record(tmp_path / "good.mp4", x264("repeat-headers=1", crf="30"), None, 1), tmp_path)


@pytest.mark.parametrize("data", [b"", bytes(100_000), np.random.default_rng(0).bytes(300_000)], ids=len)
def test_what_is_no_recording_is_refused(data):
    with pytest.raises(st.UnsupportedError, match="no h264 keyframe"):
        st.recover(data, CASES / "av_control.mp4")


@pytest.mark.parametrize(
    ("name", "reason"),
    [("w_control_s16.wav", "must be MP4 or MOV"), ("a_pcm_in_mov.mov", "needs clear video")],
)
def test_what_is_no_reference_is_refused(name, reason):
    with pytest.raises(st.UnsupportedError, match=reason):
        st.recover(CASES / "av_no_moov.mp4", CASES / name)


def test_progress_reaches_the_end_and_nothing_of_the_references_own_story_is_kept(tmp_path):
    good, reports = tmp_path / "good.mp4", []
    good.write_bytes((CASES / "av_control.mp4").read_bytes().replace(b"Lavf", b"Mine"))
    media = st.recover(CASES / "av_no_moov.mp4", good, progress=lambda *report: reports.append(report))
    size = (CASES / "av_no_moov.mp4").stat().st_size
    assert len(reports) > 2 and reports == sorted(reports) and reports[-1] == (size, size)
    assert b"Mine" not in written(media, tmp_path).read_bytes()
    assert oracle.barcodes(tmp_path / "out.mp4") == sorted(barcodes(media))


def recoverable_corpus():
    """Whole, clear, unfragmented files with one track of H.264 or HEVC, and at most one of AAC or PCM."""
    for path in sorted([*CORPUS.glob("mp4/*"), *CORPUS.glob("clips/*"), *CORPUS.glob("more/*.mp4")]):
        try:
            media = st.open(path)
        except st.MediaError:
            continue
        videos, sounds = ([t.codec for t in media.tracks if t.kind == kind] for kind in ("video", "audio"))
        is_whole = media.format == "mp4" and not (media.problems or media.container.fragmented)
        if (
            is_whole
            and videos in (["h264"], ["hevc"])
            and [name[:3] for name in sounds] in ([], ["aac"], ["pcm"])
        ):
            yield path


@needs_corpus
@pytest.mark.parametrize("path", list(recoverable_corpus()), ids=lambda path: path.name)
def test_a_real_recording_comes_back(path, tmp_path):
    good, (broken, stop) = first_second(path, tmp_path / f"good{path.suffix}"), without_moov(path)
    out = written(st.recover(broken, good), tmp_path, "out.mov")
    assert [checksum for checksum, _ in pictures(out)] == [checksum for checksum, _ in pictures(path, stop)]
    if st.open(path).audio and "vfr" not in path.name and "empty_edit_on_video" not in path.name:
        assert slip(path, out, stop) <= PACKET
