"""Clips per second on the device, by decoder and picture size. Part of `python -m benchmarks gpu`."""

import itertools
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import av
import numpy as np

from benchmarks.harness import CORPUS
from sampletables.gpu import clips, decoded, devices, driver, session
from sampletables.gpu.decoder_pool import DecoderPool
from sampletables.gpu.pictures import Framing, Levels
from sampletables.pipeline import ByCount, Corpus, Loader, Video, VideoDecoder
from sampletables.pipeline.decode.frames import FrameReader
from tests.support.signals import barcode_picture

MEAN, STD = 0.45, 0.225
RECIPE = Video(16, stride=4, short_side=256, crop=(224, 224), flip=0.5, dtype="float16", mean=MEAN, std=STD)
SIZES = {"256p": (256, 456), "720p": (720, 1280), "1080p": (1080, 1920)}
ENCODERS = {"h264": ("libx264", {}), "hevc": ("libx265", {"x265-params": "log-level=none"})}
FILMS = [*(("h264", size) for size in SIZES), ("hevc", "1080p")]
FOOTAGE = CORPUS / "clips" / "bunny_1280x720.mp4"
SECONDS = 1.5


def make_films(folder):
    """The same 5 s as each of `FILMS`: {(codec, size): path}, and a few frames of it at 4K."""
    if FOOTAGE.exists():
        with av.open(FOOTAGE) as container:
            pictures = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    else:
        print("The public corpus is absent, so the films are of a synthetic pattern, which decodes faster.")
        pictures = [barcode_picture(number, 640, 360) for number in range(132)]
    jobs = {(codec, name): (codec, SIZES[name], pictures) for codec, name in FILMS}
    jobs["h264", "4K"] = ("h264", (2160, 3840), pictures[:16])
    with ThreadPoolExecutor() as pool:
        return dict(zip(jobs, pool.map(lambda job: _encode(folder, *job), jobs.values()), strict=True))


def _encode(folder, codec, size, pictures):
    path, (encoder, options) = folder / f"{codec}_{size[0]}.mp4", ENCODERS[codec]
    with av.open(path, "w") as container:
        stream = container.add_stream(encoder, 25, {"preset": "veryfast", "g": "64", **options})
        context = stream.codec_context
        (context.height, context.width), context.thread_type = size, "FRAME"
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))
    return path


def many_files(folder, paths, count):
    """`count` files that repeat `paths` under new names, so that each is opened as in a real corpus."""
    links = Path(tempfile.mkdtemp(dir=folder))
    for number, path in zip(range(count), itertools.cycle(paths), strict=False):
        os.symlink(path.resolve(), links / f"{number}.mp4")
    return sorted(links.iterdir())


def forget_decoders():
    """Start as a new process does, with no hardware decoder and nothing measured."""
    opened = session.open_session(devices.choose_gpu("cuda"))
    opened.decoders = DecoderPool(opened.runtime)


def endless(loader):
    while True:
        yield from loader


def steady_rate(corpus, decoder, workers):
    """Clips per second, once decoders have started. Batches are small so that a short run counts many."""
    loader = Loader(
        corpus, {"video": RECIPE}, ByCount(workers), workers=workers, device="cuda", decoder=decoder
    )
    batches = endless(loader)
    for _ in range(2):
        next(batches)
    for seconds in (SECONDS / 2, SECONDS):
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            count += len(next(batches).ids)
    rate = count / (time.perf_counter() - started)
    loader.close()
    return rate


def report_decoders(folder, films, cores):
    if problem := driver.nvdec_problem():
        print(f"\nNVDEC is not measured, since {problem}")
        return
    print("\nClips per second on the device, decoded by the CPU and by NVDEC")
    for codec, size in FILMS:
        corpus, cells = Corpus.scan(many_files(folder, [films[codec, size]], 256)), []
        forget_decoders()
        for workers in sorted({2, cores}):
            cpu, nvdec, auto = (steady_rate(corpus, name, workers) for name in ("cpu", "nvdec", "auto"))
            cells.append(f"{workers:2} workers: CPU {cpu:5.0f}  NVDEC {nvdec:5.0f}  auto {auto:5.0f}")
        print(f"{codec} {size:6}", *cells, sep="    ")


def report_4k(films):
    """Both ways of bringing decoded frames to the device at 224x224, on one thread."""
    print("\nMilliseconds and megabytes per decoded frame, to 224x224")
    opened = session.open_session(devices.choose_gpu("cuda"))
    for size in ("1080p", "4K"):
        decoder, cells = VideoDecoder(films["h264", size]), []
        frames = list(FrameReader(decoder.track).read(range(16)))
        for name, large_bytes in (("sent as planes", 1 << 40), ("scaled on the CPU", 0)):
            with mock.patch.object(decoded, "_LARGE_BYTES", large_bytes):
                preparer = decoded.Preparer(decoder.track, Framing.whole((224, 224)))
                seconds = statistics.median(_seconds_to_send(opened, frames, preparer) for _ in range(5))
                size_bytes = preparer.prepare(frames[0][1]).layout.size_bytes
            cells.append(f"{name} {seconds / len(frames) * 1e3:5.2f} ms {size_bytes / 1e6:5.2f} MB")
        print(f"{size:6}", *cells, sep="    ")


def _seconds_to_send(opened, frames, preparer):
    started = time.perf_counter()
    batch = clips.DeviceFrames(opened, (len(frames), 3, 224, 224), Levels(np.dtype("uint8")))
    batch.send(0, frames, preparer)
    opened.handover.deliver(batch.finish(np.zeros(len(frames), bool)))
    return time.perf_counter() - started
