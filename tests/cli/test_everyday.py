"""Ranges, splitting, muxing, segments, rotation and recovery, as they are typed."""

import json
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

import sampletables as st
from tests.cli.running import run, succeed
from tests.mp4.breaking import top_level, without_moov
from tests.support import oracle
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.paths import CASES
from tests.support.presented import barcodes, case, findings, sound

CONTROL, WAV = CASES / "av_control.mp4", CASES / "w_control_s16.wav"


@pytest.mark.parametrize(
    ("arguments", "frames"),
    [
        ("--keep 0.4-0.8 --keep 0:02-0:02.4", [*range(10, 20), *range(50, 60)]),
        ("--keep 3.6- --keep=-0,2", [*range(90, 100), *range(5)]),
        ("--keep 0.4s\u20130.8s", range(10, 20)),
        ("--remove 1.32-2.52", [*range(33), *range(63, 100)]),
        ("--remove 3- --remove 0-1 --remove 0.6-2", range(50, 75)),
        ("--start 1 --end 3 --remove 1.4-2.6", [*range(25, 35), *range(65, 75)]),
        ("--keep 1-3 --remove 0-2", range(50, 75)),
    ],
)
@pytest.mark.parametrize("portable", [[], ["--portable"]])
def test_ranges_are_kept_and_removed(arguments, frames, portable, tmp_path):
    printed = succeed("trim", CONTROL, *arguments.split(), *portable, "-o", out := tmp_path / "out.mp4")
    assert oracle.barcodes(out) == barcodes(out) == list(frames)
    assert abs(st.open(out).audio.num_samples - 1920 * len(frames)) <= 512 * len(portable)
    assert ("re-encoded" in printed) == bool(portable) and printed.count("--portable") <= 1 - len(portable)


