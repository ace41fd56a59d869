"""The video kernel's bytes per second, against the card's own copy. Part of `python -m benchmarks gpu`."""

import math
import statistics

import numpy as np

from sampletables.description import Orientation
from sampletables.gpu.picture_arguments import lay_out, video_launches
from sampletables.gpu.pictures import Framing, Levels, Picture
from sampletables.gpu.selfcheck import random_planes

# Enough that neither input nor output stays in the L2 cache from one launch to the next.
FRAMES = 64 * 16
SIZE = (224, 224)
DTYPES = ("uint8", "float16", "float32")


def cropped(height, width, orientation=None):
    """The usual training recipe: the short side to 256, then a crop."""
    resized = (256, round(256 * width / height))
    if orientation:
        return Framing(orientation, resized[::-1], (37, 11), SIZE)
    return Framing(Orientation(), resized, (11, 37), SIZE, flip=True)


CASES = {
    "340x256, crop": (Picture("yuv420p", 256, 340), cropped(256, 340)),
    "340x256, resize": (Picture("yuv420p", 256, 340), Framing.whole(SIZE)),
    "720p, resize and crop": (Picture("yuv420p", 720, 1280), cropped(720, 1280)),
    "1080p NV12, resize and crop": (Picture("nv12", 1080, 1920), cropped(1080, 1920)),
    "1080p 10-bit, resize and crop": (Picture("yuv420p10le", 1080, 1920), cropped(1080, 1920)),
    "720p rotated, resize and crop": (
        Picture("yuv420p", 720, 1280),
        cropped(720, 1280, Orientation(True, True)),
    ),
}


def seconds_per_call(stream, queue_work):
    """The median of 7 timings, each of 10 calls in a row, between events on the device."""
    import cupy

    timings = []
    for _ in range(8):
        queue_work()
        start = stream.record()
        for _ in range(10):
            queue_work()
        stop = stream.record()
        stop.synchronize()
        timings.append(cupy.cuda.get_elapsed_time(start, stop) / 1e4)
    return statistics.median(timings[1:])


def copy_bandwidth(runtime):
    """Bytes read plus bytes written, per second, of a 1 GiB copy within the device."""
    size = 1 << 30
    source, target = runtime.allocate(size), runtime.allocate(size)
    stream = runtime.stream
    return 2 * size / seconds_per_call(stream, lambda: target.copy_from_device_async(source, size, stream))


def kernel_bandwidths(session, picture, framing):
    """For each dtype: seconds, and bytes per second, counting each needed input and output byte once."""
    runtime, layout = session.runtime, lay_out(picture, framing)
    packed = np.zeros(layout.size_bytes, np.uint8)
    layout.pack(random_planes(picture, np.random.default_rng(0)), packed)
    one, pictures = session.ring.send(packed), runtime.allocate(FRAMES * len(packed))
    addresses = pictures.ptr + len(packed) * np.arange(FRAMES)
    for address in addresses.tolist():
        runtime.copy_rows(address, len(packed), one.ptr, len(packed), len(packed), 1)
    frames = layout.frames(addresses, range(FRAMES))
    records = session.ring.send(frames)
    for dtype in map(np.dtype, DTYPES):
        out_bytes = FRAMES * 3 * math.prod(SIZE) * dtype.itemsize
        out = runtime.allocate(out_bytes)
        (launch,) = video_launches(frames, records.ptr, out.ptr, Levels(dtype, (0.45,) * 3, (0.225,) * 3))
        seconds = seconds_per_call(runtime.stream, lambda launch=launch: runtime.launch(launch))
        yield seconds, (FRAMES * sum(math.prod(r.shape) for r in layout.regions) + out_bytes) / seconds


def report(session):
    copy = copy_bandwidth(session.runtime)
    print(f"\nVideo kernel, {FRAMES} frames: time, and share of a {copy / 1e9:,.0f} GB/s copy (target 50%)")
    print(f"{'':32}" + "".join(f"{dtype:>16}" for dtype in DTYPES))
    for name, case in CASES.items():
        cells = (
            f"{seconds * 1e6:7.0f} us {rate / copy:5.0%}"
            for seconds, rate in kernel_bandwidths(session, *case)
        )
        print(f"{name:32}" + "".join(cells))
    session.runtime.pool.free_all_blocks()
