"""Finding where a raw AAC frame ends. Nothing in it says so, but the decoder refuses one that is cut."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice

import av

from sampletables.bitstream.bits import Buffer
from sampletables.description import Description
from sampletables.ffmpeg.decoders import make_packet, open_codec

_MOST_BYTES_A_CHANNEL, _MOST_FILL_BYTES = 768, 512
# A frame's first three bits name its first element. From this byte on, that is data or fill, not a channel.
_FIRST_WITHOUT_SOUND, _END = 0x80, 0xE0
_GUESSES = 3


def _any_of(values: Iterable[int]) -> bytes:
    return b"[%b]" % re.escape(bytes(sorted(values)))


# A frame ends in three set bits, and then zeros to the byte's end. Two may lie in the byte before.
_LAST_BYTE = _any_of(byte for byte in range(1, 256) if (byte | 0x300) // (byte & -byte) & 7 == 7)


class AacFrames:
    """Measures frames like those of a healthy track, of which `firsts` are some first bytes."""

    def __init__(self, entry: Description, num_channels: int, firsts: Iterable[int]) -> None:
        self._entry, self._num_channels, self._codec = entry, num_channels, open_codec(entry)
        #: How many bytes `length_of` should be given.
        self.most_bytes = _MOST_BYTES_A_CHANNEL * num_channels + _MOST_FILL_BYTES
        # The eighth bit belongs to what follows the element's name and number.
        usual = {first & ~1 | bit for first in firsts for bit in (0, 1)}
        self._firsts = usual | set(range(_FIRST_WITHOUT_SOUND, _END))
        #: A pattern for the start of a frame among other bytes.
        self.start = _any_of(usual) + rb"(?!\0\0\0)"
        self._likely_end = re.compile(_LAST_BYTE + rb"(?=" + _any_of(usual) + rb"|\0[\0\1])")

    def length_of(self, data: Buffer, is_expected: bool) -> int:
        """The length of the frame that `data` starts with; 0 if it starts with none."""
        if not data or data[0] not in self._firsts or not (is_expected or self._holds_frame(data)):
            return 0
        too_short, enough = 0, None
        for guess in islice(self._likely_end.finditer(data), _GUESSES):
            if self._holds_frame(data[: guess.end()]):
                enough = guess.end()
                break
            too_short = guess.end()
        if enough is None and not self._holds_frame(data):
            return 0
        if enough is not None and not self._holds_frame(data[: enough - 1]):
            return enough
        return bisect_left(
            range(enough or len(data)), True, too_short + 1, key=lambda n: self._holds_frame(data[:n])
        )

    def _holds_frame(self, data: Buffer) -> bool:
        """Whether a whole frame comes first, whatever follows it."""
        if not data:
            return False
        try:
            frames = self._codec.decode(make_packet(data))
        except av.FFmpegError as error:
            # Sending a packet decodes its first frame. An error that comes later is about the bytes after it.
            if error.filename == "avcodec_send_packet()":
                return False
            self._codec = open_codec(self._entry)
            return True
        if frames and frames[-1].layout.nb_channels != self._num_channels:
            self._codec = open_codec(self._entry)  # Other bytes have changed its configuration.
        return bool(frames) and frames[0].layout.nb_channels == self._num_channels
