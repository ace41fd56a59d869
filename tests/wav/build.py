"""WAV fixtures put together by hand, and the oracles that read them. None of it uses the code under test."""

import io
import struct

import av
import numpy as np
import soundfile

from sampletables.pipeline import AudioDecoder
from tests.support.signals import chirp

RATE = 16000
GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")


def chunk(id, body, size=None, pad=b"\0", order="<"):
    return id + struct.pack(order + "I", len(body) if size is None else size) + body + pad * (len(body) % 2)


def riff(*chunks, size=None, signature=b"RIFF"):
    return chunk(signature, b"WAVE" + b"".join(chunks), size, b"", ">" if signature == b"RIFX" else "<")


def fmt(tag=1, channels=1, bits=16, rate=RATE, align=None, extra=None):
    align = channels * -(-bits // 8) if align is None else align
    body = struct.pack("<HHIIHH", tag, channels, rate, rate * align, align, bits)
    return chunk(b"fmt ", body if extra is None else body + struct.pack("<H", len(extra)) + extra)


def extensible(tag=1, channels=1, bits=16, valid=None, mask=0, tail=GUID_TAIL):
    return fmt(0xFFFE, channels, bits, extra=struct.pack("<HIH", valid or bits, mask, tag) + tail)


def fact(count):
    return chunk(b"fact", struct.pack("<I", count))


def cues(*points):
    entries = [struct.pack("<II4sIII", id, sample, b"data", 0, 0, sample) for id, sample in points]
    return chunk(b"cue ", struct.pack("<I", len(points)) + b"".join(entries))


def labels(*children):
    return chunk(b"LIST", b"adtl" + b"".join(children))


def label(id, text):
    return chunk(b"labl", struct.pack("<I", id) + text)


def region(id, length):
    return chunk(b"ltxt", struct.pack("<II", id, length) + b"rgn " + bytes(8))


def loops(*spans):
    entries = [struct.pack("<6I", id, 0, first, last, 0, 0) for id, first, last in spans]
    return chunk(b"smpl", b"p" * 28 + struct.pack("<II", len(spans), 2) + b"".join(entries) + b"xy")


def bext(time_reference):
    return chunk(b"bext", b"d" * 338 + struct.pack("<Q", time_reference) + b"v" * 256)


def sound(count, channels=1):
    """(channels, count), each channel a different stretch of the chirp."""
    return np.stack([chirp(count, RATE, 100 + 700 * channel) for channel in range(channels)])


def pcm16(count):
    return (sound(count)[0] * 32768).astype("<i2").tobytes()


def plain(count, *later):
    return riff(fmt(), chunk(b"data", pcm16(count)), *later)


INFO = chunk(b"LIST", b"INFO" + chunk(b"INAM", b"a title\0"))


def by_libsndfile(samples, subtype, format="WAV", endian="FILE"):
    file = io.BytesIO()
    soundfile.write(file, samples.T, RATE, subtype, endian, format)
    return file.getvalue()


def by_ffmpeg(samples, codec, format="wav", rate=RATE, **options):
    file, layout = io.BytesIO(), "mono" if len(samples) == 1 else "stereo"
    with av.open(file, "w", format=format, options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _openable(source):
    return io.BytesIO(source) if isinstance(source, bytes) else str(source)


def libsndfile_reads(source):
    with soundfile.SoundFile(_openable(source)) as file:
        return file.read(file.frames, dtype="float32", always_2d=True).T


def ffmpeg_reads(source):
    with av.open(_openable(source)) as container:
        stream = container.streams.audio[0]
        to_floats = av.AudioResampler("flt")
        frames = [out for frame in container.decode(stream) for out in to_floats.resample(frame)]
        return np.concatenate([f.to_ndarray().reshape(-1, f.layout.nb_channels) for f in frames]).T


def decoded(source):
    return AudioDecoder(source).get_all_samples().data


def chunks_of(data):
    """The bodies by id of a strictly well-formed RIFF file."""
    assert struct.unpack_from("<4sI4s", data) == (b"RIFF", len(data) - 8, b"WAVE")
    found, at = {}, 12
    while at < len(data):
        id, size = struct.unpack_from("<4sI", data, at)
        found[id] = data[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    assert at == len(data)
    return found


def fact_of(data):
    return struct.unpack("<I", chunks_of(data)[b"fact"])[0]


def with_chunks(data, /, **bodies):
    """`data` with some chunks' bodies replaced; None removes one."""
    chunks = chunks_of(data) | {id.encode().ljust(4): body for id, body in bodies.items()}
    return riff(*(chunk(id, body) for id, body in chunks.items() if body is not None))


def with_fact(data, count):
    return with_chunks(data, fact=None if count is None else struct.pack("<I", count))


def codes(media):
    return [problem.code for problem in media.problems]


def sparse_file(path, head, hole_bytes, tail):
    with open(path, "wb") as file:
        file.write(head)
        file.seek(hole_bytes, io.SEEK_CUR)
        file.write(tail)
        file.truncate()
    return path
