"""What `doctor` reports: each part of the installation, and the remedy where it is missing."""

import importlib
import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Literal, NamedTuple

from sampletables.codecs import CODECS
from sampletables.errors import DeviceError
from sampletables.gpu import devices, driver

_REQUIRED = ("numpy", "av", "soxr", "pyarrow")
_EXTRAS = {"torch": "torch", "distributed": "dask", "obstore": "remote", "matplotlib": "plot"}


class Finding(NamedTuple):
    """What is "missing" is optional. What has "failed" is needed, or is there and does not work."""

    subject: str
    status: Literal["ok", "missing", "failed"]
    detail: str


def examine(device: str = "cuda") -> Iterator[Finding]:
    yield Finding("sampletables", "ok", _version("sampletables") or "not installed; running from its source")
    yield Finding("Python", "ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    required = [_required(name) for name in _REQUIRED]
    yield from required
    for name, extra in _EXTRAS.items():
        version = _version(name)
        yield Finding(name, "ok" if version else "missing", version or f"pip install 'sampletables[{extra}]'")
    if any(finding.status != "ok" for finding in required):
        return
    yield from _codecs()
    parts = [_cupy(), *_driver_and_gpus()]
    yield from parts
    nvdec_problem = driver.nvdec_problem()
    yield Finding("NVDEC", "missing" if nvdec_problem else "ok", nvdec_problem or "its library loads")
    if all(finding.status == "ok" for finding in parts):
        yield from _on_device(device, with_nvdec=not nvdec_problem)


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _required(name: str) -> Finding:
    try:
        return Finding(name, "ok", importlib.import_module(name).__version__)
    except ImportError as error:
        return Finding(name, "failed", f"{error}: pip install --force-reinstall {name}")


def _codecs() -> Iterator[Finding]:
    import av

    yield Finding("FFmpeg", "ok", av.ffmpeg_version_info)
    # We decode PCM ourselves.
    wanted = {name: codec.decoder or name for name, codec in CODECS.items() if not name.startswith("pcm_")}
    absent = [name for name, decoder in wanted.items() if decoder not in av.codecs_available]
    yield Finding("codecs", "ok", " ".join([*(name for name in wanted if name not in absent), "pcm"]))
    if absent:
        yield Finding("codecs", "missing", f"{' '.join(absent)}: pip install --only-binary av av")


def _cupy() -> Finding:
    if problem := devices.cupy_problem():
        return Finding("CuPy", "missing", problem)
    return Finding("CuPy", "ok", importlib.import_module("cupy").__version__)


def _driver_and_gpus() -> Iterator[Finding]:
    try:
        found = driver.Driver()
        count = found.gpu_count()
    except DeviceError as error:
        yield Finding("driver", "missing", str(error))
        yield Finding("GPU", "missing", "none can be seen without the driver")
        return
    note = "" if found.has_context_events() else "; before 12.5, taking a batch waits for the GPU to go idle"
    yield Finding("driver", "ok", "CUDA {}.{}".format(*found.cuda_version()) + note)
    yield from (Finding(f"GPU {index}", "ok", found.describe(index)) for index in range(count))
    if not count:
        yield Finding("GPU", "missing", driver.NO_GPU)


def _on_device(device: str, *, with_nvdec: bool) -> Iterator[Finding]:
    from sampletables.gpu import nvdec, nvdec_check, selfcheck, session

    try:
        opened = session.open_session(devices.choose_gpu(device))
    except DeviceError as error:
        yield Finding("kernels", "failed", str(error))
        return
    for check in selfcheck.CHECKS:
        try:
            found = check.error(opened)
        except (RuntimeError, ImportError, OSError, MemoryError) as error:
            remedy = "check that the GPU has room, and that CuPy's CUDA libraries are installed"
            yield Finding(f"kernel: {check.name}", "failed", f"{error}: {remedy}")
            continue
        detail = f"at most {found:.2g} from its reference; {check.tolerance:g} is allowed"
        yield Finding(f"kernel: {check.name}", "ok" if found <= check.tolerance else "failed", detail)
    if not with_nvdec:
        return
    for codec in nvdec.CODECS:
        yield Finding(f"NVDEC: {codec}", *nvdec_check.check(codec, device))
