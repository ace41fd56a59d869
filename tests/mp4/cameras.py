"""Files laid out as cameras do it, with tracks of their own among the pictures and the sound."""

import dataclasses
import struct

import numpy as np

import sampletables as st
from sampletables.source import BytesSource
from tests.mp4.surgery import box, change

PAYLOAD_TICKS = 1001


def data_track(fourcc, packets, durations, id, timescale=1000):
    entry = st.Description(codec=fourcc, fourcc=fourcc, raw=box(fourcc.encode(), bytes(7), b"\1", bytes(4)))
    return st.mp4.track_from_packets(packets, entry, timescale=timescale, durations=durations, id=id)


def telemetry(number, with_gps=True):
    """A payload in the form of GoPro's, whose size varies."""
    rng = np.random.default_rng(number)
    readings = rng.integers(-400, 400, 3 * (190 + 2 * number % 14)).astype(">i2").tobytes()
    body = b"STRM" + struct.pack(">I", number) + b"ACCL" + readings + b"GPS5" * with_gps + bytes(40)
    return b"DEVC" + struct.pack(">BBH", 0, 1, len(body)) + body


def like_gopro(source, path, with_gps=True):
    """`source` with telemetry, and before each packet a record in a track whose samples last no time."""
    media = st.open(source)
    payloads = [telemetry(number, with_gps) for number in range(int(media.duration))]
    tracks = [*media.tracks, data_track("gpmd", payloads, PAYLOAD_TICKS, 3)]
    packets = sorted(
        (track.table.dts[sample] / track.timescale + (track.kind == "data") * 0.9, index, sample)
        for index, track in enumerate(tracks)
        for sample in range(len(track.table))
    )
    data, offsets, records = bytearray(), [[] for _ in tracks], []
    for _, index, sample in packets:
        start, stop = tracks[index].table.byte_range(sample)
        records.append(len(data))
        data += b"GP" + struct.pack(">BBIII", index, 0, stop - start, sample, 0)
        offsets[index].append(len(data))
        data += tracks[index].source.read(start, stop - start)
    tracks.append(data_track("fdsc", [bytes(16)] * len(records), 0, 4))
    shared = BytesSource(bytes(data))
    placed = [
        dataclasses.replace(track, source=shared, table=track.table.replace(offsets=places))
        for track, places in zip(tracks, [*offsets, records], strict=True)
    ]
    st.mp4.write(path, st.Media(placed))
    length = int(media.duration * 1000).to_bytes(4)
    stated = lambda body: box(b"mdhd", body[:16], body[16:20] if any(body[16:20]) else length, body[20:])  # noqa: E731
    path.write_bytes(change(path.read_bytes(), mdhd=stated))
    return path


def with_records(source, path, sizes, rate):
    """`source` in chunks of half a second, with a data track of `rate` samples a second and these sizes."""
    media, rng = st.open(source), np.random.default_rng(0)
    packets = [
        b"\0\x1c\1\0" + rng.bytes(sizes[n % len(sizes)] - 4) for n in range(int(media.duration * rate))
    ]
    extra = data_track("rtmd", packets, 1, 3, timescale=rate)
    st.mp4.write(path, dataclasses.replace(media, tracks=[*media.tracks, extra]), interleave_seconds=0.5)
    return path
