"""Pictures and sound that name their own position, so that a test needs no reference decoder."""

import numpy as np


def chirp(count, rate, first=0):
    t = np.arange(first, first + count) / rate
    return (0.5 * np.sin(2 * np.pi * (200 * t + 400 * t * t))).astype(np.float32)


def barcode_picture(number, width=160, height=96):
    """An (H, W, 3) moving pattern whose top sixth spells `number` in eight cells, low bit first."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin((x + 3 * number) / 11), np.sin((y + 2 * number) / 7), np.sin((x + y - number) / 17)]
    picture = (128 + 90 * np.stack(waves, axis=-1)).astype(np.uint8)
    picture[: height // 6] = (255 * (number >> (x[0] * 8 // width) & 1))[None, :, None]
    return picture


def read_barcode(frame):
    """The number spelt by a (C, H, W) uint8 frame."""
    _, height, width = frame.shape
    return sum(int(frame[1, height // 12, (2 * bit + 1) * width // 16] > 127) << bit for bit in range(8))


def read_barcodes(frames):
    return [read_barcode(frame) for frame in frames]