def test_a_range_is_removed_from_a_wav(tmp_path):
    succeed("trim", WAV, "--remove", "0.25-0.5", "--portable", "-o", tmp_path / "out.wav")
    (before, rate), (after, _) = soundfile.read(WAV), soundfile.read(tmp_path / "out.wav")
    assert np.array_equal(after, np.delete(before, range(rate // 4, rate // 2), axis=0))


def test_a_repeated_start_keeps_its_last_value_and_names_keep(tmp_path):
    result = run(
        "trim", CONTROL, "--start", 1, "--end", 2, "--start", 3, "--end", 3.2, "-o", tmp_path / "a.mp4"
    )
    assert (
        result.exit_code == 0
        and "--keep" in result.stderr
        and barcodes(tmp_path / "a.mp4") == [*range(75, 80)]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--keep 5", "is not a range"),
        ("--keep 2-1", "does not end after it starts"),
        ("--keep a-b", "is not a time"),
        ("--keep 1-2 --start 1", "either --keep"),
        ("--keep 1-2 --keep 10-20", "the file lasts 4 s"),
        ("--remove 10-20", "nothing to remove"),
        ("--remove 0-", "nothing would be left"),
    ],
)
def test_a_range_that_cannot_be_is_bad_usage(arguments, message, tmp_path):
    result = run("trim", CONTROL, *arguments.split(), "-o", tmp_path / "out.mp4")
    assert result.exit_code == 2 and message in result.stderr and not list(tmp_path.iterdir())


def test_fragmenting_hidden_pictures_says_that_they_will_show(tmp_path):
    succeed("trim", CONTROL, "--start", 1.32, "-o", cut := tmp_path / "cut.mp4")
    printed = succeed("rewrite", cut, "--fragment", 1, "-o", tmp_path / "a.mp4")
    assert "8 pictures that its edit list hides" in printed and "--portable" in printed
    assert succeed("rewrite", CONTROL, "--fragment", 1, "-o", tmp_path / "b.mp4") == ""


@pytest.mark.parametrize("options", [[], ["--portable"], ["--keyframes"]])
def test_pieces_of_a_length_hold_every_frame_once(options, tmp_path):
    succeed("split", CONTROL, "--length", 1.5, *options, "-o", tmp_path / "pieces")
    pieces = sorted((tmp_path / "pieces").iterdir())
    assert [path.name for path in pieces] == [f"av_control-0{number}.mp4" for number in (1, 2, 3)]
    assert [frame for path in pieces for frame in oracle.barcodes(path)] == list(range(100))
    assert run("split", CONTROL, "--length", 1.5, "-o", tmp_path / "pieces").exit_code == 1


def with_chapters(path, titles, **options):
    with av.open(str(CONTROL)) as source, av.open(str(path), "w", options=options) as copy:
        streams = {stream: copy.add_stream_from_template(stream) for stream in source.streams}
        copy.metadata["creation_time"] = "2021-03-04T05:06:07Z"
        second = Fraction(1)
        copy.set_chapters(
            [
                {
                    "id": at,
                    "start": at,
                    "end": at + 1 + (at == len(titles) - 1),
                    "time_base": second,
                    "metadata": {"title": title},
                }
                for at, title in enumerate(titles)
            ]
        )
        for packet in source.demux():
            if packet.dts is not None:
                packet.stream = streams[packet.stream]
                copy.mux(packet)
    return path


def test_pieces_by_chapter_are_named_for_titles_that_stay_text(tmp_path):
    source = with_chapters(tmp_path / "talk.mp4", ["Intro", "../../up\x1b[2J", "Très bien"])
    printed = succeed("split", source, "-o", tmp_path / "pieces")
    pieces = sorted((tmp_path / "pieces").iterdir())
    assert [path.name for path in pieces] == [
        "talk-01-Intro.mp4",
        "talk-02-up_2J.mp4",
        "talk-03-Très bien.mp4",
    ]
    assert [oracle.barcodes(path)[0] for path in pieces] == [0, 25, 50] and "\x1b" not in printed


@pytest.mark.parametrize("options", [{}, {"movflags": "disable_chpl"}])
def test_info_shows_chapters_and_the_date_and_a_portable_cut_moves_them(options, tmp_path):
    source = with_chapters(tmp_path / "talk.mp4", ["Intro", "Two\x1b", "Très bien"], **options)
    printed = succeed("info", source)
    assert "chapter 3 at 2.000 s: Très bien" in printed and "created: 2021-03-04T05:06:07Z" in printed
    assert "\x1b" not in printed
    succeed("trim", source, "--remove", "0.6-1.2", "--portable", "-o", out := tmp_path / "out.mp4")
    found = [
        (each["start"], each["title"]) for each in json.loads(succeed("info", "--json", out))["chapters"]
    ]
    with av.open(str(out)) as container:
        wanted = [
            (float(each["start"] * each["time_base"]), each["metadata"]["title"])
            for each in container.chapters()
        ]
    assert found == wanted == [(0, "Intro"), (0.6, "Two\x1b"), (1.4, "Très bien")]


@pytest.mark.parametrize(
    ("rate", "timecode"),
    [(25, "10:59:59:24"), (Fraction(30000, 1001), "01:23:00;02"), (Fraction(60000, 1001), "00:10:00;00")],
)
def test_info_shows_the_timecode_that_was_written(rate, timecode, tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        container.metadata["timecode"], spec = timecode, VideoSpec(frames=5, rate=rate)
        container.mux(list(spec.packets(spec.add_to(container))))
    assert f"timecode: {timecode}" in succeed("info", tmp_path / "a.mov")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "give --length"), (["--length", 0], "above 0"), (["--length", "1e-9"], "pieces, and 10,000")],
)
def test_a_split_that_cannot_be_is_bad_usage(arguments, message, tmp_path):
    result = run("split", CONTROL, *arguments, "-o", tmp_path / "pieces")
    assert result.exit_code == 2 and message in result.stderr and not list(tmp_path.iterdir())


