"""The video loader with two worker threads, against one."""

from benchmarks.harness import corpus_files, race, report
from sampletables.pipeline import ByCount, Corpus, Loader, Video

SIZE, ROUNDS = (224, 224), 7


def compare(work, corpus, video):
    def epoch(workers, seed):
        for _ in Loader(corpus, {"video": video}, ByCount(8), seed=seed, workers=workers):
            pass

    times = race({"ours": lambda seed: epoch(2, seed), "one worker": lambda seed: epoch(1, seed)}, ROUNDS)
    report(work, times, len(corpus), "1.8x")


def run() -> None:
    files = Corpus.scan([path for path in corpus_files("clips/*.mp4") if "1280x720" not in path.name])
    print("Time for a clip of 16 frames at 224x224 with two workers, in batches of 8")
    compare("at stride 4 from a random start", Corpus.concat([files] * 16), Video(16, stride=4, size=SIZE))
    compare("every clip of a split corpus", Corpus.concat([files] * 2).split(frames=16), Video(16, size=SIZE))
