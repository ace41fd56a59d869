"""What video headers say, against what FFmpeg's decoders make of the same packets."""

import zlib
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import pytest

import sampletables as st
from sampletables.bitstream import pictures, syntax_for
from tests.support.encode import VideoSpec, encode
from tests.support.paths import CORPUS, needs_corpus

GOPS = "keyint=12:min-keyint=12:scenecut=0:b-adapt=0"


def x264(more, frames=40, **picture):
    return VideoSpec("libx264", frames, options={"x264-params": f"{GOPS}:{more}"}, **picture)


def x265(more, frames=40, **picture):
    options = {"x265-params": f"{GOPS}:log-level=none:pools=none:{more}"}
    return VideoSpec("libx265", frames, options=options, **picture)


def other(codec, frames=30, size=(176, 144), **options):
    return VideoSpec(codec, frames, width=size[0], height=size[1], options={"g": "12", **options})


# The long GOPs outlast the bits in which a slice counts its picture.
NAL_CODECS = {
    "h264": x264("bframes=3"),
    "h264 open": x264("bframes=3:open-gop=1"),
    "h264 no b": x264("bframes=0"),
    "h264 long gop": x264("bframes=3:keyint=200:min-keyint=100", 100, width=64, height=48),
    "h264 interlaced": x264("bframes=2:interlaced=1"),
    "h264 slices": x264("bframes=3:slices=3:aud=1"),
    "h264 444 hrd": x264("bframes=2:nal-hrd=vbr:vbv-maxrate=500:vbv-bufsize=500", pix_fmt="yuv444p"),
    "hevc": x265("bframes=3:open-gop=0"),
    "hevc open": x265("bframes=3:open-gop=1"),
    "hevc no b": x265("bframes=0"),
    "hevc long gop": x265("bframes=3:keyint=200:min-keyint=100:log2-max-poc-lsb=4", 100, width=64, height=64),
    "hevc layers": x265("bframes=3:temporal-layers=2:scaling-list=default"),
}
MPEG_CODECS = {
    "mpeg4": other("mpeg4", bf="2"),
    "mpeg2": other("mpeg2video", bf="2"),
    "mpeg2 closed": other("mpeg2video", bf="2", flags="+cgop", sc_threshold="1000000000"),
    "mpeg1": other("mpeg1video", bf="2"),
}
ORDERED = NAL_CODECS | MPEG_CODECS
SPECS = ORDERED | {"vp9": other("libvpx-vp9"), "av1": other("libsvtav1"), "h263": other("h263")}


class Picture(NamedTuple):
    packet: int
    type: str
    is_key: bool
    checksum: int


class Stream:
    """A video track's packets as FFmpeg's demuxer gives them, and our reader of their headers."""

    def __init__(self, path, description=None):
        with av.open(str(path), options={"ignore_editlist": "1"}) as container:
            stream = container.streams.video[0]
            self.packets = [bytes(packet) for packet in container.demux(stream) if packet.size]
            self._codec, self._extradata = stream.codec_context.name, stream.codec_context.extradata
        self.path, self.syntax = path, syntax_for(description or st.open(path).video.description)
        self.pictures = self.decode(range(len(self.packets)))

    def decode(self, numbers, skip="DEFAULT"):
        """In display order. The times only name the packets, so FFmpeg finds the order in the headers."""
        codec, frames = av.CodecContext.create(self._codec, "r"), []
        codec.extradata, codec.skip_frame, codec.thread_count = self._extradata, skip, 1
        for number in numbers:
            packet = av.Packet(self.packets[number])
            packet.pts = number
            frames += codec.decode(packet)
        return [
            Picture(
                frame.pts,
                av.video.frame.PictureType(frame.pict_type).name,
                frame.key_frame,
                zlib.crc32(frame.reformat(format="yuv420p", threads=1).to_ndarray()),
            )
            for frame in (*frames, *codec.decode(None))
        ]

    def where(self, question):
        return [number for number, packet in enumerate(self.packets) if question(packet)]


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    suffixes = {"h263": ".3gp", "mpeg1": ".mov"}
    return cache(lambda name: Stream(encode(folder / (name + suffixes.get(name, ".mp4")), SPECS[name])))


def assert_keyframes_are_ffmpegs(stream):
    expected = sorted(picture.packet for picture in stream.pictures if picture.is_key and picture.type == "I")
    assert expected and stream.where(stream.syntax.is_keyframe) == expected


def assert_order_is_ffmpegs(stream):
    keys, shown = stream.syntax.picture_order(stream.packets), [picture.packet for picture in stream.pictures]
    assert sorted(sorted(shown), key=keys.__getitem__) == shown


@pytest.mark.parametrize("name", SPECS)
def test_keyframes_are_ffmpegs(streams, name):
    assert_keyframes_are_ffmpegs(streams(name))


@pytest.mark.parametrize(("codec", "name"), [("libvpx", "vp8"), ("h263p", "h263")])
def test_keyframes_are_ffmpegs_in_a_stream_from_another_container(codec, name, tmp_path):
    path = encode(tmp_path / "a.avi", other(codec, size=(160, 96)))
    assert_keyframes_are_ffmpegs(Stream(path, st.Description(codec=name)))


@pytest.mark.parametrize("name", MPEG_CODECS)
def test_mpeg_picture_types_are_ffmpegs(streams, name):
    stream = streams(name)
    expected = [picture.type for picture in sorted(stream.pictures)]
    assert set(expected) == set("IPB")
    assert list(map(stream.syntax.picture_type, stream.packets)) == expected


