"""Reading a header bit by bit."""

Buffer = bytes | memoryview


class BitsError(ValueError):
    """A header ended early or holds an impossible value."""


class Bits:
    """Big-endian bit fields and Exp-Golomb codes."""

    def __init__(self, data: Buffer) -> None:
        self._value = int.from_bytes(data)
        self.left = 8 * len(data)

    def read(self, width: int = 1) -> int:
        if width > self.left:
            raise BitsError("the header ends early")
        self.left -= width
        field = self._value >> self.left
        self._value -= field << self.left
        return field

    def peek(self, width: int) -> int:
        return self._value >> (self.left - width) if width <= self.left else -1

    def unsigned(self, at_most: int = 2**32) -> int:
        zeros = self.left - self._value.bit_length()
        value = self.read(2 * zeros + 1) - 1
        if value > at_most:
            raise BitsError(f"a field is {value}, above its limit of {at_most}")
        return value

    def signed(self) -> int:
        code = self.unsigned()
        return (code + 1) // 2 if code % 2 else -(code // 2)

    def skip_codes(self, count: int) -> None:
        for _ in range(count):
            self.unsigned()