def segmented(folder, name, spec, seconds="200000"):
    """The initialisation segment and the media segments, numbered with no leading zeros."""
    flags = "empty_moov+default_base_moof+delay_moov+skip_trailer" + "+frag_keyframe" * isinstance(
        spec, VideoSpec
    )
    extra = {} if isinstance(spec, VideoSpec) else {"frag_duration": seconds}
    data = encode(folder / f"{name}.whole", spec, format="mp4", movflags=flags, **extra).read_bytes()
    edges = [0, *(start for kind, start, _ in top_level(data) if kind == b"moof"), len(data)]
    paths = [folder / f"{name}-{number or 'init'}.m4s" for number in range(len(edges) - 1)]
    for path, start, stop in zip(paths, edges, edges[1:], strict=False):
        path.write_bytes(data[start:stop])
    return paths


@pytest.fixture
def dash(tmp_path):
    return segmented(tmp_path, "video", VideoSpec(frames=150)), segmented(
        tmp_path, "sound", AudioSpec(samples=288_000)
    )


@pytest.mark.parametrize("order", [list, sorted])
def test_an_init_segment_and_its_media_segments_are_joined(order, dash, tmp_path):
    succeed("concat", *order(dash[0]), "-o", out := tmp_path / "out.mp4")
    assert len(dash[0]) > 11 and oracle.barcodes(out) == list(range(150)) and findings(out) == []


def test_a_missing_segment_is_named_by_its_time(dash, tmp_path):
    printed = succeed("concat", *dash[0][:3], *dash[0][4:], "-o", tmp_path / "out.mp4")
    assert "no fragment holds 0.96 s to 1.44 s" in printed


def test_segments_of_another_stream_or_of_none_are_refused(dash, tmp_path):
    video, audio = dash
    for files, message in (
        ([*video[:3], audio[3]], "sound-3.m4s: its samples are not those of"),
        ([audio[0], video[1]], "video-1.m4s: its samples are not those of"),
        (video[1:], "put its initialisation segment in front"),
    ):
        result = run("concat", *files, "-o", tmp_path / "out.mp4")
        assert result.exit_code == 1 and message in result.stderr


def test_dash_video_and_sound_are_put_together(dash, tmp_path):
    succeed("mux", *dash[0], *dash[1], "-o", out := tmp_path / "out.mp4")
    assert (
        oracle.barcodes(out) == list(range(150)) and oracle.frame_times(out)[0] == 0 and findings(out) == []
    )
    wanted = sound(tmp_path / "sound.whole")
    np.testing.assert_allclose(oracle.audio_samples(out)[:, :288_000], wanted[:, :288_000], atol=0.002)


@pytest.mark.parametrize(
    ("name", "codec"), [("new.wav", "pcm_s16le"), ("new.mp3", "libmp3lame"), ("new.m4a", "aac")]
)
def test_a_new_sound_track_is_an_alternative_or_a_replacement(name, codec, tmp_path):
    new, source = encode(tmp_path / name, AudioSpec(codec, first=5000)), CASES / "av_timecode_track.mov"
    assert "--replace" in succeed("mux", source, new, "-o", both := tmp_path / "both.mov")
    succeed("mux", source, new, "--replace", "-o", only := tmp_path / "only.mov")
    assert [track.enabled for track in st.open(both).tracks if track.kind == "audio"] == [True, False]
    assert np.array_equal(sound(both), sound(source)) and np.array_equal(sound(only), sound(new))
    np.testing.assert_allclose(oracle.audio_samples(only)[:, :96_000], sound(new), atol=0.002)
    assert oracle.barcodes(only) == barcodes(source) and findings(both) == findings(only) == []


def test_references_follow_tracks_that_get_new_ids(tmp_path):
    succeed(
        "mux", CASES / "a_aac_priming_editlist.m4a", CASES / "av_timecode_track.mov", "-o", tmp_path / "a.mov"
    )
    with av.open(str(tmp_path / "a.mov")) as muxed, av.open(str(CASES / "av_timecode_track.mov")) as source:
        assert muxed.streams.video[0].metadata["timecode"] == source.streams.video[0].metadata["timecode"]


