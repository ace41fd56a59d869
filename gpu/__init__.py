"""Batches on an NVIDIA GPU. The loader and `VideoDecoder` load this by name for `device="cuda"`.

Start with backends.py, then columns.py for video and sounds.py for audio; operations.py launches the kernels.
Nothing here is public. Importing it loads no dependency, so that `doctor` runs where one is broken.
"""

import importlib
from typing import Any


def loader_backend(cpu: Any, streams: Any, *, device: str, decoder: str, rank: int) -> Any:
    return importlib.import_module(f"{__name__}.backends").LoaderBackend(cpu, streams, device, decoder, rank)


def video_backend(track: Any, device: str, decoder: str) -> Any:
    return importlib.import_module(f"{__name__}.backends").VideoBackend(track, device, decoder)
