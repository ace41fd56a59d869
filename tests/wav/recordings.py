"""Recording into memory, and how close each encoding must come to what it was given."""

import io

import numpy as np

from sampletables.wav import Writer
from tests.wav.build import RATE

# The largest error, in a signal of amplitude 0.5. ADPCM's is the root mean square.
TOLERANCES = {
    **{f"pcm{bits}": 2.0**-bits for bits in (8, 16, 24, 32)},
    "float32": 0,
    "float64": 0,
    "alaw": 0.016,
    "mulaw": 0.016,
    "ima_adpcm": 0.02,
    "ms_adpcm": 0.02,
}


def written(*pieces, **settings):
    file = io.BytesIO()
    with Writer(file, **{"sample_rate": RATE} | settings) as writer:
        for piece in pieces:
            writer.write(piece)
    return file.getvalue()


def assert_close(found, expected, encoding):
    error = np.abs(found[:, : expected.shape[1]] - expected)
    assert (np.sqrt(np.mean(error**2)) if "adpcm" in encoding else error.max()) <= TOLERANCES[encoding]
