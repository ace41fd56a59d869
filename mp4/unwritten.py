"""Finding the samples that a killed recording or download lists, but that are only zeros on the disk."""

import numpy as np

from sampletables.media import Media
from sampletables.source import Reader, start_of_zeros
from sampletables.track import Track

# No packet of these ends in so many zeros, unless its encoder pads them all.
_UNPADDED_CODECS, _TELLING_ZEROS = ("h264", "hevc", "aac"), 8
# Zeros are a picture in these, as they are silence in PCM.
_RAW_CODECS = ("rawvideo", "v210", "v410", "r210")


def written_bytes(media: Media) -> int | None:
    """Where the zeros at the file's end start, if they take the place of samples."""
    sources = {track.source for track in media.tracks}
    if len(sources) != 1:
        return None
    with sources.pop().open() as reader:
        start = start_of_zeros(reader, reader.source.size)
        return start if any(_lies_in_zeros(track, reader, start) for track in media.tracks) else None


def _lies_in_zeros(track: Track, reader: Reader, zeros: int) -> bool:
    entry, table = track.description, track.table
    if track.kind not in ("video", "audio") or entry.block_bytes or entry.codec in _RAW_CODECS:
        return False
    first = table.count_within(zeros)
    if first >= track.num_available:
        return False
    rows = table.cut_rows(first, track.num_available)
    if np.any((rows.offsets >= zeros) & (rows.sizes >= _TELLING_ZEROS)):
        return True
    if entry.codec not in _UNPADDED_CODECS or table.byte_range(first)[1] - zeros < _TELLING_ZEROS:
        return False
    return not first or any(reader.read(max(table.byte_range(first - 1)[1] - 1, 0), 1))
