"""Random clips from a path to 224x224 RGB, against torchcodec, decord and plain PyAV, on one thread."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

import sampletables as st
from benchmarks.harness import corpus_files, race, report
from sampletables.pipeline import VideoDecoder

SIDE, ROUNDS = 224, 21
Read = Callable[[Path, list[int]], object]


def strided(count: int, rng: np.random.Generator) -> list[int]:
    """16 frames at stride 4 from a random start."""
    start = int(rng.integers(count - 60))
    return list(range(start, start + 64, 4))


def spread(count: int, rng: np.random.Generator) -> list[int]:
    """A random frame from each eighth of the clip."""
    return ((np.arange(8) + rng.random(8)) * count / 8).astype(int).tolist()


def requests(path: Path, choose: Callable[[int, np.random.Generator], list[int]]) -> list[list[int]]:
    """The frame indices of each round's clip."""
    count, rng = len(VideoDecoder(path)), np.random.default_rng(0)
    return [choose(count, rng) for _ in range(ROUNDS + 1)]


def ours(path: Path, indices: list[int]) -> np.ndarray:
    return VideoDecoder(path, (SIDE, SIDE)).get_frames_at(indices).data


def torchcodec(path: Path, indices: list[int]) -> np.ndarray:
    from torchcodec import decoders, transforms

    decoder = decoders.VideoDecoder(
        path, seek_mode="exact", num_ffmpeg_threads=1, transforms=[transforms.Resize((SIDE, SIDE))]
    )
    return decoder.get_frames_at(indices).data.numpy()


def decord(path: Path, indices: list[int]) -> np.ndarray:
    from decord import VideoReader

    reader = VideoReader(str(path), width=SIDE, height=SIDE, num_threads=1)
    return reader.get_batch(indices).asnumpy().transpose(0, 3, 1, 2)


class PlainPyav:
    """Seeks when the next frame lies in another GOP. It is given the times and keyframes for free."""

    def __init__(self, path: Path) -> None:
        with av.open(path) as container:
            packets = sorted((p.pts, p.is_keyframe) for p in container.demux(video=0) if p.size)
        self.times = [pts for pts, _ in packets]
        self.gops = np.cumsum([is_keyframe for _, is_keyframe in packets]).tolist()
        self.reformatter = VideoReformatter()

    def __call__(self, path: Path, indices: list[int]) -> np.ndarray:
        pictures, gop = [], None
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            for index in indices:
                if self.gops[index] != gop:
                    container.seek(self.times[index], stream=stream)
                    frames, gop = container.decode(stream), self.gops[index]
                frame = next(frame for frame in frames if frame.pts >= self.times[index])
                pictures.append(self.reformatter.reformat(frame, SIDE, SIDE, "rgb24", threads=1).to_ndarray())
        return np.stack(pictures).transpose(0, 3, 1, 2)


def installed(*peers: Callable[..., object]) -> dict[str, Callable[..., object]]:
    """The peers, each named for its package, that this environment has."""
    found = {peer.__name__: peer for peer in peers if importlib.util.find_spec(peer.__name__)}
    if "torchcodec" in found:
        importlib.import_module("torch").set_num_threads(1)
    else:
        print("  torchcodec is not installed here, so it is left out")
    return found


def over_rounds(read: Read, path: Path, rounds: list[list[int]]) -> Callable[[int], object]:
    return lambda number: read(path, rounds[number])


def run() -> None:
    peers = installed(torchcodec, decord)
    for work, choose in (("16 frames at stride 4", strided), ("8 spread frames", spread)):
        for path in corpus_files("clips/*.mp4"):
            readers, rounds = {"ours": ours, **peers, "PyAV": PlainPyav(path)}, requests(path, choose)
            expected = ours(path, rounds[0]).astype(int)
            for name, read in readers.items():
                if np.abs(read(path, rounds[0]) - expected).mean() > 4:
                    raise SystemExit(f"{name} does not return the frames that we do from {path}")
            times = race({name: over_rounds(read, path, rounds) for name, read in readers.items()}, ROUNDS)
            is_hd = st.open(path).choose("video").height >= 720
            target = "1.5x" if choose is spread else "1.4x" if is_hd else "1.7x"
            report(f"{work}, {path.stem}", times, target=target)
