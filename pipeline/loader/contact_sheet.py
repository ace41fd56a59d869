"""Drawing a batch: for each row, its frames, its waveform over its spectrogram, and its features."""

import av
import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.streams.logmel import LogMel
from sampletables.rows import Array

Image = NDArray[np.uint8]

_MARGIN, _PANEL_WIDTH, _LEAST_HEIGHT = 4, 480, 96
_BACKGROUND, _PADDING = (24, 24, 24), (64, 64, 64)
_WAVE = (120, 200, 255)
_HEAT = np.array([(0, 0, 16), (90, 20, 110), (200, 60, 80), (250, 160, 30), (255, 255, 190)])
# The spectrogram shows this range below its peak, in natural log of power: about 70 dB.
_DYNAMIC_RANGE = 16.0


def contact_sheet(batch: Batch) -> Image:
    """Padding, and frames that only fill a short clip, are drawn grey or dimmed."""
    timed = [name for name, axis in batch.time_axes.items() if axis is not None]
    height = max([_LEAST_HEIGHT, *(batch[name].shape[3] for name in timed if batch[name].ndim == 5)])
    rows = [
        [tile for name in timed for tile in _tiles(batch, name, row, height)] for row in range(len(batch.ids))
    ]
    width = _MARGIN + sum(tile.shape[1] + _MARGIN for tile in rows[0])
    sheet = np.full((_MARGIN + len(rows) * (height + _MARGIN), width, 3), _BACKGROUND, np.uint8)
    for number, tiles in enumerate(rows):
        top, left = _MARGIN + number * (height + _MARGIN), _MARGIN
        for tile in tiles:
            sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
            left += tile.shape[1] + _MARGIN
    return sheet


def as_png(picture: Image) -> bytes:
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *picture.shape[:2], "rgb24"
    return b"".join(map(bytes, encoder.encode(av.VideoFrame.from_ndarray(picture)) + encoder.encode()))


def _tiles(batch: Batch, name: str, row: int, height: int) -> list[Image]:
    values, length = batch[name][row], int(batch.lengths[name][row])
    if values.ndim == 4:
        frames = values.transpose(0, 2, 3, 1)
        if not length:
            return list(np.full(frames.shape, _PADDING, np.uint8))
        return [frame // (1 if t < length else 3) for t, frame in enumerate(frames)]
    panel = np.full((height, _PANEL_WIDTH, 3), _PADDING, np.uint8)
    if length and name in batch.sample_rates:
        width = max(1, _PANEL_WIDTH * length // values.shape[1])
        sound = np.nan_to_num(values[:, :length])
        panel[: height // 3, :width] = _waveform(sound.mean(axis=0), height // 3, width)
        mel = LogMel(40)(sound, int(batch.sample_rates[name][row]))
        panel[height // 3 :, :width] = _heat(
            np.maximum(mel, mel.max() - _DYNAMIC_RANGE), height - height // 3, width
        )
    elif length:
        width = max(1, _PANEL_WIDTH * length // len(values))
        panel[:, :width] = _heat(values[:length], height, width)
    return [panel]


def _waveform(samples: Array, height: int, width: int) -> Image:
    """Each column spans its samples' lowest and highest value, with the peak at full height."""
    starts = np.arange(width) * len(samples) // width
    scaled = samples / (np.abs(samples).max() or 1)
    levels, half_pixel = np.linspace(1, -1, height)[:, None], 1 / (height - 1)
    low, high = np.minimum.reduceat(scaled, starts), np.maximum.reduceat(scaled, starts)
    inside = (levels >= low - half_pixel) & (levels <= high + half_pixel)
    return np.where(inside[..., None], _WAVE, 0).astype(np.uint8)


def _heat(frames: Array, height: int, width: int) -> Image:
    """(time, size) values, with time running right and the first value at the bottom."""
    chosen = frames[np.arange(width) * len(frames) // width].T[
        np.arange(height)[::-1] * frames.shape[1] // height
    ]
    chosen = np.where(np.isfinite(chosen), chosen, 0)
    levels = (chosen - chosen.min()) / (np.ptp(chosen) or 1) * (len(_HEAT) - 1)
    return np.stack([np.interp(levels, range(len(_HEAT)), colours) for colours in _HEAT.T], -1).astype(
        np.uint8
    )
