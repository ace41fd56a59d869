"""The steps that turn what was sent into a batch. Each queues its kernels and returns at once."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sampletables.gpu.picture_arguments import FrameRecords, video_launches
from sampletables.gpu.pictures import Levels
from sampletables.gpu.runtime import Queued
from sampletables.gpu.session import Session
from sampletables.gpu.sound_arguments import audio_launch
from sampletables.pipeline.streams.logmel import MelBank
from sampletables.pipeline.streams.transforms import Context

_FLOAT = np.dtype(np.float32)
# Spectra are made from this many windowed samples at a time, so their memory does not grow with the batch.
_FFT_VALUES = 1 << 22


def allocate(session: Session, shape: tuple[int, ...], dtype: np.dtype[Any] = _FLOAT) -> Queued:
    return Queued(session.runtime.allocate(math.prod(shape) * dtype.itemsize), shape, dtype)


def send(session: Session, array: NDArray[Any]) -> Queued:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return Queued(session.ring.send(array), array.shape, array.dtype)


def convert_pictures(session: Session, frames: FrameRecords, levels: Levels, out_address: int) -> None:
    """Write their slots of (N, 3, H, W). The caller holds the pictures' blocks until this returns."""
    records = session.ring.send(frames)
    for launch in video_launches(frames, records.ptr, out_address, levels):
        session.runtime.launch(launch)


def convert_sounds(session: Session, sounds: NDArray[np.void], channels: int, width: int) -> Queued:
    """(len(sounds), channels, width), mixed and padded. The caller holds their blocks until this returns."""
    out, records = allocate(session, (len(sounds), channels, width)), session.ring.send(sounds)
    session.runtime.launch(
        audio_launch("pcm_to_float", (records.ptr, out.block.ptr), out.shape, channels, width)
    )
    return out


def log_mel(
    session: Session, signal: Queued, bank: MelBank, lengths: NDArray[np.int64], frames: int
) -> Queued:
    """(rows, channels, samples) -> (rows, frames, n_mels), with zeros after each row's `lengths` frames."""
    runtime, (bins, n_mels), total = session.runtime, bank.filters.shape, signal.shape[0] * frames
    out = allocate(session, (signal.shape[0], frames, n_mels))
    window, filters = session.ring.send(bank.window), session.ring.send(bank.filters)
    bounds, counts = (
        session.ring.send(_nonzero_bins(bank.filters)),
        session.ring.send(lengths.astype(np.int64)),
    )
    # A power of two, so that batches of any size share a few FFT plans.
    at_once = 1 << min(total, _FFT_VALUES // bank.n_fft).bit_length()
    windows, spectra = allocate(session, (at_once, bank.n_fft)), allocate(session, (at_once, bins, 2))
    for first in range(0, total, at_once):
        addresses: tuple[int, ...] = signal.block.ptr, window.ptr, windows.block.ptr
        framing = frames, bank.n_fft, bank.hop, bank.lead
        runtime.launch(
            audio_launch("window_frames", addresses, windows.shape, first, *signal.shape, *framing)
        )
        runtime.rfft(spectra.block.ptr, windows.block.ptr, at_once, bank.n_fft)
        addresses = spectra.block.ptr, filters.ptr, bounds.ptr, counts.ptr, out.block.ptr
        shape = min(at_once, total - first), n_mels
        runtime.launch(
            audio_launch("log_mel", addresses, shape, first, frames, bins, n_mels, float(bank.floor))
        )
    return out


def _nonzero_bins(filters: NDArray[np.float32]) -> NDArray[np.int64]:
    """(n_mels, 2): the first bin of each filter, and the one after its last."""
    used = filters != 0
    return np.stack([used.argmax(axis=0), len(used) - used[::-1].argmax(axis=0)], axis=1).astype(np.int64)


def stack_context(session: Session, values: Queued, context: Context, lengths: NDArray[np.int64]) -> Queued:
    """(rows, frames, ...) -> (rows, frames, left + 1 + right, ...), with zeros after each row's `lengths`."""
    (rows, frames, *features), span = values.shape, context.left + 1 + context.right
    out, counts = (
        allocate(session, (rows, frames, span, *features)),
        session.ring.send(lengths.astype(np.int64)),
    )
    addresses = values.block.ptr, counts.ptr, out.block.ptr
    numbers = frames, math.prod(features), context.left, span
    session.runtime.launch(audio_launch("stack_context", addresses, out.shape, *numbers))
    return out
