"""Portable and default trims and joins in Chromium, FFmpeg and GStreamer."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from scipy.signal import correlate

import sampletables as st
from tests.players import programs
from tests.players.programs import ffmpeg, ffmpeg_barcodes, needs_chromium, needs_ffmpeg, needs_gstreamer
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.signals import chirp

RATE, PACKET, FRAME = 48_000, 1024, Fraction(1, 25)
X264 = {"x264-params": "keyint=50:min-keyint=50:scenecut=0:bframes=3:b-adapt=0"}
X265 = {"x265-params": "keyint=24:min-keyint=24:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none"}
SOURCES = {
    "h264": ("libx264", X264 | {"crf": "18"}),
    "coarse": ("libx264", X264 | {"crf": "28", "preset": "veryfast"}),
    "open_h264": ("libx264", {"x264-params": "keyint=24:min-keyint=24:scenecut=0:b-adapt=0:open-gop=1"}),
    "hevc": ("libx265", X265),
}
TWENTY = [(first, first + 4 + first % 5) for first in (7 + 37 * n % 230 for n in range(20))]
# By name: each part's source, and its first frame and the one after its last.
PLANS = {
    "trim": [("h264", 33, 113)],
    "ab": [("h264", 33, 63), ("h264", 135, 175)],
    "twenty": [("h264", *frames) for frames in TWENTY],
    "unlike": [("h264", 0, 30), ("coarse", 100, 131), ("h264", 90, 110)],
    "open_gop": [("open_h264", 0, 62), ("open_h264", 130, 150)],
    "hevc_trim": [("hevc", 33, 113)],
    "hevc_ab": [("hevc", 33, 63), ("hevc", 135, 205), ("hevc", 25, 60)],
    "hevc_twenty": [("hevc", *frames) for frames in TWENTY],
}
ALL = [f"{name}{form}" for name in PLANS for form in ("", "_fragmented")]
H264 = [name for name in ALL if "hevc" not in name]


class Result(NamedTuple):
    path: object
    frames: list
    parts: list

    @property
    def seeks(self):
        """Frames to seek to, forwards and back: those around the first joins, and some of every kind."""
        joins = np.cumsum([stop - first for _, first, stop in self.parts])[:3].tolist()
        chosen = {*(join - 1 for join in joins), *joins[:-1], *range(20, 25), *range(36, 41), 0}
        return sorted(
            (index for index in chosen if index < len(self.frames)), key=lambda index: index * 7 % 11
        )


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    sound = AudioSpec(samples=10 * RATE)
    return {
        name: st.open(encode(folder / f"{name}.mp4", VideoSpec(codec, 250, options=options), sound))
        for name, (codec, options) in SOURCES.items()
    }


@pytest.fixture(scope="module")
def results(sources, tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("results"), {}
    for name, parts in PLANS.items():
        cuts = [(sources[source], first * FRAME, stop * FRAME) for source, first, stop in parts]
        if len(cuts) == 1:
            media = st.mp4.trim(*cuts[0], portable=True)
        else:
            media = st.mp4.concat([st.mp4.trim(*cut) for cut in cuts], portable=True)
        frames = [frame for _, first, stop in parts for frame in range(first, stop)]
        for form, seconds in (("", None), ("_fragmented", 1)):
            st.mp4.write(path := folder / f"{name}{form}.mp4", media, fragment_seconds=seconds)
            results[name + form] = Result(path, frames, parts)
    return results


def check_in_chromium(results):
    middles = {result.path: [(index + 0.5) / 25 for index in result.seeks] for result in results}
    watched = programs.watch_in_chromium(middles)
    for result in results:
        seen, frames, name = watched[result.path], result.frames, result.path.name
        assert seen["error"] is None, name
        assert seen["duration"] == pytest.approx(len(frames) / 25, abs=PACKET / RATE), name
        # A busy machine skips pictures, but each that is shown must be the one for its time.
        assert [number for _, number in seen["played"]] == [
            frames[round(25 * at)] for at, _ in seen["played"]
        ]
        assert (seen["played"][0][1], seen["played"][-1][1]) == (frames[0], frames[-1]), name
        assert seen["sought"] == [frames[index] for index in result.seeks], name


@needs_chromium
def test_chromium_shows_the_promised_frames_to_the_end_and_after_seeks(results):
    check_in_chromium([results[name] for name in H264])


@needs_chromium
def test_chromium_plays_a_default_join_of_other_parameter_sets(sources, tmp_path):
    parts = [("h264", 0, 50), ("coarse", 100, 150), ("h264", 50, 100)]
    joined = st.mp4.concat(st.mp4.trim(sources[name], a * FRAME, b * FRAME) for name, a, b in parts)
    st.mp4.write(tmp_path / "joined.mp4", joined)
    frames = [frame for _, first, stop in parts for frame in range(first, stop)]
    check_in_chromium([Result(tmp_path / "joined.mp4", frames, parts)])


@needs_ffmpeg
def test_ffmpeg_seeks_to_the_start_of_a_late_fragment(tmp_path):
    video = VideoSpec(frames=250, options={"x264-params": "keyint=13:scenecut=0:b-adapt=0"})
    source = st.open(encode(tmp_path / "in.mp4", video, AudioSpec(samples=10 * RATE)))
    st.mp4.write(tmp_path / "out.mp4", source, fragment_seconds=0.7)
    wanted = [*range(129, 134), *range(155, 161)]
    assert [ffmpeg_barcodes(tmp_path / "out.mp4", index * FRAME)[0] for index in wanted] == wanted


@needs_ffmpeg
@pytest.mark.parametrize("name", ALL)
def test_ffmpeg_decodes_seeks_and_copies_the_promised_frames(name, results, tmp_path):
    path, frames, _ = result = results[name]
    assert ffmpeg_barcodes(path) == frames
    ffmpeg("-i", path, "-c", "copy", tmp_path / "copy.mp4")
    assert ffmpeg_barcodes(tmp_path / "copy.mp4") == frames
    assert abs(len(programs.ffmpeg_sound(tmp_path / "copy.mp4")) - len(frames) * FRAME * RATE) <= 2 * PACKET
    sought = [ffmpeg_barcodes(path, index * FRAME) for index in result.seeks]
    assert sought == [[frames[index]] for index in result.seeks]


def lags(sound, parts):
    """How many audio samples late each part's sound is, measured in its middle."""
    found, at = [], 0
    for _, first, stop in parts:
        middle, length = (stop - first) * RATE // 50, (stop - first) * RATE // 25
        heard = sound[at + middle - PACKET : at + middle + PACKET]
        around = chirp(8 * PACKET, RATE, first * RATE // 25 + middle - 4 * PACKET)
        found.append(3 * PACKET - int(correlate(around, heard, "valid").argmax()))
        at += length
    return found


@needs_ffmpeg
@pytest.mark.parametrize("name", ["trim", "ab", "twenty", "unlike", "hevc_twenty"])
def test_sound_in_ffmpeg_is_within_half_a_packet_of_every_part(name, results):
    assert np.abs(lags(programs.ffmpeg_sound(results[name].path), results[name].parts)).max() <= PACKET / 2


@needs_gstreamer
@pytest.mark.parametrize("name", ALL)
def test_gstreamer_plays_all_the_sound(name, results):
    path, frames, parts = results[name]
    sound = programs.gstreamer_sound(path)
    # Version 1.22 stops short by the priming in any file.
    assert abs(len(sound) - len(frames) * FRAME * RATE) <= 1.5 * PACKET
    assert np.abs(lags(sound, parts)).max() <= PACKET / 2


@needs_gstreamer
@pytest.mark.parametrize("name", ["ab", "twenty", "unlike", "hevc_ab"])
def test_gstreamer_shows_the_promised_frames(name, results):
    path, frames, _ = results[name]
    shown = programs.gstreamer_barcodes(path)
    # It stops short by the reorder delay, too.
    assert shown == frames[: len(shown)] and len(shown) >= len(frames) - 2
