"""The kernels against their numpy references: compiled for the CPU, and on a GPU."""

import itertools

import numpy as np
import pytest

from sampletables.description import Orientation
from sampletables.gpu import operations, picture_arguments, selfcheck
from sampletables.gpu.picture_arguments import lay_out
from sampletables.gpu.pictures import LUMA_SHARES, PIXEL_FORMATS, Framing, Levels, Picture
from sampletables.gpu.selfcheck import ORIENTATIONS, FramedPicture, unresized_shots, varied_shots, video_error

EXACT = 0.1  # of a level


@pytest.mark.parametrize("check", selfcheck.CHECKS, ids=lambda check: check.name)
def test_each_kernel_matches_its_reference(session, check):
    assert check.error(session) <= check.tolerance


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_every_matrix_range_orientation_and_flip(session, pixel_format):
    cases = itertools.product(LUMA_SHARES, (False, True), ORIENTATIONS, (False, True))
    shots = [
        FramedPicture(
            Picture(pixel_format, 23, 37, matrix, full), Framing(turn, (14, 21), (1, 3), (11, 13), flip), 48
        )
        for matrix, full, turn, flip in cases
    ]
    assert video_error(session, shots, "float32") < EXACT


@pytest.mark.parametrize(
    "size", [(1, 1), (1, 40), (33, 1), (8, 128), (9, 129), (17, 700), (300, 5), (24, 16)]
)
def test_sizes_on_either_side_of_a_tile(session, size):
    assert video_error(session, [*varied_shots(24, size, seed=sum(size))], "float32") < EXACT


@pytest.mark.parametrize("size", [(1, 8), (8, 1), (11, 264), (9, 1000), (16, 23)])
def test_crops_of_pictures_that_are_not_resized(session, size):
    assert video_error(session, [*unresized_shots(size)][::5], "float32") < EXACT


@pytest.mark.parametrize("pixel_format", ["yuv420p", "nv12", "p010le"])
def test_large_pictures_shrunk_far_or_left_alone(session, pixel_format):
    picture = Picture(pixel_format, 1080, 1920, 1)
    framings = [Framing.whole((20, 36)), Framing(Orientation(), (1080, 1920), (1059, 1883), (20, 36))]
    assert video_error(session, [FramedPicture(picture, framing) for framing in framings], "float32") < EXACT


def test_colour_bars_come_out_as_the_standard_lists_them(session):
    # BT.709 at limited range: white, yellow, cyan, green, magenta, red, blue, black.
    y = [235, 219, 188, 173, 78, 63, 32, 16]
    u = [128, 16, 154, 42, 214, 102, 240, 128]
    v = [128, 138, 16, 26, 230, 240, 118, 128]
    planes = [np.array([np.repeat(y, 2)] * 2, np.uint8), np.array([u], np.uint8), np.array([v], np.uint8)]
    shot = FramedPicture(Picture("yuv420p", 2, 16, matrix=1), Framing.whole((2, 16)))
    made = selfcheck.run_shots(session, [shot], [planes], Levels(np.dtype("uint8")))[0, :, 0, ::2]
    bars = [[1, 1, 0, 0, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0], [1, 0, 1, 0, 1, 0, 1, 0]]
    assert abs(made - 255 * np.array(bars)).max() <= 1


def test_more_frames_than_one_grid_holds(session, monkeypatch):
    monkeypatch.setattr(picture_arguments, "_GRID_FRAMES", 4)
    assert video_error(session, [*varied_shots(10, (9, 14))], "float16") < 0.2


def test_log_mel_in_several_pieces(session, monkeypatch):
    monkeypatch.setattr(operations, "_FFT_VALUES", 3000)
    assert selfcheck.log_mel_error(session) < 1e-3


def test_the_host_sends_only_the_cropped_part_of_a_picture():
    layout = lay_out(Picture("yuv420p", 256, 340), Framing(Orientation(), (256, 340), (16, 58), (224, 224)))
    assert layout.size_bytes == 224 * 224 * 3 // 2


def test_a_shrink_that_overflows_a_tile_is_left_to_the_host():
    assert lay_out(Picture("yuv420p", 16, 4096), Framing.whole((8, 2))) is None
