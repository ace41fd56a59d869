"""Orientation, colour, resizing and changes of size."""

import struct

import av
import numpy as np
import pytest
from PIL import Image

import sampletables as st
from sampletables.pipeline import VideoDecoder
from tests.support import oracle
from tests.support.encode import VideoSpec
from tests.support.paths import CASES
from tests.support.signals import barcode_picture, read_barcodes

PLAIN = VideoSpec(frames=4)
# A tkhd matrix (a, b, c, d) shows the stored point (x, y) at (ax + cy, bx + dy).
MATRICES = [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)]
LUMA_SHARES = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
COLOURS = np.array([(200, 40, 40), (40, 200, 60), (50, 60, 210), (10, 10, 10), (245, 245, 245)])


def with_matrix(path, matrix):
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    return bytes(data)


def displayed(frames, matrix):
    a, b, c, d = matrix
    y, x = np.mgrid[: frames.shape[2], : frames.shape[3]]
    across, down = a * x + c * y, b * x + d * y
    across, down = across - across.min(), down - down.min()
    shown = np.zeros((*frames.shape[:2], down.max() + 1, across.max() + 1), np.uint8)
    shown[:, :, down, across] = frames
    return shown


def pillow_resize(frame, size):
    image = Image.fromarray(frame.transpose(1, 2, 0)).resize(size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1).astype(int)


@pytest.mark.parametrize("matrix", MATRICES)
def test_each_of_the_eight_orientations_is_applied(encoded, matrix):
    path = encoded("plain.mp4", PLAIN)
    expected = displayed(np.stack(list(oracle.video_frames(path))), matrix)
    decoder = VideoDecoder(with_matrix(path, matrix))
    assert (decoder.track.height, decoder.track.width) == expected.shape[2:]
    assert np.array_equal(decoder[:], expected)
    assert np.array_equal(VideoDecoder(decoder.media, expected.shape[2:])[:], expected)
    assert (
        np.abs(VideoDecoder(decoder.media, (50, 70))[2] - pillow_resize(expected[2], (50, 70))).mean() < 2.5
    )


