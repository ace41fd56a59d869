"""Bytes and requests that a web server sees, against the header and packets that the work needs."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import sampletables as st
from benchmarks.harness import corpus_files
from sampletables.pipeline import AudioDecoder, ByCount, Corpus, Loader, Video, VideoDecoder
from tests.support.http import Server

ROUNDS, LATENCY_SECONDS = 10, 0.02
# Gives the bytes of the packets that a read needs, and the read itself.
Work = Callable[[st.Media, np.random.Generator], tuple[int, Callable[[str], object]]]


def header_bytes(path: Path) -> int:
    """All of an MP4 file but the content of its mdat boxes."""
    data, at, media = path.read_bytes(), 0, 0
    while at < len(data):
        size = int.from_bytes(data[at : at + 4])
        media, at = media + (size - 8) * (data[at + 4 : at + 8] == b"mdat"), at + size
    return len(data) - media


def frames(choose: Callable[[int, np.random.Generator], np.ndarray]) -> Work:
    """Needed: the packets from each frame's keyframe to the frame."""

    def work(media: st.Media, rng: np.random.Generator) -> tuple[int, Callable[[str], object]]:
        track = media.choose("video")
        indices = choose(track.num_frames, rng)
        needed = {n for sample in track.frames.samples[indices] for n in track.table.needed_for(int(sample))}
        return int(track.table.sizes[list(needed)].sum()), lambda url: VideoDecoder(url).get_frames_at(
            indices
        )

    return work


def window(media: st.Media, rng: np.random.Generator) -> tuple[int, Callable[[str], object]]:
    """Needed: the AAC packets under 2 s, and one before."""
    track = media.choose("audio")
    count = 2 * track.sample_rate
    start = int(rng.integers(track.num_samples - count))
    needed = track.table.sizes[max(start // 1024 - 1, 0) : -(-(start + count) // 1024)].sum()
    return int(needed), lambda url: AudioDecoder(url).get_samples(start, start + count)


WORKS = {
    "16 frames at stride 4": frames(lambda count, rng: rng.integers(count - 60) + 4 * np.arange(16)),
    "8 frames spread over the clip": frames(lambda count, rng: np.linspace(0, count - 1, 8).astype(int)),
    "2 s of AAC": window,
}


def count_bytes(server: Server, clips: list[Path]) -> None:
    print("opening and one read, over the header and packets needed; target: at most 1.2x")
    for name, work in WORKS.items():
        for clip in clips:
            media, rng, ratios, requests = st.open(clip), np.random.default_rng(0), [], 0
            if work is window and media.audio is None:
                continue
            for _ in range(ROUNDS):
                needed, read = work(media, rng)
                server.log.clear()
                read(f"{server.url}/{clip.name}")
                ratios.append(server.sent_bytes / (needed + header_bytes(clip)))
                requests += len(server.log)
            print(
                f"  {name:30} {clip.name:22} {np.mean(ratios):.2f}x, at worst {max(ratios):.2f}x; "
                f"{requests / ROUNDS:.0f} requests"
            )


def time_epochs(server: Server, clips: list[Path]) -> None:
    print(f"an epoch of 128 clips on two workers, with {1000 * LATENCY_SECONDS:.0f} ms added to each request")
    server.delay_seconds = LATENCY_SECONDS
    for name, paths in (("local", clips), ("remote", [f"{server.url}/{clip.name}" for clip in clips])):
        corpus = Corpus.scan(paths * (128 // len(paths)))
        server.log.clear()
        started = time.perf_counter()
        for _ in Loader(corpus, {"video": Video(16, stride=4, size=(224, 224))}, ByCount(8), workers=2):
            pass
        print(f"  {name:8} {time.perf_counter() - started:.2f} s, {len(server.log)} requests")


def run() -> None:
    clips = corpus_files("clips/*.mp4")
    with Server(clips[0].parent) as server:
        count_bytes(server, clips)
        time_epochs(server, clips)
