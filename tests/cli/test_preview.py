"""`sampletables preview`."""

import numpy as np
from click.testing import CliRunner
from PIL import Image

from sampletables.cli.main import main
from tests.support.corpora import feature_corpus, write_films, write_wav, write_words
from tests.support.signals import read_barcode


def preview(*arguments):
    return CliRunner().invoke(main, ["preview", *map(str, arguments)], catch_exceptions=False)


def test_the_sheet_shows_the_frames_of_the_rows_that_are_listed(tmp_path):
    result = preview(write_films(tmp_path, [24, 24]), "-o", tmp_path / "a.png", "--frames", 3, "--size", 96)
    sheet = np.asarray(Image.open(tmp_path / "a.png")).transpose(2, 0, 1)
    assert sheet.shape == (3, 204, 788)
    for row, line in enumerate(result.stdout.splitlines()[1:3]):
        _, key, _, start, *_ = line.split()
        first = 64 * int(key) + round(float(start) * 25)
        tiles = [sheet[:, 4 + 100 * row :, 4 + 100 * column :][:, :96, :96] for column in range(3)]
        assert [read_barcode(tile) for tile in tiles] == [first, first + 4, first + 8]


def test_padding_is_grey_for_sound_and_for_features(tmp_path):
    write_words(tmp_path / "words", 2)
    feature_corpus(tmp_path / "features", [4, 5])
    for name in ("words", "features"):
        preview(tmp_path / name, "-o", tmp_path / f"{name}.png")
        grey = (np.asarray(Image.open(tmp_path / f"{name}.png")) == 64).all(axis=2)
        assert grey.sum() == 96 * 480 // 5


def test_an_item_without_video_has_grey_frames_and_not_black_ones(tmp_path):
    write_wav(write_films(tmp_path, [24]) / "sound.wav", 16_000, rate=16_000)
    result = preview(tmp_path, "-o", tmp_path / "a.png", "--frames", 1, "--size", 96)
    sheet = np.asarray(Image.open(tmp_path / "a.png"))
    for row, line in enumerate(result.stdout.splitlines()[1:3]):
        assert (sheet[4 + 100 * row :, 4:][:96, :96] == 64).all() == ("sound" in line)


def test_a_png_is_not_written_under_another_formats_name(tmp_path):
    assert preview(write_words(tmp_path, 2), "-o", tmp_path / "a.jpg").exit_code == 2
    assert not (tmp_path / "a.jpg").exists()


def test_a_picture_is_replaced_only_with_force(tmp_path):
    (tmp_path / "a.png").write_text("precious")
    arguments = [write_words(tmp_path / "words", 2), "-o", tmp_path / "a.png"]
    assert preview(*arguments).exit_code == 1 and (tmp_path / "a.png").read_text() == "precious"
    assert preview(*arguments, "--force").exit_code == 0 and Image.open(tmp_path / "a.png").format == "PNG"
