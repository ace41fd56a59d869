"""Breaking recordings as a dead battery does, and judging what comes back, by FFmpeg's reading of both."""

import dataclasses
import zlib

import av
import numpy as np

import sampletables as st
from sampletables.mp4.edits.tracks import cut_table


def top_level(data):
    """The type, start and end of each box."""
    at = 0
    while at + 8 <= len(data):
        size = int.from_bytes(data[at : at + 4])
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size or len(data) - at
        yield data[at + 4 : at + 8], at, at + size
        at += max(size, 8)


def without_moov(path, share=0.9):
    """The first `share` of the file's other bytes, and where in the file itself those stop."""
    data = path.read_bytes()
    start, stop = next((start, stop) for kind, start, stop in top_level(data) if kind == b"moov")
    rest = (data[:start] + data[stop:])[: int((len(data) - stop + start) * share)]
    return rest, len(rest) + (stop - start) * (len(rest) > start)


def first_second(path, output):
    """A stream copy of each track up to a second after the first picture, with the same edit list."""
    media, tracks = st.open(path), []
    for track in media.tracks:
        count = int(track.table.samples_at(np.array([(1 + int(media.video.start)) * track.timescale]))[0]) + 1
        tracks.append(dataclasses.replace(track, table=cut_table(track, 0, min(count, len(track.table)))))
    st.mp4.write(output, dataclasses.replace(media, tracks=[each for each in tracks if len(each.table)]))
    return output


def pictures(path, stop=None):
    """The checksum and time of each picture that is stored before byte `stop`, hidden or not, in order."""
    found = []
    with av.open(str(path), options={"advanced_editlist": "0"}) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        packets = [each for each in container.demux(stream) if each.size]
        for packet in [*(each for each in packets if stop is None or each.pos + each.size <= stop), None]:
            for frame in stream.codec_context.decode(packet):
                found.append((_checksum(frame), frame.pts * stream.time_base))
    return found


def _checksum(frame):
    checksum, depth = 0, -(-frame.format.components[0].bits // 8)
    for plane in frame.planes:
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
        checksum = zlib.crc32(rows[:, : depth * plane.width].tobytes(), checksum)
    return checksum


def sound_packets(path, stop=None):
    """The bytes and time of each packet of sound that is stored before byte `stop`."""
    with av.open(str(path), options={"advanced_editlist": "0"}) as container:
        packets = [each for each in container.demux(container.streams.audio[:1] or []) if each.size]
        return [
            (bytes(each), each.pts * each.time_base)
            for each in packets
            if each.stream.type == "audio" and (stop is None or each.pos + each.size <= stop)
        ]


def slip(original, recovered, stop=None):
    """The most seconds by which any picture has moved against the start of the sound."""
    before, after = _picture_times(original, stop), _picture_times(recovered)
    moved = sound_packets(recovered)[0][1] - sound_packets(original)[0][1]
    return max(abs(new - old - moved) for old, new in zip(before, after, strict=True))


def _picture_times(path, stop=None):
    with av.open(str(path), options={"advanced_editlist": "0"}) as container:
        packets = [each for each in container.demux(video=0) if each.size]
        return sorted(
            each.pts * each.time_base for each in packets if stop is None or each.pos + each.size <= stop
        )