@pytest.mark.parametrize("name", ORDERED)
def test_the_order_in_the_headers_is_the_order_in_which_ffmpeg_shows_the_pictures(streams, name):
    stream = streams(name)
    assert_order_is_ffmpegs(stream)
    assert len(stream.pictures) == SPECS[name].frames
    assert stream.syntax.may_reorder == (stream.pictures != sorted(stream.pictures))


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        *("h264_10bit.mp4", "h264_b_pyramid_anamorphic.mp4", "h264_rotate_270.mp4", "hevc_short_gops.mp4"),
        *("hevc_aac_edit_lists.mp4", "mv_hevc_stereo.mov", "mpeg4_part2_qcif.mp4"),
    ],
)
def test_keyframes_and_order_are_ffmpegs_for_other_encoders(name):
    stream = Stream(CORPUS / "mp4" / name)
    assert_keyframes_are_ffmpegs(stream)
    assert_order_is_ffmpegs(stream)


@pytest.mark.parametrize("name", NAL_CODECS)
def test_leaving_out_the_disposable_pictures_changes_no_other(streams, name):
    stream = streams(name)
    disposable = stream.where(stream.syntax.is_disposable)
    kept = [number for number in range(len(stream.packets)) if number not in disposable]
    assert bool(disposable) == ("no b" not in name)
    assert stream.decode(kept) == [picture for picture in stream.pictures if picture.packet in kept]
    referenced = stream.decode(range(len(stream.packets)), skip="NONREF")
    assert kept == sorted(picture.packet for picture in referenced)


@pytest.mark.parametrize(
    ("name", "is_open"),
    [
        *[(name, True) for name in ("h264 open", "hevc open", "mpeg2", "mpeg4")],
        *[(name, False) for name in ("h264", "hevc", "mpeg2 closed")],
    ],
)
def test_from_a_keyframe_only_pictures_that_need_the_earlier_gop_are_lost(streams, name, is_open):
    stream, any_lost = streams(name), False
    shown = [picture.packet for picture in stream.pictures]
    for start in stream.where(stream.syntax.is_keyframe)[1:]:
        rest = range(start, len(stream.packets))
        exact = {picture.packet for picture in stream.decode(rest) if picture in stream.pictures}
        leading = [number for number in shown[: shown.index(start)] if number > start]
        keyframe = stream.packets[start]
        lost = {n for n in leading if stream.syntax.needs_earlier_gop(keyframe, stream.packets[n])}
        assert lost == set(rest) - exact
        any_lost |= bool(lost)
    assert any_lost == is_open


@pytest.mark.parametrize("name", ["h264 open", "hevc open", "mpeg2"])
def test_a_table_gets_ffmpegs_order_from_its_packets_alone(streams, name, monkeypatch):
    monkeypatch.setattr(pictures, "_BATCH_SAMPLES", 7)
    stream = streams(name)
    track, shown = st.open(stream.path).video, [picture.packet for picture in stream.pictures]
    table = track.table.replace(composition_offsets=0)
    with track.source.open() as reader:
        assert pictures.display_order(table, reader, 0, len(table)).tolist() == shown
    all_tied = table.replace(durations=0)
    assert pictures.break_ties(all_tied, track.source, table.dts.argsort()).tolist() == shown


@pytest.mark.parametrize("spec", [x264, x265])
@pytest.mark.parametrize(("aspect", "full_range"), [(Fraction(40, 33), False), (Fraction(7, 5), True)])
def test_colour_and_pixel_shape_are_what_the_encoder_was_given(spec, aspect, full_range, tmp_path):
    tags = {"color_primaries": 9, "color_trc": 16, "colorspace": 1, "color_range": 1 + full_range}
    path = encode(tmp_path / "a.mp4", spec("bframes=2", 5, attributes=tags | {"sample_aspect_ratio": aspect}))
    syntax = syntax_for(st.open(path).video.description)
    assert (syntax.pixel_aspect, syntax.color) == (aspect, st.Color(9, 16, 1, full_range))


@pytest.mark.parametrize("name", SPECS)
def test_a_packet_that_is_cut_anywhere_raises_nothing_and_never_becomes_a_keyframe(streams, name):
    stream = streams(name)
    syntax = stream.syntax
    for whole in (*stream.packets[:3], stream.packets[stream.where(syntax.is_keyframe)[-1]]):
        for cut in (whole[:size] for size in range(min(len(whole), 120))):
            assert syntax.is_keyframe(whole) or not syntax.is_keyframe(cut)
            assert syntax.is_disposable(whole) or not syntax.is_disposable(cut)
            assert syntax.configuration_in(cut).keys() <= syntax.configuration_in(whole).keys()
            assert (keys := syntax.picture_order([cut])) is None or len(keys) == 1


@pytest.mark.parametrize("name", ["h264 444 hrd", "hevc layers"])
def test_a_configuration_that_is_cut_anywhere_raises_nothing_and_gives_no_wrong_order(streams, name):
    stream = streams(name)
    whole, packets = stream.syntax.description, stream.packets[:6]
    for size in range(min(len(whole.extradata), 200)):
        syntax = syntax_for(st.Description(codec=whole.codec, extradata=whole.extradata[:size]))
        assert syntax.may_reorder
        assert syntax.picture_order(packets) in (None, stream.syntax.picture_order(packets))


def test_encrypted_packets_tell_nothing(streams):
    keyframe = streams("h264").packets[0]
    syntax = syntax_for(st.Description(codec="h264", encrypted=True))
    assert (syntax.is_keyframe(keyframe), syntax.picture_order([keyframe])) == (None, None)
