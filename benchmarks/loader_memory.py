"""Whether resident memory stays flat while the loader streams 20 epochs."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from benchmarks.harness import corpus_files
from benchmarks.resume import memory_megabytes
from sampletables.pipeline import Audio, ByCount, ByDuration, Corpus, Label, Loader, LogMel, Video

EPOCHS = 20
SOUND = Audio(sample_rate=16_000, num_channels=1, missing="empty")
CASES = {
    "random clips with sound": lambda: Loader(
        Corpus.concat([Corpus.scan(corpus_files("clips/*.mp4"))] * 2),
        {"video": Video(16, stride=4, size=(224, 224)), "audio": SOUND},
        ByCount(2),
    ),
    "every clip of a split corpus": lambda: Loader(
        Corpus.scan(corpus_files("clips/*.mp4")).split(frames=16),
        {"video": Video(16, size=(224, 224))},
        ByCount(4),
    ),
    "log-mel of spoken digits": lambda: Loader(
        Corpus.scan(corpus_files("digits/*.wav")),
        {"mel": Audio(sample_rate=16_000, transforms=LogMel(40)), "label": Label()},
        ByDuration(12),
    ),
}
# A new process for each case, so that none runs in memory that another has freed.
CHILD = "import sys; from benchmarks.loader_memory import stream; stream(sys.argv[1])"


def stream(case: str) -> None:
    loader, peaks, held = CASES[case](), [], []
    for _ in range(EPOCHS):
        peaks.append(max(memory_megabytes("VmRSS") for _ in loader))
        held.append((threading.active_count(), len(os.listdir("/dev/fd")), sys.getallocatedblocks()))
    fives = "".join(f"{max(peaks[first : first + 5]):6.0f}" for first in range(0, EPOCHS, 5))
    print(f"  {case:32}{fives}   {held[4]}, {held[-1]}")


def run() -> None:
    print(f"Most resident MB in each five of {EPOCHS} epochs, with two workers;")
    print("then (threads, open files, blocks that Python holds) after the fifth and the last", flush=True)
    for case in CASES:
        subprocess.run([sys.executable, "-c", CHILD, case], cwd=Path(__file__).parents[1], check=True)
