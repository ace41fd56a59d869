"""H.264 and HEVC with start codes (Annex B), as a transport stream holds them, in a track made by hand."""

import re

import av
import numpy as np
import pytest

import sampletables as st
from sampletables.bitstream import syntax_for
from sampletables.pipeline import VideoDecoder
from sampletables.source import BytesSource
from tests.support import oracle
from tests.support.encode import VideoSpec

FRAMES = 40
GOPS = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"
SPECS = {
    "h264": VideoSpec("libx264", FRAMES, options={"x264-params": GOPS}),
    "h264 open": VideoSpec("libx264", FRAMES, options={"x264-params": f"{GOPS}:open-gop=1"}),
    "hevc open": VideoSpec("libx265", FRAMES, options={"x265-params": f"{GOPS}:log-level=none:pools=none"}),
}
PARAMETER_SET = {
    "h264": re.compile(rb"\0\0\x01[\x67\x68].*?(?=\0?\0\0\x01)", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01[\x40\x42\x44]\x01.*?(?=\0?\0\0\x01)", re.DOTALL),
}


def track_of(path, sets="every keyframe", sync=None):
    """The stream's packets with no sample entry and no code, and their parameter sets where `sets` says."""
    with av.open(str(path)) as container:
        context = container.streams.video[0].codec_context
        codec, size = context.name, {"width": context.width, "height": context.height}
        packets = [packet for packet in container.demux() if packet.size]
    data = list(map(bytes, packets))
    extradata = b"".join(PARAMETER_SET[codec].findall(data[0])) if sets == "extradata" else b""
    if sets != "every keyframe":
        bare = [PARAMETER_SET[codec].sub(b"", each) for each in data]
        assert sum(a != b for a, b in zip(data, bare, strict=True)) == 4
        data = bare if extradata else [data[0], *bare[1:]]
    sizes = np.array(list(map(len, data)))
    table = st.SampleTable(
        offsets=sizes.cumsum() - sizes,
        sizes=sizes,
        durations=3600,
        composition_offsets=[packet.pts - packet.dts for packet in packets],
        sync=sync or [packet.is_keyframe for packet in packets],
        entries=[st.Description(codec=codec, extradata=extradata, **size)],
    )
    return st.Track(id=1, kind="video", timescale=90_000, table=table, source=BytesSource(b"".join(data)))


@pytest.fixture(params=SPECS)
def path(request, encoded):
    return encoded("a.ts", SPECS[request.param])


@pytest.mark.parametrize("sets", ["every keyframe", "first keyframe", "extradata"])
def test_any_frame_in_any_order_is_ffmpegs(path, sets):
    expected, media = np.stack(list(oracle.video_frames(path))), st.Media([track_of(path, sets)])
    assert len(expected) == media.video.num_frames == FRAMES
    assert np.array_equal(VideoDecoder(media)[:], expected)
    decoder = VideoDecoder(media)
    for index in np.random.default_rng(0).permutation(FRAMES):
        assert np.array_equal(decoder[index], expected[index]), index
    decoder = VideoDecoder(media)
    assert np.array_equal(decoder[37], expected[37])
    assert decoder.packets_decoded <= FRAMES - media.video.table.entry_points[-1] < 12


def test_false_keyframe_flags_are_seen_through(path):
    expected, media = list(oracle.video_frames(path)), st.Media([track_of(path, sync=True)])
    for index in (30, 5, 23, 39):
        assert np.array_equal(VideoDecoder(media)[index], expected[index]), index


def test_headers_tell_what_they_do_with_length_prefixes(path, encoded, request):
    stored = st.open(encoded("a.mp4", SPECS[request.node.callspec.params["path"]])).video
    found = []
    for track in (track_of(path, "extradata"), stored):
        syntax, ranges = (
            syntax_for(track.description),
            zip(track.table.offsets, track.table.sizes, strict=True),
        )
        packets = [track.source.read(int(offset), int(size)) for offset, size in ranges]
        keys = syntax.picture_order(packets)
        assert sorted(range(FRAMES), key=keys.__getitem__) == track.table.pts.argsort().tolist()
        assert list(map(syntax.is_keyframe, packets)) == track.table.sync.tolist()
        found.append((track.description.length_prefix_bytes, list(map(syntax.is_disposable, packets))))
    assert [prefix for prefix, _ in found] == [0, 4]
    assert found[0][1] == found[1][1] and any(found[0][1])
