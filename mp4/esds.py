"""MPEG-4 elementary stream descriptors, which name the codec of an `mp4a` or `mp4v` entry."""

from sampletables.mp4.boxes import full_box

_STREAM, _DECODER, _SPECIFIC, _SYNC_LAYER = 3, 4, 5, 6


def _descriptor(data: bytes, at: int) -> tuple[int, int, int]:
    """The tag, and where the body starts and ends."""
    tag, size = data[at], 0
    for at in range(at + 1, at + 5):  # noqa: B020
        size = size << 7 | data[at] & 127
        if data[at] < 128:
            break
    return tag, at + 1, at + 1 + size


def read_esds(body: bytes) -> tuple[int, bytes]:
    """The object type and the decoder's configuration; 0 for a descriptor that is cut short."""
    try:
        tag, at, _ = _descriptor(body, 4)
        at += 2
        if tag == _STREAM:
            flags = body[at]
            at += 3 if flags & 0x80 else 1
            at += body[at] + 1 if flags & 0x40 else 0
            at += 2 if flags & 0x20 else 0
        tag, at, _ = _descriptor(body, at)
        object_type = body[at] if tag == _DECODER else 0
        if at + 15 > len(body):
            return object_type, b""
        tag, at, end = _descriptor(body, at + 13)
    except IndexError:
        return 0, b""
    return object_type, body[at:end] if tag == _SPECIFIC else b""


def _wrap(tag: int, body: bytes) -> bytes:
    size = len(body)
    return bytes((tag, *(128 | size >> shift & 127 for shift in (21, 14, 7)), size & 127)) + body


def build_esds(object_type: int, config: bytes, is_video: bool) -> bytes:
    specific = _wrap(_SPECIFIC, config) if config else b""
    decoder = _wrap(_DECODER, bytes((object_type, 0x11 if is_video else 0x15)) + bytes(11) + specific)
    return full_box(b"esds", 0, 0, _wrap(_STREAM, bytes(3) + decoder + _wrap(_SYNC_LAYER, b"\2")))
