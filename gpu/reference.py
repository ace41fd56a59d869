"""What each kernel computes, in plain float64 numpy on whole pictures and signals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.gpu.pictures import LUMA_SHARES, Filter, Framing, Levels, Picture, filters_for
from sampletables.gpu.runtime import Bytes
from sampletables.gpu.sound_arguments import PcmForm
from sampletables.pipeline.streams.logmel import MelBank

Reals = NDArray[np.float64]


def convert_picture(planes: Sequence[Bytes], picture: Picture, framing: Framing, levels: Levels) -> Reals:
    """Planes of shape (rows, bytes) -> (3, H, W), not yet rounded to `levels.dtype`."""
    height, width = framing.stored_resized
    luma, chroma = filters_for(picture, height, width)
    resized = [
        _weights(down, height, component.shape[0]) @ component @ _weights(across, width, component.shape[1]).T
        for component, (down, across) in zip(
            _components(planes, picture), (luma, chroma, chroma), strict=True
        )
    ]
    rgb = np.stack(resized) / 255 if picture.pixel_format == "rgb24" else _to_rgb(resized, picture)
    rgb = rgb.clip(0, 1)
    if framing.orientation.transpose:
        rgb = rgb.swapaxes(1, 2)
    rgb = rgb[:, :: -1 if framing.orientation.flip_y else 1, :: -1 if framing.orientation.flip_x else 1]
    (top, left), (height, width) = framing.corner, framing.size
    rgb = rgb[:, top : top + height, left : left + width][:, :, :: -1 if framing.flip else 1]
    if levels.dtype == np.uint8:
        return np.asarray(rgb * 255)
    return np.asarray((rgb - np.reshape(levels.mean, (3, 1, 1))) / np.reshape(levels.std, (3, 1, 1)))


def _components(planes: Sequence[Bytes], picture: Picture) -> list[Reals]:
    components = []
    for index, (plane, interleave) in enumerate(zip(planes, picture.format.interleaves, strict=True)):
        rows, columns = picture.plane_size(index)
        samples = plane.view(f"<u{picture.format.sample_bytes}")[:rows, : columns * interleave]
        components += [samples[:, i::interleave] / 2**picture.format.low_bits for i in range(interleave)]
    return components


def _weights(axis: Filter, outputs: int, inputs: int) -> Reals:
    """(outputs, inputs). Taps beyond an edge fall on the edge."""
    centres = axis.origin + axis.step * (np.arange(outputs) >> axis.shift)
    taps = np.arange(np.floor(centres[0] - axis.radius), centres[-1] + axis.radius + 1).astype(int)
    triangles = np.maximum(0, 1 - abs(taps[:, None] - centres) / axis.radius)
    weights = np.zeros((inputs, outputs))
    np.add.at(weights, taps.clip(0, inputs - 1), triangles / triangles.sum(axis=0))
    return weights.T


def _to_rgb(components: Sequence[Reals], picture: Picture) -> Reals:
    """H.273's equations."""
    (y, u, v), bits = components, picture.format.bits
    if picture.full_range:
        y, u, v = (plane / (2**bits - 1) for plane in (y, u - 2 ** (bits - 1), v - 2 ** (bits - 1)))
    else:
        y, u, v = (plane / 2 ** (bits - 8) for plane in (y, u, v))
        y, u, v = (y - 16) / 219, (u - 128) / 224, (v - 128) / 224
    kr, kb = LUMA_SHARES[picture.matrix]
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    return np.stack([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue])


def convert_sound(data: Bytes, encoding: PcmForm, mix: NDArray[Any], *, planar: bool) -> Reals:
    """Stored samples -> (len(mix), samples)."""
    size, channels = encoding.sample_bytes, mix.shape[1]
    if encoding.kind == "f":
        samples = data.view(">f4" if encoding.big_endian else "<f4").astype(np.float64)
    else:
        digits = data.reshape(-1, size)[:, :: -1 if encoding.big_endian else 1]
        samples = digits @ 256.0 ** np.arange(size) / 2 ** (8 * size - 1)
        samples = samples - 1 if encoding.kind == "u" else np.where(samples >= 1, samples - 2, samples)
    return np.asarray(mix @ (samples.reshape(channels, -1) if planar else samples.reshape(-1, channels).T))


def log_mel(signal: Reals, bank: MelBank, frames: int) -> Reals:
    """(channels, samples) -> (frames, n_mels)."""
    padded = np.pad(signal.mean(axis=0), (bank.lead, frames * bank.hop + bank.n_fft))
    windows = padded[np.arange(frames)[:, None] * bank.hop + np.arange(bank.n_fft)] * bank.window
    return np.asarray(np.log(np.maximum(abs(np.fft.rfft(windows)) ** 2 @ bank.filters, bank.floor)))


def stack_context(values: NDArray[Any], left: int, right: int) -> Reals:
    """(frames, features) -> (frames, left + 1 + right, features)."""
    padded = np.concatenate([values[:1]] * left + [values] + [values[-1:]] * right)
    return np.stack([padded[shift : shift + len(values)] for shift in range(left + 1 + right)], axis=1)
