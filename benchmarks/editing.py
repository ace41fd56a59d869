"""On an hour of 720p with AAC: a portable trim against re-encoding, and recovery against real time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sampletables as st
from benchmarks.harness import race, report
from benchmarks.long_file import ffmpeg, make_film, peak_megabytes

SECONDS = 600


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        film = make_film(Path(name, "film.mp4"), 1, "1280x720", (2500, 128))
        subprocess.run(["sync", film], check=True)
        _trim(film, Path(name, "out.mp4"))
        _recover(film, Path(name, "seed.mp4"), Path(name, "out.mp4"))


def _trim(film: Path, out: Path) -> None:
    video = st.open(film).video
    keyframes = np.flatnonzero(video.table.sync[video.frames.samples])
    start = video.frames.seconds[keyframes[len(keyframes) // 3] + 1]  # It leaves the most to re-encode.
    ours = ["trim", film, "--start", start, "--end", start + SECONDS, "--portable", "-o", out, "--force"]
    theirs = [
        "-ss",
        start,
        "-i",
        film,
        "-t",
        SECONDS,
        "-c:v",
        "libx264",
        "-preset",
        "veryfast",
        "-c:a",
        "copy",
    ]
    contenders = {
        "ours": lambda _: subprocess.run([sys.executable, "-m", "sampletables", *map(str, ours)], check=True),
        "x264": lambda _: ffmpeg(*theirs, out),
    }
    report("portable trim of ten minutes", race(contenders, 1), target="20x x264")


def _recover(film: Path, reference: Path, out: Path) -> None:
    tables = [track.table for track in st.open(film).tracks]
    os.truncate(film, max(table.byte_range(len(table) - 1)[1] for table in tables))  # `moov` came last.
    started = time.perf_counter()
    peak = peak_megabytes("repair", film, "--like", reference, "-o", out, "--force")
    seconds, found = time.perf_counter() - started, st.open(out)
    for before, track in zip(tables, found.tracks, strict=True):
        if not np.array_equal(before.sizes, track.table.sizes):
            raise SystemExit(f"the {track.kind} packets that were recovered are not the film's")
    print(
        f"  recover {film.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, "
        f"{float(found.duration) / seconds:.0f} times real time  (target 30)\n"
        f"  peak memory {peak:.0f} MB  (target under 500)"
    )
