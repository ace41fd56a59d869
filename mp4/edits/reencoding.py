"""Encoding a few pictures of a track anew, as samples that can stand among its own."""

import dataclasses
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import read_packets, syntax_at
from sampletables.errors import DecodeError, UnsupportedError
from sampletables.keyframes import Keyframes
from sampletables.mp4.boxes import body_of
from sampletables.mp4.edits.cutting import from_keyframe, samples_to_decode
from sampletables.mp4.entries import video_boxes
from sampletables.mp4.reframing import units_in
from sampletables.mp4.video_entries import with_parameter_sets
from sampletables.rows import Ints, starts_of
from sampletables.source import Reader, StreamSource
from sampletables.table import SampleTable
from sampletables.track import Track

# More than this goes to a temporary file.
_BYTES_IN_MEMORY = 64 << 20
_DOLBY_VISION_BOXES = (b"dvcC", b"dvvC", b"dvwC")
# Without its own metadata, such a picture has the wrong colours.
_DOLBY_VISION_ONLY = ("dvh1", "dvhe", "dva1", "dvav")
# How the unit begins in which x264 names its version. FFmpeg would decode the copied pictures by it, too.
_ENCODER_NOTE = b"\x06\x05"


def reencoded(track: Track, reader: Reader, samples: Ints) -> Track:
    """A track of the pictures in `samples`, which are in display order. Each keeps its time in the table."""
    from sampletables.ffmpeg.encoders import CannotEncode, encode_pictures  # It loads PyAV.
    from sampletables.ffmpeg.pictures import DamagedPicture, decode_pictures

    syntax = syntax_at(track.table, int(samples[0]))
    entry = syntax.description
    if not isinstance(syntax, NalSyntax):
        raise _refusal(track, f"only H.264 and HEVC are re-encoded, not {entry.codec}")
    if entry.fourcc in _DOLBY_VISION_ONLY or body_of(video_boxes(entry), b"lhvC"):
        raise _refusal(track, "its second view or Dolby Vision data would be lost")
    first, stop = samples_to_decode(track, samples, reader)
    needed = from_keyframe(track, reader, first, stop)
    file: Any = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives as long as its source)
    sizes, sync, sets, keyframe = [], [], dict[bytes, None](), b""
    with needed.source.open() as own:
        packets = read_packets(needed.table, own, 0, stop - first)
        pictures = decode_pictures(
            entry, packets, (samples - first).tolist(), Keyframes.of(track).reorder_depth
        )
        try:
            for packet, is_keyframe in encode_pictures(pictures, syntax, track.frame_rate):
                units = [unit for unit in units_in(packet) if not unit.startswith(_ENCODER_NOTE)]
                sets |= dict.fromkeys(unit for unit in units if syntax.kind_of(unit) in syntax.PARAMETER_SETS)
                sizes.append(file.write(b"".join(syntax.framed(unit) for unit in units if unit not in sets)))
                sync.append(is_keyframe)
                keyframe = keyframe or packet
        except CannotEncode as error:
            raise _refusal(track, str(error)) from error
        except OverflowError:
            raise _refusal(track, f"they outgrow its lengths of {syntax.length_size} bytes") from None
        except DamagedPicture as error:
            raise DecodeError(
                f"{track.place}: the pictures at a cut do not decode, so they cannot be re-encoded; "
                'try "sampletables verify --deep"'
            ) from error
    source = StreamSource(file, track.source.name)
    weakref.finalize(source, file.close)
    pts = track.table.pts[samples]
    table = SampleTable(
        offsets=starts_of(np.array(sizes))[:-1],
        sizes=sizes,
        durations=np.append(np.diff(pts), 1),
        sync=sync,
        entries=[with_parameter_sets(entry, list(sets), keyframe, without=_DOLBY_VISION_BOXES)],
        start_dts=int(pts[0]),
    )
    table.limits = track.limits
    return dataclasses.replace(track, table=table, source=source, edits=())


def _refusal(track: Track, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"{track.place}: the pictures at a cut would have to be re-encoded, but {reason}; "
        "cut it with --keyframes (keyframes=True), which needs none re-encoded"
    )


def notes_on_reencoding(first: Track, changed: Sequence[tuple[Track, int]], total: int) -> list[str]:
    """`changed` gives the track and the number of pictures for each stretch that was re-encoded."""
    count = sum(count for _, count in changed)
    notes = [f"track {first.id}: re-encoded {count} of {total} pictures, and copied the rest"]
    boxes = {kind for track, _ in changed for entry in track.table.entries for kind, _ in video_boxes(entry)}
    if boxes.intersection(_DOLBY_VISION_BOXES):
        notes.append(f"track {first.id}: the re-encoded pictures are plain HDR, with no Dolby Vision data")
    return notes
