"""One shuffled epoch over every 16-frame clip of three files, against fetching the same clips one by one."""

import functools
import itertools

import av
import decord
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

from benchmarks.harness import corpus_files, race, report
from sampletables.pipeline import ByCount, Corpus, Loader, Video

FRAMES, SIDE, BATCH, ROUNDS = 16, 224, 8, 3


def open_torchcodec(path):
    return VideoDecoder(path, seek_mode="exact", num_ffmpeg_threads=1, transforms=[Resize((SIDE, SIDE))])


def with_torchcodec(open_decoder, path, first):
    return open_decoder(path).get_frames_in_range(first, first + FRAMES).data.numpy().transpose(0, 2, 3, 1)


def with_decord(path, first):
    reader = decord.VideoReader(path, width=SIDE, height=SIDE, num_threads=1)
    return reader.get_batch(range(first, first + FRAMES)).asnumpy()


def with_pyav(reformatter, path, first):
    """It finds the first frame from the frame rate, which is right only where that is constant."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        start = stream.start_time + max(int((first - 0.5) / stream.average_rate / stream.time_base), 0)
        container.seek(start + int(0.9 / stream.average_rate / stream.time_base), stream=stream)
        frames = itertools.islice((frame for frame in container.decode(stream) if frame.pts >= start), FRAMES)
        return np.stack(
            [reformatter.reformat(f, SIDE, SIDE, "rgb24", threads=1).to_ndarray() for f in frames]
        )


def make_loader(paths, **options):
    corpus = Corpus.scan(paths).split(frames=FRAMES)
    return Loader(corpus, {"video": Video(FRAMES, size=(SIDE, SIDE))}, ByCount(BATCH), workers=0, **options)


def run() -> None:
    torch.set_num_threads(1)
    paths = [path for path in corpus_files("clips/*.mp4") if "1280x720" not in path.name]
    loader = make_loader(paths)
    clips = [(item.path, item.first_frame) for item in loader.corpus]
    fetchers = {
        "torchcodec": functools.partial(with_torchcodec, open_torchcodec),
        "torchcodec kept open": functools.partial(with_torchcodec, functools.cache(open_torchcodec)),
        "decord": with_decord,
        "PyAV": functools.partial(with_pyav, VideoReformatter()),
    }
    # Everyone must be fetching the same pictures; the scalers differ a little.
    batch = loader[1]
    for (name, fetch), (item, ours) in itertools.product(
        fetchers.items(), zip(batch.ids, batch["video"], strict=True)
    ):
        error = np.abs(fetch(*clips[item]) - ours.transpose(0, 2, 3, 1).astype(float)).mean()
        assert error < 3, f"{name} differs by {error:.1f} on {clips[item]}"

    def clip_by_clip(fetch, seed):
        order = np.random.default_rng(seed).permutation(len(clips))
        for first in range(0, len(clips), BATCH):
            np.stack([fetch(*clips[item]) for item in order[first : first + BATCH]])

    def ours(seed, shuffle=True):
        loader = make_loader(paths, seed=seed, shuffle=shuffle)
        for _ in loader:
            pass
        return loader.stats

    peers = {name: functools.partial(clip_by_clip, fetch) for name, fetch in fetchers.items()}
    times = race({"ours": ours, **peers, 'ours, shuffle="full"': lambda seed: ours(seed, "full")}, ROUNDS)
    print(f"{len(clips)} clips of {FRAMES} frames at {SIDE}x{SIDE}, in batches of {BATCH}, on one thread")
    report("an epoch, from scanning the files on", times, target="4x torchcodec")
    stats = ours(0)
    print(
        f"  {stats.packets_decoded} packets for {len(clips) * FRAMES} frames: reading "
        f"{1000 * stats.read_seconds:.0f} ms, decoding {1000 * stats.decode_seconds:.0f} ms, scaling "
        f"{1000 * stats.transform_seconds:.0f} ms, of {1000 * stats.wait_seconds:.0f} ms"
    )
