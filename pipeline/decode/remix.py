"""Changing the number of channels."""

import numpy as np

from sampletables.rows import Floats

# WAV's and FFmpeg's default order: left, right, centre, effects, and surrounds to the left, right or behind.
_SPEAKERS = {3: "LRC", 4: "LRlr", 5: "LRClr", 6: "LRCElr", 7: "LRCEblr", 8: "LRCElrlr"}
_HALF_POWER = 0.5**0.5
_TO_STEREO = {
    "L": (1, 0),
    "R": (0, 1),
    "C": (_HALF_POWER, _HALF_POWER),
    "E": (0, 0),
    "l": (_HALF_POWER, 0),
    "r": (0, _HALF_POWER),
    "b": (0.5, 0.5),
}


def has_mix(from_channels: int, to_channels: int) -> bool:
    return (
        to_channels == 1 or to_channels >= from_channels or (to_channels == 2 and from_channels in _SPEAKERS)
    )


def require_mix(from_channels: int, to_channels: int, place: str) -> None:
    if not has_mix(from_channels, to_channels):
        fewer = "1, 2" if has_mix(from_channels, 2) else "1"
        raise ValueError(
            f"{place}: there is no standard mix of {from_channels} channels to {to_channels}; "
            f"ask for num_channels={fewer} or {from_channels}"
        )


def mix_matrix(from_channels: int, to_channels: int) -> Floats:
    """(to, from) gains. Mono is the mean or is copied, surround folds to stereo, new channels are silent."""
    assert has_mix(from_channels, to_channels)
    if 1 in (from_channels, to_channels):
        return np.full((to_channels, from_channels), 1 / from_channels, np.float32)
    if to_channels >= from_channels:
        return np.eye(to_channels, from_channels, dtype=np.float32)
    gains = np.array([_TO_STEREO[speaker] for speaker in _SPEAKERS[from_channels]], np.float32).T
    scaled: Floats = gains / gains.sum(axis=1, keepdims=True)
    return scaled


def remix(sound: Floats, matrix: Floats) -> Floats:
    """Channel by channel and not as a product, whose rounding would depend on the window's length."""
    mixed: Floats = matrix[:, :1] * sound[0]
    for channel in range(1, len(sound)):
        mixed += matrix[:, channel : channel + 1] * sound[channel]
    return mixed
