"""What FFmpeg, through PyAV's demuxer, makes of a file."""

import zlib

import av
import numpy as np

from tests.support.signals import read_barcode


def _stream(container, kind, track_id):
    streams = [s for s in container.streams if s.type == kind and track_id in (None, s.id)]
    streams[0].codec_context.thread_count = 1
    return streams[0]


def video_frames(path, track_id=None):
    """Each frame of a sequential decode as (C, H, W), as stored: not rotated."""
    with av.open(str(path)) as container:
        for frame in container.decode(_stream(container, "video", track_id)):
            yield frame.reformat(format="rgb24", threads=1).to_ndarray().transpose(2, 0, 1)


def barcodes(path):
    return [read_barcode(frame) for frame in video_frames(path)]


def frame_times(path):
    with av.open(str(path)) as container:
        return [frame.pts * frame.time_base for frame in container.decode(_stream(container, "video", None))]


def audio_samples(path, track_id=None):
    """(channels, samples) as float32. FFmpeg removes priming, but not always padding."""
    pieces = []
    with av.open(str(path)) as container:
        for frame in container.decode(_stream(container, "audio", track_id)):
            values = frame.to_ndarray()
            values = values if frame.format.is_planar else values.reshape(-1, frame.layout.nb_channels).T
            if values.dtype.kind != "f":
                values = values / 2.0 ** (8 * values.itemsize - 1) - (values.dtype.kind == "u")
            pieces.append(values.astype(np.float32))
    return np.concatenate(pieces, axis=1)


def packets(path, **options):
    """By track id: each packet's checksum, size, pts and dts in seconds, and keyframe flag."""
    found = {}
    options = {"ignore_chapters": "1", "fflags": "+noparse+nofillin", **options}
    with av.open(str(path), options=options) as container:
        for packet in container.demux():
            if packet.size and not packet.stream.disposition & av.stream.Disposition.attached_pic:
                times = [None if t is None else t * packet.time_base for t in (packet.pts, packet.dts)]
                found.setdefault(packet.stream.id, []).append(
                    (zlib.crc32(packet), packet.size, *times, packet.is_keyframe)
                )
    return found


def as_stored(frame, orientation):
    """Undo an orientation on a (C, H, W) frame."""
    frame = frame[:, :: -1 if orientation.flip_y else 1, :: -1 if orientation.flip_x else 1]
    return frame.transpose(0, 2, 1) if orientation.transpose else frame
