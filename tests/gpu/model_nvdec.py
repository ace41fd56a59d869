"""A model of NVDEC behind PyAV: frames are written late, on the default stream, into reused surfaces."""

import weakref
from types import SimpleNamespace

import av
import numpy as np

_SURFACES = {"yuv420p": "nv12", "yuvj420p": "nv12", "yuv420p10le": "p010le"}
_LEAST_WIDTH = 48


class ModelFrame:
    format = SimpleNamespace(name="cuda")

    def __init__(self, frame, surface):
        self._frame = frame
        self.sw_format = SimpleNamespace(name=_SURFACES[frame.format.name])
        planes = surface[: frame.height], surface[frame.height :]
        self.planes = [SimpleNamespace(buffer_ptr=p.ctypes.data, line_size=p.strides[0]) for p in planes]

    def __getattr__(self, name):
        return getattr(self._frame, name)


class ModelCodec:
    """Settings go to the software decoder inside. Like an H100, it takes 10 bits in any codec but H.264."""

    def __init__(self, name, stream):
        vars(self).update(_context=av.CodecContext.create(name, "r"), _stream=stream, _free=[])

    def __setattr__(self, name, value):
        setattr(self._context, name, value)

    def __getattr__(self, name):
        return getattr(self._context, name)

    def decode(self, packet):
        return [
            self._on_device(frame) if self._takes(frame) else frame for frame in self._context.decode(packet)
        ]

    def _takes(self, frame):
        deep_h264 = self._context.name == "h264" and frame.format.name == "yuv420p10le"
        return frame.format.name in _SURFACES and frame.width >= _LEAST_WIDTH and not deep_h264

    def _on_device(self, frame):
        dtype, shift = ("<u2", 6) if frame.format.name == "yuv420p10le" else ("u1", 0)
        y, u, v = (np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] << shift for p in frame.planes)
        shape = (len(y) + len(u), -(-frame.width // 512) * 512)
        surface = self._free.pop() if self._free and self._free[-1].shape == shape else np.zeros(shape, dtype)

        def write():
            surface[: len(y), : frame.width] = y
            surface[len(y) :, : 2 * u.shape[1]] = np.stack([u, v], axis=-1).reshape(len(u), -1)

        self._stream.enqueue(write)
        result = ModelFrame(frame, surface)
        weakref.finalize(result, self._free.append, surface)
        return result
