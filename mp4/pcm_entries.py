"""The many ways in which a sound description says how its PCM is laid out."""

from sampletables.mp4.boxes import Kept, body_of

# Code: number kind, bits (0: as the entry says) and whether it is little-endian unless told otherwise.
_FORMS = {
    "raw ": ("u", 8, False),
    "NONE": ("s", 0, False),
    "twos": ("s", 0, False),
    "sowt": ("s", 0, True),
    "in24": ("s", 24, False),
    "in32": ("s", 32, False),
    "fl32": ("f", 32, False),
    "fl64": ("f", 64, False),
    "ipcm": ("s", 0, False),
    "fpcm": ("f", 0, False),
    "lpcm": ("s", 0, True),
}
PCM_FOURCCS = frozenset(_FORMS)
_IS_FLOAT, _IS_BIG_ENDIAN, _IS_SIGNED = 1, 2, 4


def pcm_codec(
    fourcc: str, stated_bits: int, flags: int | None, children: tuple[Kept, ...]
) -> tuple[str, int]:
    """The codec's name and its bits per sample. `flags` are those of a version 2 description."""
    kind, bits, little = _FORMS[fourcc]
    bits = bits or stated_bits
    if fourcc in ("raw ", "NONE"):
        kind, bits = ("s", 16) if stated_bits == 16 else ("u", 8)
    if fourcc == "lpcm" and flags is not None:
        kind = "f" if flags & _IS_FLOAT else "s" if flags & _IS_SIGNED else "u"
        little = not flags & _IS_BIG_ENDIAN
    if len(config := body_of(children, b"pcmC")) >= 6:
        little, bits = bool(config[4] & 1), config[5]
    little = little or body_of(children, b"enda")[-1:] == b"\1"
    bits = -(-bits // 8) * 8
    return f"pcm_{kind}{bits}{'' if bits == 8 else 'le' if little else 'be'}", bits
