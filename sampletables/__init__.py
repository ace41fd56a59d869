"""Count, rewrite and stream audio and video files from their sample tables.

This folder is the core. Start with `media`, `track` and `table`: a `Media` has `Track`s, and each has a
`SampleTable` over a byte `source`. `frames` and `packet_layout` work out what a track presents, and
`keyframes` where decoding starts. `formats` lists the file formats, and `opening` picks one.
"""

from sampletables import mp4, wav
from sampletables.description import Color, Description, Orientation
from sampletables.errors import (
    DecodeError,
    DeviceError,
    LimitError,
    MalformedError,
    MediaError,
    Problem,
    StoreError,
    UnsupportedError,
)
from sampletables.limits import Limits
from sampletables.media import Media, Metadata
from sampletables.opening import open, open_damaged, recover
from sampletables.table import SampleTable
from sampletables.timeline import Edit
from sampletables.track import Track

__all__ = [
    "Color",
    "DecodeError",
    "Description",
    "DeviceError",
    "Edit",
    "LimitError",
    "Limits",
    "MalformedError",
    "Media",
    "MediaError",
    "Metadata",
    "Orientation",
    "Problem",
    "SampleTable",
    "StoreError",
    "Track",
    "UnsupportedError",
    "mp4",
    "open",
    "open_damaged",
    "recover",
    "wav",
]
