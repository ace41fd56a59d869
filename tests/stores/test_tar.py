"""Members of tar shards, against archives from `tarfile` and from the system's tar."""

import os
import pickle
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

import sampletables as st
from sampletables.opening import as_source
from sampletables.pipeline import AudioDecoder, VideoDecoder
from sampletables.source import BytesSource
from sampletables.stores.tar import Archive
from tests.support.paths import CASES
from tests.support.shards import write_shard

FILM, SOUND = CASES / "av_control.mp4", CASES / "w_control_s16.wav"


def content(location):
    source = as_source(location)
    return source.read(0, source.size)


def test_a_member_opens_and_decodes_as_its_file_does(tmp_path):
    shard = write_shard(tmp_path / "a.tar", {"x/a.wav": SOUND.read_bytes(), "x/b.mp4": FILM.read_bytes()})
    media = pickle.loads(pickle.dumps(st.open(shard / "x/b.mp4")))
    assert media.name == f"{shard}/x/b.mp4"
    frames = [VideoDecoder(source).get_frames_at([3, 30]).data for source in (media, FILM)]
    sounds = [AudioDecoder(source).get_all_samples().data for source in (f"{shard}/x/a.wav", SOUND)]
    assert np.array_equal(*frames) and np.array_equal(*sounds)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_odd_and_repeated_names_are_found(tmp_path, format):
    names = ["./a", "é =\n.wav", "d" * 90 + "/" + "f" * 90, "n" * 100, "/rooted", "inner.tar/b"]
    names += [] if format == tarfile.USTAR_FORMAT else ["g" * 300]
    members = [("a", b"old"), *((name, name.encode() * 7) for name in names), ("empty", b"")]
    shard = write_shard(tmp_path / "a.TAR", members, format=format)
    for name in names:
        assert content(f"{shard}/{name.lstrip('./')}") == name.encode() * 7
    assert content(shard / "empty") == b""


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_past_8_gib_is_stepped_over(tmp_path, format):
    header = tarfile.TarInfo("huge")
    header.size = 9 << 30
    with (tmp_path / "a.tar").open("wb") as file:
        file.write(header.tobuf(format))
        file.seek(header.size, os.SEEK_CUR)
        file.write(write_shard(tmp_path / "rest.tar", {"after": b"found"}).read_bytes())
    assert (
        as_source(tmp_path / "a.tar/huge").size == 9 << 30 and content(tmp_path / "a.tar/after") == b"found"
    )


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the system's tar")
@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_links_lead_to_their_member_and_a_sparse_one_is_refused(tmp_path, format):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a").write_bytes(b"sound")
    os.link(tmp_path / "d/a", tmp_path / "d/hard")
    (tmp_path / "d/soft").symlink_to("a")
    (tmp_path / "d/out").symlink_to("../secret")
    (tmp_path / "secret").write_text("outside the shard")
    with (tmp_path / "d/sparse").open("wb") as file:
        for piece in range(40):
            file.seek(piece << 16)
            file.write(b"x")
    names = ["d/sparse", "d/a", "d/hard", "d/soft", "d/out"]
    if subprocess.run(
        ["tar", f"--format={format}", "--sparse", "-cf", "a.tar", *names], cwd=tmp_path
    ).returncode:
        pytest.skip("needs GNU tar")
    assert {content(tmp_path / "a.tar" / name) for name in names[1:4]} == {b"sound"}
    with pytest.raises(st.UnsupportedError, match="is a link"):
        st.open(tmp_path / "a.tar/d/out")
    with pytest.raises(st.UnsupportedError, match="sparse"):
        st.open(tmp_path / "a.tar/d/sparse")


def test_archives_joined_end_to_end_are_read_as_one(tmp_path):
    parts = [write_shard(tmp_path / "part.tar", {name: name}).read_bytes() for name in "ab"]
    (tmp_path / "both.tar").write_bytes(b"".join(parts))
    assert content(tmp_path / "both.tar/b") == b"b"


@pytest.mark.parametrize(
    ("name", "mode", "tool"),
    [
        ("a.tar.gz", "w:gz", "gzip"),
        ("a.tar", "w:gz", "gzip"),
        ("a.tar.xz", "w:xz", "xz"),
        ("a.tbz2", "w:bz2", "bzip2"),
    ],
)
def test_a_compressed_tar_is_refused_with_the_reason(tmp_path, name, mode, tool):
    shard = write_shard(tmp_path / name, {"a.wav": SOUND.read_bytes()}, mode=mode)
    for location in (shard, shard / "a.wav"):
        with pytest.raises(st.UnsupportedError, match=f"compressed with {tool}.*in place.*decompress"):
            st.open(location)


def test_mistakes_are_named(tmp_path):
    shard = write_shard(tmp_path / "a.tar", {"a.wav": SOUND.read_bytes()})
    with pytest.raises(st.UnsupportedError, match=r"a\.tar/MEMBER"):
        st.open(shard)
    with pytest.raises(FileNotFoundError, match="No such member"):
        st.open(shard / "b.wav")
    with pytest.raises(FileNotFoundError, match=r"gone\.tar/a\.wav"):
        st.open(tmp_path / "gone.tar/a.wav")
    shard.write_bytes(b"text" * 500)
    with pytest.raises(st.MalformedError, match="not a tar archive"):
        st.open(shard / "a.wav")


def test_a_folder_named_like_a_shard_is_a_folder(tmp_path):
    write_shard(tmp_path / "x.tar/real.tar", {"a": b"member"})
    (tmp_path / "x.tar/b").write_bytes(b"file")
    assert (content(tmp_path / "x.tar/b"), content(tmp_path / "x.tar/real.tar/a")) == (b"file", b"member")


def test_a_replaced_shard_is_noticed_and_searched_again(tmp_path):
    source = as_source(write_shard(tmp_path / "a.tar", {"a": b"one"}) / "a")
    os.utime(write_shard(tmp_path / "a.tar", {"first": b"", "a": b"two"}), ns=(5, 5))
    with pytest.raises(st.MalformedError, match="changed"):
        source.read(0, 3)
    assert content(tmp_path / "a.tar/a") == b"two"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    members = {"a" * 120: b"1" * 600, "b": b"2" * 5, "é": b"3" * 512}
    return write_shard(tmp_path_factory.mktemp("tar") / "a.tar", members).read_bytes(), members


def read_all(data):
    archive = Archive(BytesSource(data).open())
    return {member.name: archive.read(member.offset, member.size) for member in archive.members()}


def test_no_cut_is_taken_for_the_end(archive):
    data, members = archive
    end = len(data.rstrip(b"\0")) + 512
    assert read_all(data[:end]) == members
    for size in range(0, end, 64):
        with pytest.raises(st.MalformedError):
            read_all(data[:size])


@given(some.integers(0, 6000), some.integers(1, 255))
def test_a_damaged_byte_gives_an_error_or_every_member(archive, at, flip):
    data, members = archive
    try:
        found = read_all(data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])
    except st.MediaError:
        return
    assert list(map(len, found.values())) == list(map(len, members.values()))
