"""Small corpora whose every value says where it came from."""

import os

import numpy as np
import soundfile

from sampletables.pipeline import ByCount, Corpus, Loader
from tests.support.encode import AudioSpec, VideoSpec, encode


def ramp(count, first=0):
    """16-bit samples that count up from `first`."""
    return ((np.arange(count) + first) % 32768).astype(np.int16)


def write_wav(path, count, *, rate=8000, first=0, channels=1, subtype="PCM_16"):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.stack([ramp(count, first) // (channel + 1) for channel in range(channels)], axis=1)
    soundfile.write(path, samples, rate, subtype)
    return path


def touch(path):
    """Give the file a time that it did not have."""
    os.utime(path, ns=(7, 7))


def write_words(folder, count=12):
    """Item i is `<no|yes>/<i>_<speaker>.wav`: 400 + 100 i samples that count up from 1000 i."""
    for item in range(count):
        name = f"{'no' if item < count // 2 else 'yes'}/{item:02}_{'abc'[item % 3]}.wav"
        write_wav(folder / name, 400 + 100 * item, first=1000 * item)
    return folder


def feature_corpus(folder, lengths):
    """Frame t of item i is the vector (i, t)."""
    folder.mkdir(parents=True, exist_ok=True)
    for item, length in enumerate(lengths):
        np.save(folder / f"{item:02}.npy", np.stack([np.full(length, item), np.arange(length)], axis=1))
    return Corpus.scan(folder)


def write_films(folder, frame_counts=(48, 36, 60), **options):
    """Film i, at 25 frames a second, shows the barcodes from 64 i on and plays the chirp from 0 s on."""
    folder.mkdir(parents=True, exist_ok=True)
    for film, frames in enumerate(frame_counts):
        video = VideoSpec(frames=frames, first=64 * film, width=64, height=48, **options)
        encode(folder / f"{film}.mp4", video, AudioSpec(samples=frames * 640, rate=16_000))
    return folder


def contents(batch):
    """Each row's id and its real values in every stream, free of padding, for comparing batches."""
    rows = []
    for row, item in enumerate(batch.ids.tolist()):
        values = []
        for name, axis in batch.time_axes.items():
            value = np.asarray(batch[name][row])
            values.append(
                (value if axis is None else value.take(range(batch.lengths[name][row]), axis - 1)).tobytes()
            )
        rows.append((item, *values))
    return rows


def whole_batch(corpus, *, seed=0, **streams):
    """Every item, in order, as one batch."""
    return Loader(corpus, streams, ByCount(len(corpus)), shuffle=False, seed=seed)[0]
