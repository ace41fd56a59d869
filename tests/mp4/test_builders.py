"""The builders write the smallest correct tables, and the parser reads them back."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

import sampletables as st
from sampletables import mp4

ENTRIES = [mp4.video_entry("mjpeg", 16 * n, 16) for n in (1, 2, 3)]


def table(count=4, **columns):
    defaults = {"offsets": 100 + 10 * np.arange(count), "sizes": 10, "durations": 512, "entries": ENTRIES[:1]}
    return st.SampleTable(**defaults | columns)


def words(whole):
    """The 32-bit numbers of a box after its header; the first holds the version in its top byte."""
    assert int.from_bytes(whole[:4]) == len(whole)
    return list(struct.unpack(f">{len(whole) // 4 - 2}i", whole[8:]))


@some.composite
def tables(draw):
    count = draw(some.integers(0, 40))

    def column(low, high):
        values = some.integers(low, high) | some.sampled_from([low, high, 0])
        few = draw(some.lists(values, min_size=1, max_size=4))
        return np.array(draw(some.lists(some.sampled_from(few), min_size=count, max_size=count)), np.int64)

    entries = ENTRIES[: draw(some.integers(1, 3))]
    sizes = column(0, 2**32 - 1)
    start = draw(some.sampled_from([0, 48, 2**32 - 5, 2**40]))
    return st.SampleTable(
        offsets=start + np.cumsum(sizes + column(0, 3)) - sizes,
        sizes=sizes,
        durations=column(0, 2**31),
        composition_offsets=column(-(2**31), 2**31 - 1),
        sync=column(0, 1),
        descriptions=column(0, len(entries) - 1),
        entries=entries,
    )


@given(tables(), some.booleans())
def test_parsing_a_built_table_gives_the_table(original, force_co64):
    parsed = mp4.parse_stbl(mp4.build_stbl(original, force_co64=force_co64))
    assert parsed == original
    for name in ("offsets", "sizes", "dts", "pts", "durations", "sync", "descriptions"):
        assert np.array_equal(getattr(parsed, name), getattr(original, name))


@pytest.mark.parametrize(
    "change", [{"sizes": 9}, {"sync": False}, {"composition_offsets": 1}, {"durations": 1}]
)
def test_tables_that_differ_in_one_column_are_unequal(change):
    assert table() == table() != table(**change)


def test_a_constant_composition_offset_still_gets_ctts():
    assert words(mp4.build_ctts(table(composition_offsets=1024))) == [0, 1, 4, 1024]
    assert mp4.build_ctts(table()) == b""


def test_negative_composition_offsets_get_version_1():
    built = mp4.build_ctts(table(composition_offsets=[0, 5, -5, -5]))
    assert words(built) == [1 << 24, 3, 1, 0, 1, 5, 2, -5]


def test_no_sync_sample_gets_an_empty_stss_and_all_get_none():
    assert words(mp4.build_stss(table(sync=False))) == [0, 0]
    assert words(mp4.build_stss(table(sync=[1, 0, 0, 1]))) == [0, 2, 1, 4]
    assert mp4.build_stss(table()) == b""


def test_a_change_of_description_starts_a_chunk():
    changing = table(entries=ENTRIES, descriptions=[0, 0, 2, 2])
    assert words(mp4.build_stsc(changing)) == [0, 2, 1, 2, 1, 2, 2, 3]
    assert words(mp4.build_stco(changing)) == [0, 2, 100, 120]


def test_equal_runs_are_merged():
    assert words(mp4.build_stsc(table(offsets=[0, 10, 50, 60]))) == [0, 1, 1, 2, 1]
    assert words(mp4.build_stts(table(durations=[7, 7, 7, 3]))) == [0, 2, 3, 7, 1, 3]


def test_one_size_is_stored_once_unless_it_is_zero():
    assert words(mp4.build_stsz(table())) == [0, 10, 4]
    assert words(mp4.build_stsz(table(sizes=0))) == [0, 0, 4, 0, 0, 0, 0]


@pytest.mark.parametrize(("offset", "kind"), [(2**32 - 1, b"stco"), (2**32, b"co64")])
def test_co64_is_used_only_when_an_offset_needs_it(offset, kind):
    assert mp4.build_stco(table(1, offsets=[offset]))[4:8] == kind


def test_an_empty_track_writes_no_run():
    for build in (mp4.build_stts, mp4.build_stsc, mp4.build_stco):
        assert words(build(table(0))) == [0, 0]


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"sizes": [1, 2]}, "sizes has shape"),
        ({"durations": [1, 1, -1, 1]}, r"durations\[2\] is -1"),
        ({"durations": 0.5}, "whole numbers"),
        ({"descriptions": 1}, r"descriptions\[0\] is 1"),
        ({"composition_offsets": 2**31}, "composition_offsets"),
    ],
)
def test_an_inconsistent_table_is_refused_with_the_reason(columns, reason):
    with pytest.raises(st.MalformedError, match=reason):
        table(**columns)


def test_lookups_by_time_sample_and_frame():
    gops = table(6, sync=[1, 0, 0, 1, 0, 0], composition_offsets=np.array([1, 2, 0, 2, 0, 1]) * 512)
    assert [gops.sample_at(ticks) for ticks in (0, 511, 512, 3071)] == [0, 0, 1, 5]
    assert gops.byte_range(2) == (120, 130)
    # Sample 4 is shown before its keyframe, so it needs the GOP before.
    assert [gops.needed_for(sample) for sample in (2, 4, 5)] == [range(3), range(5), range(3, 6)]
    with pytest.raises(IndexError):
        gops.sample_at(3072)
