"""Long films for the benchmarks, made by FFmpeg: ten seconds of H.264 and AAC, looped."""

import subprocess
from pathlib import Path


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
