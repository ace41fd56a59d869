"""The video loader with two worker threads, against one."""

import statistics
import time

from benchmarks.harness import corpus_files, race, ratio, report
from sampletables.pipeline import ByCount, Corpus, Loader, Video

SIZE, ROUNDS = (224, 224), 7


def compare(work, corpus, video):
    cpu_seconds = {1: [], 2: []}

    def epoch(workers, seed):
        started = time.process_time()
        for _ in Loader(corpus, {"video": video}, ByCount(8), seed=seed, workers=workers):
            pass
        cpu_seconds[workers] += [time.process_time() - started] if seed else []

    times = race({"ours": lambda seed: epoch(2, seed), "one worker": lambda seed: epoch(1, seed)}, ROUNDS)
    report(work, times, len(corpus), "1.8x")
    # Idle cores would be our fault; the same work costing more on two cores is mostly the machine's.
    busy = statistics.median(cpu / wall for cpu, wall in zip(cpu_seconds[2], times["ours"], strict=True))
    print(f"    {busy:.2f} cores busy, using {ratio(cpu_seconds, 2, 1):.2f}x the CPU time of one worker")


def run() -> None:
    files = Corpus.scan([path for path in corpus_files("clips/*.mp4") if "1280x720" not in path.name])
    print("Time for a clip of 16 frames at 224x224 with two workers, in batches of 8")
    compare("at stride 4 from a random start", Corpus.concat([files] * 16), Video(16, stride=4, size=SIZE))
    compare("every clip of a split corpus", Corpus.concat([files] * 4).split(frames=16), Video(16, size=SIZE))
