"""A source that changes while it is being copied gives an error, and no output."""

import os
import shutil

import pytest

import sampletables as st
from tests.support.paths import CASES

EDITS = {
    "rewrite": lambda module, media: media,
    "trim": lambda module, media: module.trim(media, 0.25, 0.75),
    "join": lambda module, media: module.concat([media, media]),
}


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))


def shorten(path):
    os.truncate(path, 10)


@pytest.fixture(params=["av_control.mp4", "w_control_s16.wav"])
def source(request, tmp_path):
    path = shutil.copyfile(CASES / request.param, tmp_path / request.param)
    os.utime(path, (0, 0))  # Two writes within one tick of the clock would get the same time.
    return path


def before_the_next_read(monkeypatch, action):
    pread = os.pread

    def act_then_read(*arguments):
        monkeypatch.undo()
        action()
        return pread(*arguments)

    monkeypatch.setattr(os, "pread", act_then_read)


@pytest.mark.parametrize("change", [overwrite, shorten])
@pytest.mark.parametrize("edit", EDITS)
def test_a_source_that_changes_during_a_write_leaves_no_output(source, edit, change, monkeypatch):
    media = st.open(source)
    module = getattr(st, media.format)
    media = EDITS[edit](module, media)
    before_the_next_read(monkeypatch, lambda: change(source))
    with pytest.raises(st.MalformedError, match=f"{source.name}: the file has changed"):
        module.write(source.with_stem("out"), media)
    assert list(source.parent.iterdir()) == [source]


def test_a_reader_that_is_already_open_gives_no_bytes_of_the_new_content(source):
    with st.open(source).audio.source.open() as reader:
        overwrite(source)
        with pytest.raises(st.MalformedError, match="has changed"):
            reader.read(0, 8)
        with pytest.raises(st.MalformedError, match="has changed"):
            reader.read_ranges([0, 9000], [8, 8])
