"""Small corpora whose every value says where it came from."""

import numpy as np
import soundfile

from sampletables.pipeline import Corpus


def ramp(count, first=0):
    """16-bit samples that count up from `first`."""
    return ((np.arange(count) + first) % 32768).astype(np.int16)


def write_wav(path, count, *, rate=8000, first=0, channels=1, subtype="PCM_16"):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.stack([ramp(count, first) // (channel + 1) for channel in range(channels)], axis=1)
    soundfile.write(path, samples, rate, subtype)
    return path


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
