"""MP4, MOV and 3GP files: the reader, the sample table builders, the edits and the writer.

To follow a file in, start at `reader`, which leads to `trak` and `stbl`. To follow one out, start at
`writer`, which leads to the layouts and builders. `edits` lies between them, and `header_fields` lists the
fields of the headers that we write. `conversion` is the way in for a file of another container, and
`recovery` for one that has no tables.
"""

from sampletables.mp4.assemble import audio_entry, track_from_packets, video_entry
from sampletables.mp4.edits.concat import concat
from sampletables.mp4.edits.location import drop_location
from sampletables.mp4.edits.mux import mux
from sampletables.mp4.edits.repair import repair
from sampletables.mp4.edits.retime import replace_columns, retime
from sampletables.mp4.edits.rotation import rotate
from sampletables.mp4.edits.tracks import select_tracks
from sampletables.mp4.edits.trim import trim
from sampletables.mp4.stbl import parse_stbl
from sampletables.mp4.stbl_builder import (
    build_ctts,
    build_stbl,
    build_stco,
    build_stsc,
    build_stsd,
    build_stss,
    build_stsz,
    build_stts,
)
from sampletables.mp4.writer import write

__all__ = [
    "audio_entry",
    "build_ctts",
    "build_stbl",
    "build_stco",
    "build_stsc",
    "build_stsd",
    "build_stss",
    "build_stsz",
    "build_stts",
    "concat",
    "drop_location",
    "mux",
    "parse_stbl",
    "repair",
    "replace_columns",
    "retime",
    "rotate",
    "select_tracks",
    "track_from_packets",
    "trim",
    "video_entry",
    "write",
]