def colour_bars(path, codec, bits, matrix, full_range, tagged=True):
    """Bars of COLOURS, turned into YUV by the standard's formulas."""
    red, blue = LUMA_SHARES[matrix]
    luma = COLOURS / 255 @ (red, 1 - red - blue, blue)
    chroma = (COLOURS[:, 2] / 255 - luma) / (2 - 2 * blue), (COLOURS[:, 0] / 255 - luma) / (2 - 2 * red)
    unit, top = 2 ** (bits - 8), 2**bits - 1
    levels = [luma * top if full_range else (16 + 219 * luma) * unit]
    levels += [128 * unit + each * (top if full_range else 224 * unit) for each in chroma]
    frame = av.VideoFrame(160, 64, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, levels, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = values.round().repeat(plane.width // len(COLOURS))
    tags = {"colorspace": matrix, "color_range": 2 if full_range else 1} if tagged else {}
    quality = {
        "libx264": {"crf": "1"},
        "libx265": {"x265-params": "qp=1:bframes=0:log-level=none:pools=none"},
    }
    options = quality.get(codec, {"qmin": "1", "qmax": "1", "b": "9M"})
    spec = VideoSpec(codec, width=160, height=64, pix_fmt=frame.format.name, options=options, attributes=tags)
    with av.open(str(path), "w") as container:
        stream = spec.add_to(container)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def with_colr(path, matrix, full_range):
    """The file with its btrt box, which is just long enough, turned into a colr box."""
    data = bytearray(path.read_bytes())
    assert b"colr" not in data
    struct.pack_into(">4s4s3HB", data, data.rindex(b"btrt"), b"colr", b"nclx", 1, 1, matrix, full_range << 7)
    return bytes(data)


def colour_error(source, size):
    frame = VideoDecoder(source, size)[0]
    centres = (2 * np.arange(len(COLOURS)) + 1) * frame.shape[2] // (2 * len(COLOURS))
    return np.abs(frame[:, frame.shape[1] // 2, centres].T - COLOURS).max()


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", LUMA_SHARES)
@pytest.mark.parametrize(
    ("codec", "bits"), [("libx264", 8), ("libx264", 10), ("libx265", 8), ("libx265", 10), ("libvpx-vp9", 8)]
)
def test_the_streams_matrix_and_range_are_used(tmp_path, codec, bits, matrix, full_range):
    path = colour_bars(tmp_path / "a.mp4", codec, bits, matrix, full_range)
    assert colour_error(path, None) <= 4 and colour_error(path, (32, 100)) <= 2


@pytest.mark.parametrize(
    ("codec", "matrix", "full_range"),
    [
        *[(codec, *tags) for codec in ("libx264", "mpeg4") for tags in ((1, False), (1, True), (6, True))],
        ("libx265", 9, False),  # x265 always states its range.
    ],
)
def test_the_containers_tags_count_where_the_stream_has_none(tmp_path, codec, matrix, full_range):
    path = colour_bars(tmp_path / "a.mp4", codec, 8, matrix, full_range, tagged=False)
    data = with_colr(path, matrix, full_range)
    assert colour_error(path, None) > 6
    assert colour_error(data, None) <= 4 and colour_error(data, (32, 100)) <= 2
    assert VideoDecoder(data).track.color[2:] == (matrix, full_range)


def test_one_files_colour_tags_do_not_reach_the_next(tmp_path):
    tagged = colour_bars(tmp_path / "a.mp4", "libx264", 8, 1, True)
    untagged = colour_bars(tmp_path / "b.mp4", "libx264", 8, 2, False, tagged=False)
    for size in (None, (32, 100)):
        assert max(colour_error(path, size) for path in (tagged, untagged, tagged)) <= 4


def test_hdr_transfer_and_pixel_aspect_are_reported_and_not_applied(encoded):
    spec = VideoSpec("libx265", 6, pix_fmt="yuv420p10le", attributes={"color_trc": 16, "color_primaries": 9})
    decoder = VideoDecoder(encoded("pq.mp4", spec))
    assert decoder.track.hdr_transfer == "pq"
    assert np.abs(decoder[0] - barcode_picture(0).transpose(2, 0, 1).astype(int)).mean() < 6
    decoder = VideoDecoder(CASES / "v_anamorphic_sar_4_3.mp4")
    assert str(decoder.track.pixel_aspect) == "4/3" and decoder[0].shape == (3, 96, 160)


@pytest.mark.parametrize("size", [(224, 224), (48, 80), (37, 51), (96, 100), (200, 333), (1, 1)])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_resizing_is_within_tolerance_of_pillow(encoded, pix_fmt, size):
    path = encoded("plain.mp4", VideoSpec(frames=4, pix_fmt=pix_fmt))
    with av.open(str(path)) as container:
        # BILINEAR, FULL_CHR_H_INT and ACCURATE_RND: swscale's careful conversion, with no resizing.
        full = next(container.decode()).reformat(format="rgb24", interpolation=0x42002, threads=1)
    error = VideoDecoder(path, size)[0] - pillow_resize(full.to_ndarray().transpose(2, 0, 1), size)
    assert abs(error.mean()) <= 0.5 and np.abs(error).mean() <= 1


def test_shrinking_is_antialiased(tmp_path):
    stripes = np.zeros((96, 160, 3), np.uint8)
    stripes[:, ::2] = 255
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = VideoSpec("png", pix_fmt="rgb24").add_to(container)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(stripes, "rgb24")), *stream.encode(None)])
    assert np.abs(VideoDecoder(tmp_path / "a.mov", (20, 33))[0][:, :, 1:-1] - 127.5).max() < 6


@pytest.fixture(params=["in the stream", "in a second description"])
def two_sizes(request, tmp_path):
    if request.param == "in the stream":
        return CASES / "v_concat_size_change.mp4"
    parts = [st.open(CASES / name) for name in ("part_a_bframes.mp4", "part_b_240x144.mp4")]
    st.mp4.write(tmp_path / "a.mp4", st.mp4.concat(parts))
    return tmp_path / "a.mp4"


def test_each_frame_keeps_its_own_size(two_sizes):
    frames = list(VideoDecoder(two_sizes))
    assert [frame.shape for frame in frames] == [(3, 96, 160)] * 50 + [(3, 144, 240)] * 50
    assert read_barcodes(frames) == list(range(100))
    assert np.array_equal(VideoDecoder(two_sizes)[80:83], frames[80:83])


def test_a_request_across_two_sizes_needs_a_size(two_sizes):
    with pytest.raises(st.UnsupportedError, match=r"both 160x96 and 240x144; pass size="):
        VideoDecoder(two_sizes)[45:55]
    assert read_barcodes(VideoDecoder(two_sizes, (96, 160))[45:55]) == list(range(45, 55))
