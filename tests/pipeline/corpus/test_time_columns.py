"""The many names of a segment's times."""

import pytest

from sampletables.errors import MalformedError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def piece(scan, header, row):
    [item] = scan(f"path,{header}\nwav/a.wav,{row}\n")
    return item.first_sample, item.num_samples


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("onset,offset", "0.1,0.3"),
        ("onset,offset,duration", "0.1,0.3,0.2"),
        ("onset,duration", "0.1,0.2"),
        ("offset,duration", "0.1,0.2"),
        ("Start time (s),End time (s)", "0.1,0.3"),
        ("Begin Time [sec],Duration (s)", "0.1,0.2"),
        ("startTime,endTime", "0.1,0.3"),
        ("start_ms,end_ms,duration", "100,300,1"),
        ("start_ms,end_ms", "1.00E+02,3.00E+02"),
        ("offset_ms,duration_ms", "100,200"),
        ("Start (ms),End (s)", "100,0.3"),
        ("start_ms,end_ms", "00:00.100,00:00.300"),
        ("start_ms,onset,offset,start,end", "500,0.6,0.7,0.1,0.3"),
    ],
)
def test_each_spelling_gives_the_segment(scan, header, row):
    assert piece(scan, header, row) == (800, 1600)


def test_milliseconds_may_be_json_numbers(scan):
    [item] = scan('{"path": "wav/a.wav", "startMs": 100.125, "endMs": 300}', "list.jsonl")
    assert (item.start, item.end) == (0.100125, 0.3)


@pytest.mark.parametrize(
    "header", ["start_frame,end_frame", "segment_start,segment_end", "from,to", "t0,t1", "tmin,tmax"]
)
def test_columns_that_may_be_times_are_kept_and_warned_of(scan, header):
    first, second = header.split(",")
    with pytest.warns(UserWarning, match=f"list.csv: '{first}', '{second}' may be a segment's times"):
        [item] = scan(f"path,{header}\nwav/a.wav,1,3\n")
    assert (item.num_samples, item[first]) == (8000, "1")


@pytest.mark.parametrize(
    ("header", "unused", "expected"),
    [
        ("onset,score", "onset", (0, 8000)),
        ("offset,score", "offset", (0, 8000)),
        ("start,length", "length", (800, 7200)),
        ("start,offset", "offset", (800, 7200)),
        ("duration,end", "duration", (0, 2400)),
    ],
)
def test_a_time_without_its_partner_is_warned_of(scan, header, unused, expected):
    with pytest.warns(UserWarning, match=f": '{unused}' may be"):
        assert piece(scan, header, "0.1,0.3") == expected


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("duration_ms,length", "900,0.9"),
        ("onset,duration", "sudden,0.9"),
        ("start_date,timestamp", "01.02.2024,2024-02-01 10:00"),
        ("gender,weekend", "1,0"),
    ],
)
def test_other_columns_cut_nothing_and_cause_no_warning(scan, header, row):
    assert piece(scan, header, row) == (0, 8000)


def test_a_time_with_no_unit_beside_milliseconds_is_refused(scan):
    with pytest.raises(MalformedError, match="'start_ms' is in milliseconds, and 'duration' names no unit"):
        piece(scan, "start_ms,duration", "100,200")


def test_a_point_that_may_mark_thousands_of_milliseconds_is_refused(scan):
    with pytest.raises(MalformedError, match=r"'2\.250' could be 2\.250 or 2250 milliseconds"):
        piece(scan, "start_ms,end_ms", "100,2.250")
