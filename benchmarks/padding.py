"""How much of a `ByDuration` step is padding, and how full the steps are."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.resume import RATE, write_silence
from sampletables.pipeline import ByDuration, Corpus, Loader

ITEMS, SECONDS = 200_000, 600


def corpus_of(lengths: np.ndarray, folder: Path) -> Corpus:
    write_silence(folder / "a.wav", 30)
    (folder / "list.csv").write_text("path,end\n" + "".join(f"a.wav,{length}\n" for length in lengths))
    return Corpus.scan(folder / "list.csv")


def run() -> None:
    rng = np.random.default_rng(0)
    distributions = {
        "uniform": rng.uniform(1, 30, ITEMS),
        "log-normal": rng.lognormal(1.7, 0.7, ITEMS).clip(1, 30),
    }
    print(f"ByDuration({SECONDS}) on {ITEMS:,} lengths of 1 to 30 s; targets: under 6% padding, 85% full")
    for name, lengths in distributions.items():
        with tempfile.TemporaryDirectory() as folder:
            corpus = corpus_of(lengths, Path(folder))
        seconds = np.array(corpus.column("num_samples")) / RATE
        steps = [seconds[batch.ids] for batch in Loader(corpus, {}, ByDuration(SECONDS))]
        padding = 1 - seconds.sum() / sum(len(step) * step.max() for step in steps)
        full = seconds.sum() / (len(steps) * SECONDS)
        print(f"  {name:12} {len(steps):,} steps, {padding:.1%} padding, {full:.1%} full of real audio")
