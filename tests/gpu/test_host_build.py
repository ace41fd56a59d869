"""The kernels' source builds for sm_90, is clean under the sanitizers, and cannot hide a planted fault."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sampletables.gpu import selfcheck
from sampletables.gpu.runtime import kernel_source
from sampletables.gpu.session import Session
from tests.gpu.host import HostKernels, kernel_names
from tests.gpu.model import ModelRuntime
from tests.support.paths import ROOT


def compile_with_nvrtc(library, source):
    nvrtc, program, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()
    # NVRTC looks for this by name alone, and finds it once it is loaded.
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    failed = nvrtc.nvrtcCompileProgram(program, 2, (ctypes.c_char_p * 2)(b"-arch=sm_90", b"--std=c++17"))
    kind = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, output)
    assert not failed, output.value.decode()
    return output.raw


def compile_with_nvcc(source, folder):
    (folder / "kernels.cu").write_text(source)
    subprocess.run(["nvcc", "-arch=sm_90", "-std=c++17", "-cubin", "kernels.cu"], cwd=folder, check=True)
    return (folder / "kernels.cubin").read_bytes()


@pytest.mark.parametrize("module", ["video", "audio"])
def test_the_source_compiles_for_sm_90(module, tmp_path):
    source = kernel_source(module)
    # NVRTC first, since it is what CuPy compiles with.
    wheels = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")]
    assert wheels or shutil.which("nvcc"), "this needs a CUDA compiler: pip install nvidia-cuda-nvrtc"
    cubin = compile_with_nvrtc(wheels[0], source) if wheels else compile_with_nvcc(source, tmp_path)
    names = kernel_names(source)
    assert len(names) >= 3 and all(f".text.{name}".encode() in cubin for name in names)


_SANITIZED_RUN = """
import sys
from sampletables.gpu import selfcheck
from sampletables.gpu.session import Session
from tests.gpu.host import SANITIZED, HostKernels
from tests.gpu.model import ModelRuntime

session = Session(ModelRuntime(HostKernels(SANITIZED, edit=sys.argv[1:])))
for check in reversed(selfcheck.CHECKS):  # Audio first, since it is quicker to build.
    assert check.error(session) <= check.tolerance, check.name
for size in [(1, 1), (9, 129), (3, 500)]:
    assert selfcheck.video_error(session, [*selfcheck.varied_shots(24, size)], "uint8") < 0.6
"""


def run_sanitized(*edit):
    names = ("libasan.so", "libstdc++.so")
    preload = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in names
    ]
    environment = os.environ | {"LD_PRELOAD": " ".join(preload), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-c", _SANITIZED_RUN, *edit]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_kernels_are_clean_under_address_sanitizer():
    result = run_sanitized()
    assert result.returncode == 0, result.stderr


def test_address_sanitizer_sees_a_read_that_changes_no_result():
    result = run_sanitized("audio", "if (index >= size) return;", "if (index > size) return;")
    assert re.search("AddressSanitizer: heap-buffer-overflow", result.stderr), result.stderr


@pytest.mark.parametrize(
    ("check", "edit"),
    [
        ("video uint8", ("video", "min(max(tap, 0), axis.last)", "min(max(tap, 0), max(axis.last - 1, 0))")),
        ("video uint8", ("video", "r < count) store(pixel", "r < count - 1) store(pixel")),
        (
            "video float32",
            ("video", "(i + axis.phase) >> axis.shift", "(i + axis.phase + axis.shift) >> axis.shift"),
        ),
        ("video float16", ("video", "odd ? next : sample", "sample")),
        ("video float32", ("video", "__syncthreads();", "")),
        ("PCM to float", ("audio", "sample < sound.count", "sample < sound.count - 1")),
        ("log-mel", ("audio", "* hop - lead +", "* hop - lead + 1 +")),
        ("context", ("audio", "frame - left + slot % span", "frame - left + 1 + slot % span")),
    ],
)
def test_a_planted_fault_fails_its_check(check, edit):
    (found,) = (candidate for candidate in selfcheck.CHECKS if candidate.name == check)
    session = Session(ModelRuntime(HostKernels(("-O0",), edit)))
    assert not found.error(session) <= found.tolerance
