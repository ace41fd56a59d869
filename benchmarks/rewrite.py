"""The `rewrite` command on a two-hour film, against FFmpeg's stream copy and against `cp`."""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import sampletables
from benchmarks.harness import race, ratio, report
from benchmarks.long_file import ffmpeg, make_film, peak_megabytes


def run() -> None:
    # An installed package has its bytecode; a checkout may not.
    for folder in ("", "mp4", "wav", "cli"):
        compileall.compile_dir(Path(sampletables.__file__).parent / folder, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        film, out = make_film(Path(name, "film.mp4"), 2), Path(name, "out.mp4")
        subprocess.run(["sync", film], check=True)
        rewrite = ["rewrite", film, "-o", out, "--force"]

        def afresh(*command: object, sync: bool = True) -> None:
            """Ours syncs its output, so the others do too."""
            out.unlink(missing_ok=True)
            ffmpeg(*command[1:]) if command[0] == "ffmpeg" else subprocess.run(command, check=True)
            if sync:
                subprocess.run(["sync", out], check=True)

        contenders = {
            "ours": lambda _: afresh(sys.executable, "-m", "sampletables", *rewrite, sync=False),
            "ffmpeg": lambda _: afresh("ffmpeg", "-i", film, "-c", "copy", "-movflags", "+faststart", out),
            "cp": lambda _: afresh("cp", "--reflink=never", film, out),
        }
        times = race(contenders, 7)
        report(f"rewrite {film.stat().st_size / 1e6:.0f} MB", times, target="4x ffmpeg")
        print(f"  ours takes {ratio(times, 'ours', 'cp'):.2f} times as long as cp  (target at most 1.3)")
        print(f"  peak memory {peak_megabytes(*rewrite):.0f} MB  (target under 300)")
