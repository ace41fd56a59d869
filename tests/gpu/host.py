"""Compiles the kernels' source with g++ and runs a `Launch` on the CPU."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

from sampletables.gpu.runtime import kernel_source

HEADER = Path(__file__).with_name("cuda_on_host.h")
SANITIZED = ("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def kernel_names(source):
    return re.findall(r'^(?:KERNEL|extern "C" __global__ void) (\w+)\(', source, re.MULTILINE)


@functools.cache
def _library(source, flags):
    entries = "".join(f"HOST_ENTRY({name})\n" for name in kernel_names(source))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernels.so"
        command = [
            "g++",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-fno-strict-aliasing",
            *flags,
            "-include",
            HEADER,
        ]
        subprocess.run(
            [*command, "-x", "c++", "-", "-o", path], input=source + entries, text=True, check=True
        )
        return ctypes.PyDLL(path)  # Keeps the GIL, so one kernel runs at a time.


class HostKernels:
    """`edit` is (module, old, new): a fault to plant in the source."""

    def __init__(self, flags=("-O2",), edit=None):
        self._flags = flags
        self._sources = {module: kernel_source(module) for module in ("video", "audio")}
        if edit:
            module, old, new = edit
            assert old in self._sources[module], f"{module}.cu no longer contains {old!r}"
            self._sources[module] = self._sources[module].replace(old, new)

    def run(self, launch):
        assert min(launch.grid) > 0 and max(launch.grid[1:]) < 65_536, "CUDA refuses this grid"
        entry = getattr(_library(self._sources[launch.module], self._flags), f"run_{launch.kernel}")
        values = [ctypes.create_string_buffer(value.tobytes(), value.nbytes) for value in launch.arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = (ctypes.c_size_t * len(values))(*map(len, values))
        grid = (ctypes.c_uint * 3)(*launch.grid)
        refused = entry(grid, launch.threads, ctypes.c_size_t(len(values)), pointers, sizes)
        assert not refused, f"the arguments do not fit the parameters of {launch.kernel}"
