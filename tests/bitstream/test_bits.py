"""Bit fields and Exp-Golomb codes, against the standard's table and bit strings built by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as some

from sampletables.bitstream.bits import Bits, BitsError
from tests.bitstream.headers import packed, se, ue

# The first rows of tables 9-2 and 9-3 of H.264.
CODES = "1 010 011 00100 00101 00110 00111 0001000 0001001"


def test_exp_golomb_codes_are_those_of_the_standard():
    unsigned, signed = Bits(packed(CODES)), Bits(packed(CODES))
    assert [unsigned.unsigned() for _ in range(9)] == [0, 1, 2, 3, 4, 5, 6, 7, 8]
    assert [signed.signed() for _ in range(9)] == [0, 1, -1, 2, -2, 3, -3, 4, -4]


@given(some.lists(some.tuples(some.text("01", min_size=1, max_size=70), some.integers(-(2**31), 2**31 - 1))))
def test_any_mix_of_fields_and_codes_reads_back(fields):
    bits = Bits(
        packed("".join(digits + ue(abs(number)) + se(number) + ue(7, 0) for digits, number in fields))
    )
    for digits, number in fields:
        assert bits.peek(len(digits)) == bits.read(len(digits)) == int(digits, 2)
        assert (bits.unsigned(), bits.signed()) == (abs(number), number)
        bits.skip_codes(2)
    assert bits.left < 8


@pytest.mark.parametrize("text", ["", "0000 0000", "0000 1111", "0" * 800])
def test_a_code_that_runs_past_the_end_is_refused(text):
    with pytest.raises(BitsError, match="ends early"):
        Bits(packed(text)).unsigned()


def test_a_field_that_runs_past_the_end_is_refused_and_takes_nothing():
    bits = Bits(b"\xa5")
    assert bits.peek(9) == -1
    with pytest.raises(BitsError, match="ends early"):
        bits.read(9)
    assert bits.read(8) == 0xA5


def test_a_code_above_its_limit_is_refused():
    assert Bits(packed(ue(12))).unsigned(12) == 12
    with pytest.raises(BitsError, match="13, above its limit of 12"):
        Bits(packed(ue(13))).unsigned(12)
