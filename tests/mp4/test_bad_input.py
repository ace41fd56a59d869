"""Damaged files open or raise `MediaError`, and limits are refused before anything is allocated."""

import random
import tracemalloc
from contextlib import contextmanager, suppress

import pytest

import sampletables as st
from sampletables.cli.commands.info import describe
from tests.mp4.exercise import exercise, seeds
from tests.mp4.surgery import adding, body, box, change, emptied, moov_last, words
from tests.support.expected import corpus_mp4s
from tests.support.paths import CORPUS

VIDEO = moov_last("v_control.mp4")
EXTREMES = [0, 1, 2, 7, 8, 0xFFFF, 1 << 16, 1 << 24, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1]


def mutate(data, rng):
    """Cut the file anywhere, or overwrite a field near the start of a box."""
    if rng.random() < 0.1:
        return data[: rng.randrange(1, len(data))]
    kinds = b"mvhd tkhd mdhd hdlr elst stsd stts ctts stss stsc stsz stco esds avcC hvcC dOps sgpd sbgp"
    places = [
        at for kind in [*kinds.split(), b"trex", b"tfhd", b"tfdt", b"trun"] if (at := data.find(kind)) > 0
    ]
    places += [data.rfind(data[at : at + 4]) for at in places]
    at = rng.choice(places) + 4 * rng.randrange(-1, rng.choice([5, 8, 16]))
    value = words(rng.choice(EXTREMES)) if rng.random() < 0.7 else rng.randbytes(rng.choice([1, 4]))
    return data[:at] + value + data[at + len(value) :]


@contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(4))
def test_only_media_errors_escape_from_reading_and_editing(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    rng, files = random.Random(seed), list(seeds(tmp_path))
    opened = [exercise(mutate(rng.choice(files), rng), tmp_path / "out.mp4") for _ in range(150)]
    assert 30 < sum(media is not None for media in opened) < 150


@pytest.mark.parametrize("name", corpus_mp4s())
def test_damaged_corpus_files_open_or_raise_in_little_memory(name):
    rng, data = random.Random(name), (CORPUS / name).read_bytes()
    for _ in range(12):
        with allocating_at_most(200 << 20), suppress(st.MediaError):
            describe(st.open(mutate(data, rng)))


def nested(depth):
    return box(b"udta", nested(depth - 1)) if depth else b""


def claiming(count):
    tables = {"stsz": (0, 9, count), "stts": (0, 1, count, 1), "stsc": (0, 1, 1, count, 1), "stco": (0, 1, 0)}
    return change(VIDEO, ctts=b"", **{kind: box(kind.encode(), words(*row)) for kind, row in tables.items()})


ENDLESS_RUN = box(b"moof", box(b"traf", box(b"tfhd", words(0, 1)), box(b"trun", words(0, 2**32 - 1))))
TOO_MUCH = {
    "nesting": [
        change(VIDEO, moov=adding(b"moov", nested(40))),
        change(VIDEO, trak=adding(b"trak", nested(40))),
    ],
    "tracks": [change(VIDEO, moov=adding(b"moov", box(b"trak") * 1024))],
    "moov_bytes": [change(VIDEO, moov=words(600 << 20) + b"moov")],
    "table_rows": [claiming(50_000_001), emptied(VIDEO, 1, 1, 0) + ENDLESS_RUN],
    "side_pixels": [
        change(VIDEO, stsd=lambda old: box(b"stsd", old[:40], words(16_385 << 16 | 96), old[44:]))
    ],
}


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_each_limit_is_refused_before_allocating(limit):
    for data in TOO_MUCH[limit]:
        with allocating_at_most(1 << 20), pytest.raises(st.LimitError, match=rf"Limits\({limit}="):
            st.open(data)


def test_the_caller_can_raise_a_limit():
    assert st.open(TOO_MUCH["nesting"][0], limits=st.Limits(nesting=64)).video.num_frames == 100
    assert st.open(TOO_MUCH["side_pixels"][0], limits=st.Limits(side_pixels=20_000)).video.width == 16_385
    with pytest.raises(st.LimitError):
        st.open(VIDEO, limits=st.Limits(table_rows=99))


@pytest.mark.parametrize("kind", ["stts", "ctts", "stss", "stsc", "stco", "elst", "stsd"])
def test_a_count_beyond_the_bytes_present_names_its_box(kind):
    data = change(VIDEO, **{kind: box(kind.encode(), words(0, 2**31), body(VIDEO, kind.encode())[8:])})
    with allocating_at_most(1 << 20), pytest.raises(st.MalformedError, match=f"{kind} lists 2147483648"):
        st.open(data)


def test_a_fragment_cannot_list_far_more_samples_than_the_file_has_bytes():
    run = box(b"moof", box(b"traf", box(b"tfhd", words(0, 1)), box(b"trun", words(0, 45_000_000))))
    with allocating_at_most(1 << 20), pytest.raises(st.MalformedError, match="45000000 samples in"):
        st.open(emptied(VIDEO, 1, 1, 0) + run)
