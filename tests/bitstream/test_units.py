"""H.264 and HEVC units built by hand, for the forms that FFmpeg's encoders do not write."""

from fractions import Fraction

import pytest

import sampletables as st
from sampletables.bitstream import syntax_for
from tests.bitstream.headers import se, ue, unit, with_start_codes

IDR, REFERENCE, DISPOSABLE, SEI, SPS, PPS = ([byte] for byte in (0x65, 0x41, 0x01, 0x06, 0x67, 0x68))
P, B, INTRA = 5, 6, 7
FOUR_BIT_ORDER = ue(0, 0)


def sps(order=FOUR_BIT_ORDER, lists="0", cropping="0", display="0"):
    """High profile, with four bits of frame number."""
    profile, chroma_and_depths = f"{100:08b} {0:08b} {30:08b}", ue(1, 0, 0) + "0"
    picture = ue(2) + "0" + ue(9, 5) + "1 1"
    return unit(SPS, profile, ue(0), chroma_and_depths, lists, ue(0), order, picture, cropping, display)


def h264(*units):
    extradata = with_start_codes(*(units or (sps(), unit(PPS, ue(0, 0)))))
    return syntax_for(st.Description(codec="h264", extradata=extradata))


def h264_slice(header, kind, count=0):
    return unit(header, ue(0, kind, 0), "0000", ue(0) * (header == IDR), f"{count % 16:04b}")


def hevc_unit(kind, layer=0, temporal_layer=1):
    return unit([kind << 1 | layer >> 5, layer % 32 << 3 | temporal_layer], "1010 1010")


def display_order(syntax, units):
    keys = syntax.picture_order([with_start_codes(each) for each in units])
    return keys and sorted(range(len(keys)), key=keys.__getitem__)


@pytest.mark.parametrize("length_bytes", [1, 2, 4])
def test_units_are_found_behind_lengths_of_each_size(length_bytes):
    units = [b"\x09\x10", b"\x06" + b"\0\0\1" * 40, b"\x65\x88\x80"]
    record = bytes([1, 100, 0, 30, 0xFC | length_bytes - 1, 0xE0, 0])
    syntax = syntax_for(st.Description(codec="h264", extradata=record))
    packet = b"".join(len(each).to_bytes(length_bytes) + each for each in units)
    assert list(syntax.units(packet)) == units
    assert b"".join(map(syntax.framed, units)) == packet
    assert syntax.is_keyframe(packet)


def test_units_are_found_behind_start_codes_of_both_lengths_and_without_their_padding():
    packet = b"\0\0\0\1\x09\x10" + b"\0\0\1\x06\0\0\3\1\x80\0\0" + b"\0\0\1" + b"\0\0\0\1\x65\x88\0"
    assert list(h264().units(packet)) == [b"\x09\x10", b"\x06\0\0\3\1\x80", b"\x65\x88"]


def test_a_count_wraps_from_the_last_reference_picture_and_starts_again_at_an_idr():
    # Counted from the disposable picture at 13, the one at 25 would be taken for 9.
    units = [h264_slice(IDR, INTRA), *(h264_slice(REFERENCE, P, count) for count in (6, 12, 18))]
    units += [h264_slice(DISPOSABLE, B, 13), h264_slice(REFERENCE, P, 25), h264_slice(IDR, INTRA)]
    assert display_order(h264(), units) == [0, 1, 2, 4, 3, 5, 6]


def test_an_order_that_cannot_be_read_is_unknown_and_not_guessed():
    units = [h264_slice(IDR, INTRA), h264_slice(REFERENCE, P, 2)]
    by_cycle = sps(order=ue(1) + "0" + se(-1, 0) + ue(2) + se(2, 2), cropping="1" + ue(1, 0, 0, 0))
    assert h264(by_cycle).sequences[0].crops_corner
    assert display_order(h264(by_cycle, unit(PPS, ue(0, 0))), units) is None
    assert display_order(h264(sps(), unit(PPS, ue(3, 0))), units) is None
    assert display_order(h264(), units) == [0, 1]


