"""Headers spelled out bit by bit, with none of the library's code."""

import re


def packed(text):
    """Ones and zeros as bytes, padded with zeros. Spaces are for the reader."""
    digits = text.replace(" ", "")
    digits += "0" * (-len(digits) % 8)
    return bytes(int(digits[at : at + 8], 2) for at in range(0, len(digits), 8))


def ue(*values):
    """Exp-Golomb codes: the value plus one, after as many zeros as it has further digits."""
    return "".join("0" * ((value + 1).bit_length() - 1) + f"{value + 1:b}" for value in values)


def se(*values):
    return ue(*(2 * value - 1 if value > 0 else -2 * value for value in values))


def unit(header, *fields):
    """A NAL unit: the fields and a stop bit, with a 3 put into whatever would look like a start code."""
    return bytes(header) + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", packed("".join(fields) + "1"))


def with_start_codes(*units):
    return b"".join(b"\0\0\0\1" + each for each in units)