@pytest.mark.parametrize("name", ["v_control.mp4", "v_rotate_90.mp4", "v_mirror_matrix.mp4"])
@pytest.mark.parametrize("degrees", [90, 180, 270, -90])
def test_the_picture_turns_clockwise_from_how_it_was_shown(name, degrees, tmp_path):
    from sampletables.pipeline import VideoDecoder

    succeed("rewrite", CASES / name, "--rotate", degrees, "-o", out := tmp_path / "out.mp4")
    assert np.array_equal(VideoDecoder(out)[0], np.rot90(VideoDecoder(case(name))[0], -degrees // 90, (1, 2)))
    assert oracle.packets(out) == oracle.packets(CASES / name)
    if name == "v_control.mp4":
        with av.open(str(out)) as container:
            assert -next(container.decode(video=0)).rotation % 360 == degrees % 360


@pytest.mark.parametrize(
    ("source", "degrees", "status"), [(CONTROL, 45, 2), (WAV, 90, 2), (CASES / "a_pcm_in_mov.mov", 90, 1)]
)
def test_a_turn_that_cannot_be_stored_is_refused(source, degrees, status, tmp_path):
    assert (
        run("rewrite", source, "--rotate", degrees, "-o", tmp_path / f"a{source.suffix}").exit_code == status
    )


def test_a_recording_with_no_moov_names_the_remedy_and_is_recovered_by_it(tmp_path):
    broken, out = shutil.copy(CASES / "av_no_moov.mp4", tmp_path), tmp_path / "out.mp4"
    result = run("repair", broken, "-o", out)
    assert result.exit_code == 1 and "same device" in result.stderr and "--like" in result.stderr
    printed = succeed("repair", broken, "--like", CONTROL, "-o", out)
    assert all(word in printed for word in ("recovered", "guessed", "timing is inferred"))
    assert len(frames := oracle.barcodes(out)) > 20 and frames == sorted(set(frames))
    assert run("repair", broken, "--like", CONTROL, "-o", broken, "--force").exit_code == 2
    result = run("repair", broken, "--like", CASES / "v_hevc_open_gop.mp4", "-o", tmp_path / "bad.mp4")
    assert result.exit_code == 1 and "does not fit" in result.stderr and not (tmp_path / "bad.mp4").exists()
    assert (tmp_path / "av_no_moov.mp4").read_bytes() == (CASES / "av_no_moov.mp4").read_bytes()


@pytest.mark.parametrize("missing", [0, 500, 2500])
def test_a_reference_is_used_only_where_the_tables_are_not_whole(missing, tmp_path):
    data = encode(tmp_path / "whole.mp4", VideoSpec(), AudioSpec()).read_bytes()
    (broken := tmp_path / "in.mp4").write_bytes(data[: len(data) - missing])
    printed = succeed("repair", broken, "--like", tmp_path / "whole.mp4", "-o", out := tmp_path / "out.mp4")
    assert ("recovered 50 pictures" in printed) == bool(missing)
    assert oracle.barcodes(out) == list(range(50)) and len(oracle.packets(out)[2]) == 95


def test_a_folder_is_repaired_file_by_file(tmp_path):
    (card := tmp_path / "card" / "DCIM").mkdir(parents=True)
    for name in ("av_control.mp4", "v_stss_missing.mp4", "w_header_stale_short.wav"):
        shutil.copy(CASES / name, card)
    (card / "DEAD.MP4").write_bytes(without_moov(CONTROL)[0])
    encode(card / "song.mp3", AudioSpec("libmp3lame"))
    result = run("repair", card.parent, "-o", out := tmp_path / "out")
    assert result.exit_code == 1 and "3 written, 0 kept, 1 failed" in result.stdout
    assert "rebuilt stss" in result.stderr and "--like" in result.stderr
    assert "1 written, 3 kept" in succeed("repair", card.parent, "--like", CONTROL, "-o", out)
    assert [findings(path) for path in (out / "DCIM").iterdir()] == [[]] * 4


def test_a_folder_is_turned_and_cleared_of_its_location(tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(CONTROL, tmp_path / "in")
    result = run("rewrite", tmp_path / "in", "--rotate", 90, "--drop-location", "-o", tmp_path / "out")
    assert "found no location" in result.stderr and st.open(tmp_path / "out" / CONTROL.name).video.width == 96