@pytest.mark.parametrize(("sides", "crops_corner"), [((0, 4, 0, 4), False), ((0, 0, 2, 0), True)])
def test_what_follows_scaling_lists_and_escaped_zeros_is_read_rightly(sides, crops_corner):
    whole_small, ended_early, whole_large = "1" + se(*[1] * 16), "1" + se(2, -10), "1" + se(*[-1, 1] * 32)
    lists = "1" + whole_small + "0" + ended_early + "000" + whole_large + "0"
    aspect, colour = f"1 {255:08b} {1 << 15:016b} {1:016b}", f"1 101 1 1 {9:08b} {18:08b} {10:08b}"
    built = sps(lists=lists, cropping="1" + ue(*sides), display="1" + aspect + "0" + colour + "0")
    (sequence,) = h264(built).sequences
    assert b"\0\0\3" in built
    assert (sequence.crops_corner, sequence.pixel_aspect) == (crops_corner, Fraction(1 << 15))
    assert sequence.color == st.Color(9, 18, 10, True)


@pytest.mark.parametrize(
    ("message", "kind", "is_keyframe", "may_be_marked"),
    [(6, INTRA, True, True), (5, INTRA, False, True), (6, P, False, True), (5, P, False, False)],
)
def test_a_picture_that_is_no_idr_is_a_keyframe_only_if_intra_and_a_recovery_point(
    message, kind, is_keyframe, may_be_marked
):
    long_message = bytes([5, 255, 45]) + b"\6" * 300
    messages = bytes(SEI) + long_message + bytes([message, 1, 0xC4, 0x80])
    packet = with_start_codes(messages, h264_slice(REFERENCE, kind))
    assert (h264().is_keyframe(packet), h264().may_be_marked_sync(packet)) == (is_keyframe, may_be_marked)


def test_a_packet_that_carries_parameter_sets_is_never_disposable_and_gives_them_by_id():
    picture, sets = h264_slice(DISPOSABLE, B), {(7, 0): sps(), (8, 3): unit(PPS, ue(3, 0))}
    packet = with_start_codes(*sets.values(), picture)
    assert h264().is_disposable(with_start_codes(picture)) and not h264().is_disposable(packet)
    assert h264().configuration_in(packet) == {key: with_start_codes(each) for key, each in sets.items()}


def test_hevc_passes_over_the_units_of_a_second_view():
    syntax, idr, trailing = syntax_for(st.Description(codec="hevc")), 19, 1
    assert syntax.is_keyframe(with_start_codes(hevc_unit(idr))) is True
    assert syntax.is_keyframe(with_start_codes(hevc_unit(idr, layer=1), hevc_unit(trailing))) is False
    assert syntax.is_keyframe(with_start_codes(hevc_unit(idr, layer=32))) is None


def test_an_unreferenced_hevc_picture_is_disposable_only_in_the_top_temporal_layer():
    two_layers = unit([33 << 1, 1], "0000 001 1")
    syntax = syntax_for(st.Description(codec="hevc", extradata=with_start_codes(two_layers)))
    low, top, end = hevc_unit(0), hevc_unit(0, temporal_layer=2), bytes([36 << 1, 1])
    found = [syntax.is_disposable(with_start_codes(*units)) for units in ([low], [top], [top, end])]
    assert found == [False, True, False]


def test_only_hevc_can_mark_an_open_keyframe_as_following_another_stream():
    syntax, clean_access, broken_link = syntax_for(st.Description(codec="hevc")), 21, 16
    assert syntax.spliced(with_start_codes(hevc_unit(clean_access))) == with_start_codes(
        hevc_unit(broken_link)
    )
    closed, opened = (with_start_codes(h264_slice(header, INTRA)) for header in (IDR, REFERENCE))
    assert (h264().spliced(closed), h264().spliced(opened)) == (closed, None)
