"""HTK files against bytes assembled by hand; `.npy` files, script lists, MLFs and label maps."""

import numpy as np
import pytest

from sampletables.errors import MalformedError, UnsupportedError
from sampletables.pipeline import (
    LabelMap,
    ScriptEntry,
    read_htk,
    read_mlf,
    read_script,
    write_htk,
    write_script,
)
from sampletables.pipeline.corpus.feature_files import read_feature_frames, read_feature_header

VALUES = [[1.0, -2.0], [0.5, 0.0], [3.0, 10.0]]
#                      frames   10 ms    bytes USER
PLAIN = bytes.fromhex("00000003 000186a0 0008 0009 3f800000 c0000000 3f000000 00000000 40400000 41200000")


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def test_htk_is_written_byte_for_byte(tmp_path):
    write_htk(tmp_path / "a.htk", VALUES, period_seconds=0.01)
    assert (tmp_path / "a.htk").read_bytes() == PLAIN


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (PLAIN.hex(), 9),
        ("03000000 a0860100 0800 0900 0000803f 000000c0 0000003f 00000000 00004040 00002041", 9),
        ("00000003 000186a0 0008 1046" + PLAIN[12:].hex() + "beef", 0o106),
        # Compressed MFCC: scales 2 and 4, biases 1 and -8, then value * scale - bias.
        ("00000007 000186a0 0004 0406 40000000 40800000 3f800000 c1000000 0001 0000 0000 0008 0005 0030", 6),
    ],
    ids=["plain", "little-endian", "checksum", "compressed"],
)
def test_htk_is_read(file_of, text, kind):
    features = read_htk(file_of(bytes.fromhex(text)))
    assert (features.data.tolist(), features.period_seconds, features.kind) == (VALUES, 0.01, kind)
    assert features.data.dtype == np.float32


@pytest.mark.parametrize("content", [b"", PLAIN[:11], PLAIN[:-1], PLAIN + b"\0", b"\xff" * 40, bytes(12)])
def test_a_damaged_htk_file_is_named(file_of, content):
    with pytest.raises(MalformedError, match=r"bad\.htk: "):
        read_htk(file_of(content, "bad.htk"))


@pytest.mark.parametrize(
    "options",
    [{"data": [1.0]}, {"data": np.zeros((1, 8192))}, {"period_seconds": 0}, {"kind": 0o2006}, {"kind": 0}],
)
def test_what_htk_cannot_hold_is_refused(tmp_path, options):
    with pytest.raises(ValueError, match="HTK"):
        write_htk(tmp_path / "a.htk", **{"data": VALUES, **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("array", [np.array(VALUES, ">f8"), np.array(VALUES, "f2", order="F"), np.arange(3)])
def test_any_part_of_a_npy_file_is_read(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with open(tmp_path / "a.npy", "rb") as file:
        assert read_feature_header(file, "a").frames == 3
        assert np.array_equal(read_feature_frames(file, "a", 1, 3), array.reshape(3, -1)[1:])


def test_a_npy_file_is_never_unpickled_or_read_short(tmp_path, file_of):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.save(tmp_path / "whole.npy", VALUES)
    with open(tmp_path / "objects.npy", "rb") as file, pytest.raises(UnsupportedError, match="object"):
        read_feature_header(file, "a")
    for size, message in [(-1, "cut short"), (30, "header is damaged")]:
        cut = file_of((tmp_path / "whole.npy").read_bytes()[:size])
        with open(cut, "rb") as file, pytest.raises(MalformedError, match=message):
            read_feature_header(file, "a")


def test_a_script_list_is_read_and_written(file_of, tmp_path):
    entries = read_script(file_of("\ufefff/one.mfc\r\n\r\ntwo.mfc=all of them.htk[10,19]\r\n"))
    assert entries == [ScriptEntry("one", "f/one.mfc"), ScriptEntry("two", "all of them.htk", range(10, 20))]
    write_script(tmp_path / "out.scp", entries)
    assert (tmp_path / "out.scp").read_text() == "one=f/one.mfc\ntwo=all of them.htk[10,19]\n"


@pytest.mark.parametrize("line", ["a=b.htk[5,2]", "a=b.htk[x,2]"])
def test_a_bad_range_in_a_script_list_names_its_line(file_of, line):
    with pytest.raises(MalformedError, match="line 2"):
        read_script(file_of(f"ok.htk\n{line}\n"))


def test_an_mlf_gives_segments_in_seconds(file_of):
    text = '#!MLF!#\n"*/a.lab"\n0 200000 sil -3.5 word\n200000 500000 "007"\n.\n\n"b/c.rec"\n0 100000 x\n.\n'
    assert read_mlf(file_of(text)) == {"a": [(0, 0.02, "sil"), (0.02, 0.05, "007")], "b/c": [(0, 0.01, "x")]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"a.lab"\n.\n', "first line"),
        ('#!MLF!#\n"a.lab"\n0 100 x\n', "cut short"),
        ('#!MLF!#\n"a.lab"\nword\n.\n', "line 3: expected"),
        ('#!MLF!#\n"a.lab"\n0 100 x\n200 300 y\n.\n', "line 4.*gap or overlap"),
        ('#!MLF!#\n"a.lab"\n.\n"*/a.lab"\n.\n', "twice"),
    ],
)
def test_a_bad_mlf_says_why(file_of, text, message):
    with pytest.raises(MalformedError, match=message):
        read_mlf(file_of(text))


def test_a_label_map_keeps_its_order_however_it_was_saved(file_of):
    label_map = LabelMap.load(file_of("\ufeffzebra\r\n007 \r\nsea lion\r\n\r\n"))
    assert list(label_map) == ["zebra", "007", "sea lion"]
    assert (label_map.index("007"), label_map[2], 7 in label_map) == (1, "sea lion", False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\na\n", "'a' is listed more"),
        ("a\n\nb\n", "class 1 is empty"),
        ("\n", "no labels"),
        (b"\xe9", "UTF-8"),
    ],
)
def test_an_ambiguous_label_map_is_refused(file_of, content, message):
    with pytest.raises(MalformedError, match=message):
        LabelMap.load(file_of(content))


def test_a_label_map_of_a_later_version_is_refused(file_of):
    with pytest.raises(UnsupportedError, match="version 2"):
        LabelMap.load(file_of("# sampletables label map, version 2\ncat\n"))


def test_a_label_map_is_never_replaced(file_of):
    path = file_of("old\n")
    with pytest.raises(FileExistsError):
        LabelMap(["new"]).save(path)
    assert path.read_text() == "old\n"


def test_the_query_of_a_url_in_a_script_list_holds_no_key(file_of):
    url = "http://127.0.0.1/a.htk?version=1"
    assert [entry.path for entry in read_script(file_of(f"{url}\nb={url}[0,1]\n".encode()))] == [url, url]
