"""Runs each kernel on random input and measures it against its reference, for `doctor` and the tests."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sampletables.description import Orientation
from sampletables.gpu import operations, reference
from sampletables.gpu.picture_arguments import blank_frames, lay_out
from sampletables.gpu.pictures import LUMA_SHARES, PIXEL_FORMATS, Framing, Levels, Picture
from sampletables.gpu.runtime import Bytes, Queued
from sampletables.gpu.session import Session
from sampletables.gpu.sound_arguments import SOUND, PcmForm, sound_record
from sampletables.pipeline.streams.logmel import LogMel
from sampletables.pipeline.streams.transforms import Context

ORIENTATIONS = [Orientation(*turn) for turn in itertools.product((False, True), repeat=3)]


class Check(NamedTuple):
    """`error(session)` is the largest difference from the reference; for video, in levels of 255."""

    name: str
    tolerance: float
    error: Callable[[Session], float]


class FramedPicture(NamedTuple):
    picture: Picture
    framing: Framing
    pitch_multiple: int = 16


def fetch(session: Session, array: Queued) -> NDArray[Any]:
    return session.runtime.download(session.handover.deliver(session.handover.pending(array)))


def random_planes(picture: Picture, rng: np.random.Generator) -> list[Bytes]:
    """Noise, on which a sample taken from the wrong place cannot go unseen."""
    interleaves, bits, low_bits = picture.format
    planes = []
    for index, interleave in enumerate(interleaves):
        rows, columns = picture.plane_size(index)
        samples = rng.integers(0, 2**bits, (rows, columns * interleave)) << low_bits
        planes.append(samples.astype(f"<u{picture.format.sample_bytes}").view(np.uint8))
    return planes


def run_shots(
    session: Session, shots: Sequence[FramedPicture], planes: Sequence[Sequence[Bytes]], levels: Levels
) -> NDArray[Any]:
    """Convert the shots, which share one output size, and a blank frame after them, in one launch."""
    size = shots[0].framing.size
    frames, blocks = blank_frames(np.arange(len(shots) + 1), *size), []
    for index, shot in enumerate(shots):
        layout = lay_out(*shot)
        if layout is None:
            raise ValueError(f"the kernel cannot make {shot}")
        with session.ring.borrow(layout.size_bytes) as pinned:
            layout.pack(planes[index], pinned)
            blocks.append(session.ring.upload(pinned[: layout.size_bytes]))
        frames[index] = layout.frames([blocks[-1].ptr], [index])[0]
    # Filled with something else first, so that a pixel that is never written shows.
    out = operations.send(session, np.full((len(frames), 3, *size), 77, levels.dtype))
    operations.convert_pictures(session, frames, levels, out.block.ptr)
    return fetch(session, out)


def video_error(session: Session, shots: Sequence[FramedPicture], dtype: str) -> float:
    rng = np.random.default_rng(0)
    levels = Levels(np.dtype(dtype), (0.45, 0.4, 0.5), (0.25, 0.2, 0.3))
    planes = [random_planes(shot.picture, rng) for shot in shots]
    made = run_shots(session, shots, planes, levels)
    wanted = [
        reference.convert_picture(p, s.picture, s.framing, levels) for p, s in zip(planes, shots, strict=True)
    ]
    in_levels = 1.0 if dtype == "uint8" else 255 * np.reshape(levels.std, (3, 1, 1))
    return float(np.max(abs(made - np.stack([*wanted, 0 * wanted[0]])) * in_levels))


def varied_shots(count: int, size: tuple[int, int], seed: int = 0) -> Iterator[FramedPicture]:
    """Every format, matrix, range and orientation, at odd and even sizes: enlarged, shrunk and left alone."""
    rng = np.random.default_rng(seed)
    formats, matrices = list(PIXEL_FORMATS), list(LUMA_SHARES)
    for index in range(count):
        orientation = ORIENTATIONS[index % 8]
        top, left, below, right = rng.integers(0, 8, 4).tolist()
        resized = (top + size[0] + below, left + size[1] + right)
        framing = Framing(orientation, resized, (top, left), size, bool(rng.integers(2)))
        scales = (1, 1) if index % 5 == 0 else np.exp(rng.uniform(-1, 2, 2))
        height, width = (max(1, round(n * s)) for n, s in zip(framing.stored_resized, scales, strict=True))
        siting = float(rng.choice([-0.25, 0, 0.25])), float(rng.choice([0, 0.25]))
        colour = matrices[index % len(matrices)], bool(rng.integers(2)), siting
        picture = Picture(formats[index % len(formats)], height, width, *colour)
        yield FramedPicture(picture, framing, int(rng.choice([16, 48, 512])))


def unresized_shots(size: tuple[int, int]) -> Iterator[FramedPicture]:
    """Crops at even and odd corners, which the kernel makes without its filters if their width suits it."""
    cases = itertools.product(("yuv420p", "nv12"), ORIENTATIONS, ((0, 2), (1, 1), (2, 0)))
    for pixel_format, orientation, corner in cases:
        framing = Framing(orientation, (size[0] // 2 * 2 + 4, size[1] // 2 * 2 + 4), corner, size)
        yield FramedPicture(Picture(pixel_format, *framing.stored_resized), framing)


def pcm_error(session: Session) -> float:
    rng, width = np.random.default_rng(0), 301
    encodings = [PcmForm(size, big, kind) for size in (1, 2, 3, 4) for big in (False, True) for kind in "su"]
    encodings += [PcmForm(4, False, "f"), PcmForm(4, True, "f")]
    sounds, blocks, wanted = np.zeros(len(encodings) + 1, SOUND), [], np.zeros((len(encodings) + 1, 2, width))
    for row, encoding in enumerate(encodings):
        channels, count, planar = 1 + row % 5, width - 17 * row, row % 3 == 0
        data = rng.integers(0, 256, channels * count * encoding.sample_bytes, np.uint8)
        if encoding.kind == "f":
            data = (
                rng.uniform(-1, 1, channels * count)
                .astype(">f4" if encoding.big_endian else "<f4")
                .view(np.uint8)
            )
        mix = rng.uniform(-0.5, 0.5, (2, channels)).astype(np.float32)
        blocks += [session.ring.send(data), session.ring.send(mix)]
        sounds[row] = sound_record(blocks[-2].ptr, blocks[-1].ptr, encoding, channels, count, planar=planar)
        wanted[row, :, :count] = reference.convert_sound(data, encoding, mix, planar=planar)
    return float(np.max(abs(fetch(session, operations.convert_sounds(session, sounds, 2, width)) - wanted)))


def log_mel_error(session: Session) -> float:
    rng, samples, errors = np.random.default_rng(0), np.array([2001, 0, 1, 777, 1600]), []
    signal = rng.uniform(-1, 1, (len(samples), 2, 2001)) * (np.arange(2001) < samples[:, None, None])
    for settings in (LogMel(40), LogMel(23, n_fft=255, win_length=200, hop_length=97, center=False)):
        bank = settings.at_rate(16_000)
        lengths = bank.lengths(samples)
        sent = operations.send(session, signal.astype(np.float32))
        made = fetch(session, operations.log_mel(session, sent, bank, lengths, int(lengths.max())))
        wanted = np.zeros(made.shape)
        for row, length in enumerate(lengths):
            wanted[row, :length] = reference.log_mel(signal[row], bank, length)
        errors.append(np.max(abs(made - wanted)))
    return float(np.max(errors))


def context_error(session: Session) -> float:
    lengths = np.array([9, 1, 0, 2, 7])
    values = np.random.default_rng(0).normal(size=(len(lengths), 9, 13)).astype(np.float32)
    made = fetch(
        session, operations.stack_context(session, operations.send(session, values), Context(3, 1), lengths)
    )
    wanted = np.zeros(made.shape)
    for row, length in enumerate(lengths):
        wanted[row, :length] = reference.stack_context(values[row, :length], 3, 1)
    return float(np.max(abs(made - wanted)))


def _video_check(dtype: str, tolerance: float) -> Check:
    def error(session: Session) -> float:
        batches = [*varied_shots(56, (19, 67))], [*unresized_shots((8, 24))]
        return float(np.max([video_error(session, shots, dtype) for shots in batches]))

    return Check(f"video {dtype}", tolerance, error)


# Rounding to uint8 accounts for 0.5 level, and to float16 for 0.07.
CHECKS = (
    _video_check("uint8", 0.6),
    _video_check("float16", 0.2),
    _video_check("float32", 0.1),
    Check("PCM to float", 1e-6, pcm_error),
    Check("log-mel", 1e-3, log_mel_error),
    Check("context", 0.0, context_error),
)
