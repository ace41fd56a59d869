"""`SampleTable` as a value: what `replace` keeps, and what `==` compares."""

from dataclasses import replace

import pytest

import sampletables as st
from sampletables.description import Description
from tests.support.paths import CASES

ENTRY = Description(codec="aac", sample_rate=48_000, num_channels=2)


def table_of(entry):
    return st.SampleTable(offsets=[0, 10], sizes=10, durations=1024, entries=[entry])


def test_replace_keeps_the_limits():
    limits = st.Limits(table_rows=1000)
    table = st.open(CASES / "av_control.mp4", limits=limits).video.table
    assert table.replace(durations=1).limits == limits


@pytest.mark.parametrize("change", [{"codec": "opus"}, {"sample_rate": 8000}, {"extradata": b"\x11\x90"}])
def test_entries_without_stored_bytes_are_compared_by_their_fields(change):
    assert table_of(ENTRY) == table_of(replace(ENTRY)) != table_of(replace(ENTRY, **change))


def test_the_same_stored_bytes_may_stand_for_two_codecs():
    entry = replace(ENTRY, codec="pcm_s32le", raw=b"24 bits in 4 bytes")
    assert table_of(entry) == table_of(replace(entry)) != table_of(replace(entry, codec="pcm_s24le"))
