"""`sampletables labels`."""

from click.testing import CliRunner

from sampletables.cli.main import main
from tests.support.corpora import write_wav, write_words


def labels(*arguments):
    return CliRunner().invoke(main, ["labels", *map(str, arguments)], catch_exceptions=False)


def test_a_map_is_created_and_never_replaced(tmp_path):
    assert labels(write_words(tmp_path / "words"), "-o", tmp_path / "map.txt").exit_code == 0
    write_wav(tmp_path / "words" / "maybe" / "a.wav", 5)
    result = labels(tmp_path / "words", "-o", tmp_path / "map.txt")
    assert result.exit_code == 1 and "never replaced" in result.stderr
    assert (tmp_path / "map.txt").read_text() == "no\nyes\n"


def test_labels_come_from_any_column_or_from_an_mlf(tmp_path):
    write_wav(tmp_path / "a.wav", 5)
    (tmp_path / "list.csv").write_text("path,Tags\na.wav,rain|007\na.wav,rain\n")
    (tmp_path / "a.mlf").write_text('#!MLF!#\n"a.lab"\n0 1 sil\n1 2 ah\n.\n')
    labels(tmp_path / "list.csv", "--column", "Tags", "--kind", "multi_hot", "-o", tmp_path / "tags.txt")
    labels(tmp_path / "a.mlf", "-o", tmp_path / "phones.txt")
    assert [(tmp_path / name).read_text() for name in ("tags.txt", "phones.txt")] == [
        "007\nrain\n",
        "ah\nsil\n",
    ]


def test_an_unknown_column_is_one_line_and_writes_nothing(tmp_path):
    result = labels(write_wav(tmp_path / "a.wav", 5), "--column", "colour", "-o", tmp_path / "map.txt")
    assert (
        result.exit_code == 1
        and "no column 'colour'" in result.stderr
        and not (tmp_path / "map.txt").exists()
    )
