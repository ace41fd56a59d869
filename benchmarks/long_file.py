"""Long films for the benchmarks, made by FFmpeg: ten seconds of H.264 and AAC, looped."""

import subprocess
import sys
from pathlib import Path

# A child's `ru_maxrss` starts from its parent's, so the command reads its own peak.
_PEAK = (
    "import atexit; from sampletables.cli.main import main;"
    "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); main()"
)


def peak_megabytes(*arguments: object) -> float:
    """Run our command, and return the most memory that it held."""
    printed = subprocess.check_output([sys.executable, "-c", _PEAK, *map(str, arguments)])
    return int(printed.split()[-1]) * 1024 / 1e6


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


def make_film(path: Path, hours: int, size: str = "640x360", kilobits: tuple[int, int] = (600, 128)) -> Path:
    """30 frames a second with B-frames, and stereo sound; `moov` comes last. By default 330 MB an hour."""
    seed = path.with_name("seed.mp4")
    ffmpeg(
        *f"-f lavfi -i testsrc2=s={size}:r=30:d=10 -f lavfi -i anoisesrc=d=10:r=48000 -ac 2".split(),
        *f"-c:v libx264 -g 60 -b:v {kilobits[0]}k -c:a aac -b:a {kilobits[1]}k".split(),
        seed,
    )
    ffmpeg("-stream_loop", 360 * hours - 1, "-i", seed, "-c", "copy", path)
    return path
